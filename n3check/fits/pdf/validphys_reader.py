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
from difflib import get_close_matches
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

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
            raise Refusal(f"{key}.dataset", _polarised(name))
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


class Wanted(NamedTuple):
    """A set that the request names, and that the installation has."""

    key: str  # in the runcard
    labels: dict[str, Any]
    arguments: dict[str, Any]  # that load it

    def entry(self, spec: Any) -> dict[str, Any]:
        fields = {**self.labels, "observable": read_observable(self.key, spec)}
        return {"key": self.key, "fields": fields}


def _polarised(name: str) -> str:
    return f"'{name}' is polarised, which n3check does not support; remove it"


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
            raise Refusal(f"{key}.dataset", _polarised(spec.name))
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
