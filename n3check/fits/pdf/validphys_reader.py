"""Read measurements and FK tables through validphys, with the cuts that n3fit applies.

This is a stand-alone script, because the Python that has validphys may not have n3check:

    python validphys_reader.py FOLDER [set-up]

It reads FOLDER/request.json and writes FOLDER/answer.json, which holds either a `refusal` that
names a runcard key, or a description of the bundle in which every array is replaced by the name
of a .npy file in FOLDER. It uses validphys's offline loader, so nothing is ever downloaded.

A request with a `setup` takes two runs. The first, with `set-up`, does vp-setupfit's part in
FOLDER/fit, and its answer holds no data. Thus none of validphys's caches reaches n3fit's part.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from validphys_lookup import Installation, Refusal, polarised

#: Packages whose code decides the numbers. Their files stand for their versions.
_PACKAGES = (
    "validphys", "n3fit", "nnpdf_data", "pineappl", "pdfflow", "lhapdf", "lhapdf_management",
)  # fmt: skip
_DATA_SUFFIXES = (".yaml", ".yml", ".dat", ".info", ".csv")
_PENALTY_KEYS = {
    "positivity": "positivity.posdatasets",
    "integrability": "integrability.integdatasets",
}
_FLAVOURS = 14


class Wanted(NamedTuple):
    """A set that the request names, and that the installation has."""

    key: str  # in the runcard
    labels: dict[str, Any]
    arguments: dict[str, Any]  # that load it

    def entry(self, spec: Any) -> dict[str, Any]:
        fields = {**self.labels, "observable": read_observable(self.key, spec)}
        return {"key": self.key, "fields": fields}


def read_observable(key: str, spec: Any) -> dict[str, Any]:
    """Return a set's operation and its tables after cuts."""
    from validphys.filters import FatalRuleError

    try:
        spec.cuts.load()
    except FatalRuleError as error:
        raise Refusal("added_filter_rules", f"cannot cut '{spec.name}': {error}") from None
    tables = []
    for source in spec.fkspecs:
        try:
            table = source.load_with_cuts(spec.cuts)
        except (KeyboardInterrupt, MemoryError, ImportError):
            raise
        except BaseException as error:  # pineappl reports a damaged file by a Rust panic
            raise Refusal(
                f"{key}.dataset",
                f"the FK tables or C-factors of '{spec.name}' in {spec.thspec.path} are damaged "
                f"or of an unsupported kind ({error}); reinstall the theory or remove the set",
            ) from None
        if "PolPDF" in (table.convolution_types or ()):
            raise Refusal(f"{key}.dataset", polarised(spec.name))
        # n3fit pairs a table's channels with the flavours in ascending order.
        columns = np.sort(table.sigma.columns.to_numpy(dtype=np.int64))
        channels = np.divmod(columns, _FLAVOURS) if table.hadronic else (columns,)
        tables.append(
            {
                "x": np.asarray(table.xgrid, dtype=np.float64),
                "channels": np.stack(channels, axis=1),
                "values": np.ascontiguousarray(table.get_np_fktable(), dtype=np.float64),
            }
        )
    return {"operation": str(spec.op), "tables": tables}


def read_measurement(spec: Any, data: Any, t0: Any) -> dict[str, Any]:
    """Return a dataset's labels, values, uncertainties and t0 predictions after cuts."""
    from validphys.plotoptions.core import get_info

    central = data.central_values.to_numpy(dtype=np.float64)
    treatments = data.systype_table["treatment"].to_numpy(dtype=str)
    correlations = data.systype_table["name"].to_numpy(dtype=str)
    multiplicative = treatments == "MULT"
    # validphys holds multiplicative uncertainties as percentages of the measurement.
    scale = np.where(multiplicative, central[:, np.newaxis] / 100, 1.0)
    systematics = data.systematics_table.to_numpy(dtype=np.float64) * scale
    systematics[~np.isfinite(systematics) & (correlations == "SKIP")] = 0.0
    used = multiplicative | (treatments == "ADD")
    return {
        "seed_name": data.legacy_names[0] if data.legacy_names else data.setname,
        "experiment": str(get_info(spec.commondata).experiment),
        "process_type": data.commondataproc,
        "central": central,
        "t0": np.asarray(t0, dtype=np.float64).reshape(-1),
        "stat": data.stat_errors.to_numpy(dtype=np.float64),
        "systematics": systematics[:, used],
        "multiplicative": multiplicative[used],
        "correlations": correlations[used].tolist(),
    }


def find_sets(installation: Installation, request: dict[str, Any]) -> dict[str, list[Wanted]]:
    """Check every name, before any table is loaded."""
    from nnpdf_data import legacy_to_new_map

    datasets = []
    for index, entry in enumerate(request["datasets"]):
        key = f"dataset_inputs[{index}]"
        if entry["name"].startswith(("NNPDF_POS", "NNPDF_INTEG")):
            problem = f"'{entry['name']}' is no measurement; list it under positivity or"
            raise Refusal(f"{key}.dataset", f"{problem} integrability")
        found = installation.find(key, entry["name"], entry["variant"], entry["cfac"])
        datasets.append(Wanted(key, entry, found))
    penalties = []
    for kind, section in _PENALTY_KEYS.items():
        for index, name in enumerate(request[kind]):
            key = f"{section}[{index}]"
            # Unlike datasets, these sets may still go by their old names in n3fit.
            found = installation.find(key, legacy_to_new_map(name, None)[0], None, [])
            penalties.append(Wanted(key, {"name": name}, found))
    return {"datasets": datasets, "penalties": penalties}


