"""Read measurements from the YAML files of the `nnpdf_data` package."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from ruamel.yaml import YAML


@dataclass(frozen=True)
class Entry:
    """One observable of one set, with a variant applied."""

    folder: str
    observable: str
    variant: str | None = None

    @property
    def name(self) -> str:
        return f"{self.folder}_{self.observable}"

    @property
    def metadata(self) -> dict[str, Any]:
        """The set's keys, overridden by the observable's and then by the variant's."""
        common = _load(self.folder, "metadata.yaml")
        listed = {entry["observable_name"]: entry for entry in common["implemented_observables"]}
        own = listed[self.observable]
        variant = own["variants"][self.variant] if self.variant else {}
        return {**common, **common["nnpdf_metadata"], **own, **variant}

    def seed_name(self) -> str:
        """The first old name, preferably one for this variant; else the current name."""
        variants = {}
        for old, new in _load("dataset_names.yml").items():
            target = {"dataset": new} if isinstance(new, str) else new
            if target["dataset"] == self.name:
                variants[old] = target.get("variant")
        matching = [old for old, variant in variants.items() if variant == self.variant]
        return str([*matching, *variants, self.name][0])

    def reference(self) -> str:
        """Where the measurement is published: the journal and one address, as far as known."""
        paper = self.metadata["arXiv"]
        address = paper["url"] or self.metadata["iNSPIRE"]["url"]
        return ", ".join(filter(None, [paper.get("journal"), address]))

    def kinematics(self) -> list[dict[str, float]]:
        bins = _load(self.folder, self.metadata["kinematics"]["file"])["bins"]
        return [{name: _middle(limits) for name, limits in point.items()} for point in bins]

    def central(self) -> np.ndarray:
        return np.array(_load(self.folder, self.metadata["data_central"])["data_central"], float)

    def uncertainties(self) -> tuple[np.ndarray, np.ndarray, list[dict[str, str]]]:
        """Return the statistical errors, the (points, sources) others and their definitions."""
        tables = [_load(self.folder, name) for name in self.metadata["data_uncertainties"]]
        sources = [source for table in tables for source in table["definitions"].items()]
        values = np.hstack([[list(row.values()) for row in table["bins"]] for table in tables])
        is_stat = np.array([name == "stat" for name, _ in sources])
        return (
            np.linalg.norm(values[:, is_stat], axis=1),
            values[:, ~is_stat],
            [definition for name, definition in sources if name != "stat"],
        )


def _middle(limits: dict[str, Any]) -> float:
    return float((limits["min"] + limits["max"]) / 2 if limits["mid"] is None else limits["mid"])


@cache
def _load(*parts: str) -> Any:
    path = files("nnpdf_data").joinpath("commondata", *parts)
    return YAML(typ="safe").load(path.read_text(encoding="utf-8"))
