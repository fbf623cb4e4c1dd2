"""Find what a request names in an NNPDF installation, or refuse it by its runcard key.

`validphys_reader.py` imports this beside itself, so it needs nothing of n3check.
"""

from __future__ import annotations

from difflib import get_close_matches
from pathlib import Path
from typing import Any


class Refusal(Exception):
    """The request is wrong, or asks for something that the installation lacks."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {' '.join(problem.split())}")


class Installation:
    """The installation's theory, t0 PDF and cut rules, as one request selects them."""

    def __init__(self, origin: dict[str, Any], watched: set[Path]) -> None:
        from reportengine.api import API
        from validphys.config import CoreConfig, Environment

        #: Paths whose change or appearance would change the answer.
        self.watched = watched
        self.api = API([], CoreConfig, Environment, net=False)
        self.loader = self.api.loadedenv.loader
        self.theory = self._find_theory("theory.theoryid", origin["theoryid"])
        self.pdf = self._find_pdf("datacuts.t0pdfset", origin["t0pdfset"])
        self.origin = origin

    def _find_theory(self, key: str, number: int) -> Any:
        from nnpdf_data.theorydbutils import TheoryNotFoundInDatabase
        from validphys.loader import TheoryNotFound

        try:
            theory = self.loader.check_theoryID(number)
            theory.get_description()
        except TheoryNotFound:
            folder = self.loader.nnprofile["theories_path"]
            raise Refusal(
                key,
                f"theory {number} is not in {folder}; fetch it with `vp-get theoryID {number}`",
            ) from None
        except TheoryNotFoundInDatabase:
            raise Refusal(
                key, f"nnpdf has no card for theory {number}; choose another theory"
            ) from None
        # This folder marks a theory in the old table format.
        self.watched.add(theory.path / "compound")
        return theory

    def _find_pdf(self, key: str, name: str) -> Any:
        from validphys.lhapdf_compatibility import lhapdf

        files = (f"{name}.info", f"{name}_0000.dat")
        folders = [Path(folder) for folder in lhapdf.paths()]
        self.watched.update(folder / name / file for folder in folders for file in files)
        self.watched.update(folder / "lhapdf.conf" for folder in folders)
        if not any(all((folder / name / file).is_file() for file in files) for folder in folders):
            raise Refusal(
                key, f"the PDF set '{name}' is not installed; fetch it with `vp-get pdf {name}`"
            )
        return self.loader.check_pdf(name)

    def watching_loader(self, key: str) -> Any:
        """An offline loader for the theories, PDFs and files that only validphys knows to need."""
        from validphys.loader import Loader

        installation = self

        class Watching(Loader):
            def check_pdf(self, name: str) -> Any:
                return installation._find_pdf(key, name)

            def check_theoryID(self, number: int) -> Any:
                return installation._find_theory(key, number)

            def check_dataset(self, *arguments: Any, **options: Any) -> Any:
                spec = super().check_dataset(*arguments, **options)
                installation._find_tables(key, spec)
                return spec

            def check_vp_output_file(self, filename: str, *arguments: Any, **options: Any) -> Any:
                found = super().check_vp_output_file(filename, *arguments, **options)
                installation.watched.update((Path(filename), found))
                return found

        return Watching()

    def rules(self) -> tuple[Any, ...]:
        """Return validphys's own cut rules, less the dropped ones, plus the added ones."""
        from validphys.filters import AddedFilterRule, Rule, RuleProcessingError

        limits = {key: self.origin.get(key) for key in ("q2min", "w2min")}
        defaults = self.api.defaults(**limits)
        added = []
        for index, fields in enumerate(self.origin.get("added_filter_rules") or ()):
            try:
                rule = Rule(
                    AddedFilterRule(**fields),
                    defaults=defaults,
                    theory_parameters=self.theory.get_description(),
                    loader=self.loader,
                )
            except (RuleProcessingError, TypeError, ValueError, KeyError) as error:
                raise Refusal(
                    f"added_filter_rules[{index}]", f"validphys refuses this rule: {error}"
                ) from None
            added.append(rule)
        internal = self.api.rules(
            theoryid=self.theory.id,
            use_cuts="internal",
            drop_internal_rules=list(self.origin.get("drop_internal_rules") or ()),
            **limits,
        )
        return (*internal, *added)

    def find(self, key: str, name: str, variant: str | None, cfac: list[str]) -> dict[str, Any]:
        """Check that all files of a set exist; return the arguments that will load it."""
        from validphys.loader import CfactorNotFound, LoadFailedError

        self._check_measurement(key, name, variant)
        arguments = {"name": name, "theoryid": self.theory, "variant": variant, "cfac": tuple(cfac)}
        try:
            spec = self.loader.check_dataset(**arguments, cuts=None)
        except CfactorNotFound as error:
            problem = f"{error}; install that file or remove the C-factor"
            raise Refusal(f"{key}.cfac", problem) from None
        except LoadFailedError as error:
            problem = f"{error}; choose another theory or remove the set"
            raise Refusal(f"{key}.dataset", problem) from None
        self._find_tables(f"{key}.dataset", spec)
        return arguments

    def _find_tables(self, key: str, spec: Any) -> None:
        theory = spec.thspec
        for table in spec.fkspecs:
            paths = [table.fkpath] if table.legacy else table.fkpath
            for path in paths:
                if not path.is_file():
                    raise Refusal(
                        key,
                        f"theory {theory.id} has no FK table for '{spec.name}' ({path} is "
                        "missing); choose another theory or remove the set",
                    )
            self.watched.update(paths)
            # A C-factor in the theory's folder would take the place of the packaged one.
            for factors in [table.cfactors] if table.legacy else table.cfactors:
                self.watched.update(theory.path / "cfactor" / path.name for path in factors)

    def _check_measurement(self, key: str, name: str, variant: str | None) -> None:
        from validobj import ValidationError
        from validphys.loader import DataNotFoundError

        folder = name.rpartition("_")[0]
        self.watched.update(
            root / folder / "metadata.yaml" for root in self.loader.commondata_folders
        )
        try:
            metadata = self.loader.check_commondata(name).metadata
        except (DataNotFoundError, FileNotFoundError, ValueError):
            raise Refusal(f"{key}.dataset", self._explain_unknown(name)) from None
        if str(metadata.process_type).endswith("_POL") or name.endswith("-POLARIZED"):
            raise Refusal(f"{key}.dataset", polarised(name))
        variants = ", ".join(metadata.variants)
        advice = f"choose from: {variants}" if variants else "it has none, so remove this key"
        if variant is not None:
            if variant not in metadata.variants:
                raise Refusal(f"{key}.variant", f"'{name}' has no variant '{variant}'; {advice}")
            metadata = metadata.apply_variant(variant)
        if variants and not metadata.data_uncertainties and not metadata.is_nnpdf_special:
            raise Refusal(f"{key}.variant", f"'{name}' needs a variant with errors; {advice}")
        try:
            metadata.check()
        except ValidationError as error:
            raise Refusal(f"{key}.dataset", f"validphys refuses '{name}': {error}") from None

    def _explain_unknown(self, name: str) -> str:
        from nnpdf_data import legacy_to_new_map
        from nnpdf_data.commondataparser import parse_set_metadata

        current, variant = legacy_to_new_map(name, None)
        if current != name:
            entry = f"dataset: {current}" + (f", variant: {variant}" if variant else "")
            return f"'{name}' is an old name, which n3fit refuses; write `{entry}`"
        sets = {
            path.parent.name: path
            for root in self.loader.commondata_folders
            for path in root.glob("*/metadata.yaml")
        }
        known = [
            dataset
            for near in get_close_matches(name.rpartition("_")[0] or name, sets)
            for dataset in parse_set_metadata(sets[near]).allowed_datasets
        ]
        close = get_close_matches(name, known, n=1)
        advice = f"did you mean '{close[0]}'?" if close else "check its spelling"
        return f"nnpdf has no dataset '{name}'; {advice}"


def polarised(name: str) -> str:
    return f"'{name}' is polarised, which n3check does not support; remove it"