def read_plain(installation: Installation, sets: dict[str, list[Wanted]]) -> dict[str, Any]:
    from validphys.convolution import central_predictions

    rules = installation.rules()
    answer: dict[str, Any] = {"datasets": [], "penalties": []}
    for part, entries in answer.items():
        for wanted in sets[part]:
            spec = installation.loader.check_dataset(**wanted.arguments, rules=rules)
            entries.append(entry := wanted.entry(spec))
            if part == "datasets":
                data = spec.load_commondata()
                t0 = central_predictions(spec, installation.pdf) if data.ndata else []
                entry["fields"].update(read_measurement(spec, data, t0))
    return answer


def read_prepared(found: dict[str, Any], sets: dict[str, list[Wanted]]) -> dict[str, Any]:
    """`found` is what n3fit reads. Its datasets come in groups, and go in the runcard's order."""
    members = {
        own[0].name: own
        for group in found["groups"]
        for own in zip(group["specs"], group["measurements"], group["t0"])  # noqa: B905
    }
    datasets = []
    for wanted in sets["datasets"]:
        spec, data, t0 = members[wanted.labels["name"]]
        datasets.append(entry := wanted.entry(spec))
        entry["fields"].update(read_measurement(spec, data, t0))
    groups = [
        {"name": group["name"], "members": [spec.name for spec in group["specs"]]}
        | {key: np.asarray(own, dtype=np.float64) for key, own in group["matrices"].items()}
        for group in found["groups"]
    ]
    penalties = list(map(Wanted.entry, sets["penalties"], found["penalties"]))
    return {"datasets": datasets, "penalties": penalties, "groups": groups}


@contextmanager
def blaming(key: str, program: str) -> Iterator[None]:
    """NNPDF's programs refuse some keys, and merely crash on others. Neither leaves a fit."""
    try:
        yield
    except (Refusal, KeyboardInterrupt, MemoryError, ImportError):
        raise
    except BaseException as error:  # pineappl reports a damaged file by a Rust panic
        reason = f"{type(error).__name__}: {error!s:.300}"
        raise Refusal(key, f"{program} cannot prepare these data ({reason.strip()})") from None


def read(request: dict[str, Any], watched: set[Path], fit: Path, set_up: bool) -> dict[str, Any]:
    """Answer a request. `fit` is the folder for vp-setupfit's files."""
    import validphys

    installation = Installation(request["origin"], watched)
    sets, answer = find_sets(installation, request), {"version": validphys.__version__}
    if not (setup := request.get("setup")):
        return answer | read_plain(installation, sets)

    import validphys_setup

    loader = installation.watching_loader(setup["blame"])
    with blaming(setup["blame"], "vp-setupfit" if set_up else "n3fit"):
        if set_up:
            validphys_setup.set_up(setup["runcard"], fit, loader)
            return answer
        return answer | read_prepared(validphys_setup.what_n3fit_reads(fit, loader), sets)


def watch_opened_files() -> set[Path]:
    """Return a set that collects each data file that Python code opens from now on."""
    opened: set[Path] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], (str, os.PathLike)):
            path = Path(arguments[0])
            if path.suffix in _DATA_SUFFIXES:
                opened.add(path)

    sys.addaudithook(note)
    return opened


def installation_files() -> set[Path]:
    """Return the code that ran, and the places where a profile or LHAPDF would be found."""
    import validphys

    files = {
        Path(file)
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in _PACKAGES and (file := getattr(module, "__file__", None))
    }
    files.add(Path(validphys.__file__).parents[1] / "lhapdf" / "__init__.py")
    settings = Path(os.environ.get("XDG_CONFIG_HOME", Path.home() / ".config")) / "NNPDF"
    files.update(settings / name for name in ("nnprofile.yaml", "nnprofile.yml"))
    if profile := os.environ.get("NNPDF_PROFILE_PATH"):
        files.add(Path(profile))
    return files


def main(folder: Path, set_up: bool = False) -> None:
    request = json.loads((folder / "request.json").read_text())
    watched = watch_opened_files()
    try:
        answer = read(request, watched, folder / "fit", set_up)
        paths = {path.absolute() for path in watched | installation_files()}
        answer["watched"] = sorted(str(path) for path in paths if folder not in path.parents)
    except Refusal as refusal:
        answer = {"refusal": str(refusal)}
    numbers = count()

    def store(array: np.ndarray) -> dict[str, str]:
        name = f"{next(numbers)}.npy"
        np.save(folder / name, array, allow_pickle=False)
        return {"npy": name}

    (folder / "answer.json").write_text(json.dumps(answer, default=store))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), "set-up" in sys.argv[2:])
