"""Find the data that a runcard asks for: in a bundle, or in the user's NNPDF installation."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from n3check.core.errors import BadInput, suggest
from n3check.fits.pdf.installation import load_from_installation
from n3check.formats.bundle import Bundle, Dataset, Setup
from n3check.formats.bundle_file import read_bundle
from n3check.formats.runcard.data_keys import DATA_KEYS, name_of
from n3check.formats.runcard.reader import LoadedRuncard, blaming, with_keys
from n3check.formats.runcard.schema import DatasetInput, Runcard

_BUILT_IN = Path(__file__).with_name("bundles")
#: The runcard key behind each entry of a bundle's origin.
_KEYS = {
    "theoryid": "theory.theoryid",
    "t0pdfset": "datacuts.t0pdfset",
    "q2min": "datacuts.q2min",
    "w2min": "datacuts.w2min",
    "added_filter_rules": "added_filter_rules",
    "drop_internal_rules": "drop_internal_rules",
}
#: Keys that n3check follows by itself, but that also shape a setup's covariances.
_SWITCHES = ("diagonal_basis", "separate_multiplicative", "use_t0_sampling")


def load_data(
    runcard: LoadedRuncard, notify: Callable[[str], None], python: str | None = None
) -> Bundle:
    """Return the runcard's sets and no others, with the datasets in its order."""
    card = runcard.card
    with blaming(runcard.path):
        if card.n3check.data is None:
            return load_from_installation(_request(card), notify, python)
        name = card.n3check.data
        with blaming("n3check.data"):
            bundle = read_bundle(_locate(name, runcard.path.parent))
        return _select(card, bundle, name)


def bundle_path(runcard: LoadedRuncard) -> Path | None:
    """The user's bundle file, if the runcard names one that exists."""
    name = runcard.card.n3check.data
    try:
        path = _locate(name, runcard.path.parent) if name else None
    except BadInput:  # `load_data` explains it
        return None
    return None if path and path.parent == _BUILT_IN else path


def input_files(runcard: LoadedRuncard) -> list[Path]:
    """Those that the runcard names and that exist."""
    card, named = runcard.card, [runcard.path, bundle_path(runcard)]
    named += [Path(card.load)] if card.load else []
    for folder in (card.load_weights_from_fit, card.trial_specs and card.trial_specs.hyperscan):
        if folder and os.path.lexists(folder):
            named += Path(folder).glob("nnfit/replica_*/*")
    return [path for path in named if path and os.path.lexists(path)]


def _origin(card: Runcard) -> dict[str, Any]:
    rules = card.model_dump(mode="json", include={"added_filter_rules", "drop_internal_rules"})
    return card.theory.model_dump() | card.datacuts.model_dump() | rules


def _request(card: Runcard) -> dict[str, Any]:
    request = {
        "origin": _origin(card),
        "datasets": [
            {"name": entry.dataset, "variant": entry.variant, "cfac": entry.cfac}
            for entry in card.dataset_inputs
        ],
        "positivity": card.set_names["positivity.posdatasets"],
        "integrability": card.set_names["integrability.integdatasets"],
    }
    if not card.data_keys:
        return request
    blame = ", ".join(path for path in card.data_keys if name_of(path) in DATA_KEYS)
    setup = {"keys": _setup_keys(card), "runcard": _data_runcard(card), "blame": blame}
    return request | {"setup": setup}


def _setup_keys(card: Runcard) -> dict[str, Any]:
    weights = {f"dataset_inputs[{i}].weight": e.weight for i, e in enumerate(card.dataset_inputs)}
    switches = {key: getattr(card, key) for key in _SWITCHES}
    names = {"dataset_inputs": card.set_names["dataset_inputs"]}
    return card.data_keys | switches | names | weights


def _data_runcard(card: Runcard) -> dict[str, Any]:
    """The part of the runcard that shapes the data, so that the cache serves any model or seed."""
    content = card.model_dump(
        mode="json", include={"theory", "added_filter_rules", "drop_internal_rules", *_SWITCHES}
    )
    content["dataset_inputs"] = [
        entry.model_dump(exclude={"frac"}, exclude_none=True) for entry in card.dataset_inputs
    ]
    # validphys refuses a limit, though it be the default, if `filter_defaults` has another.
    content["datacuts"] = card.datacuts.model_dump(exclude_unset=True)
    content["fitting"] = {}
    penalties = {
        key: [{"dataset": name, "maxlambda": 1} for name in names]
        for key, names in card.set_names.items()
        if names and key != "dataset_inputs"
    }
    return with_keys(content, penalties | card.data_keys)


def _locate(name: str, beside: Path) -> Path:
    built_in = {path.stem: path for path in _BUILT_IN.glob("*.h5")}
    if name in built_in:
        return built_in[name]
    try:
        given = Path(name).expanduser()
        for path in (beside / given, given):
            if path.exists():
                return path
    except (OSError, RuntimeError, ValueError) as error:
        raise BadInput(f"{name}: cannot be read: {error}") from None
    raise BadInput(
        f"{name}: no such bundle beside the runcard or in the current folder; "
        f"for a built-in one, {suggest(name, built_in)}"
    )


def _select(card: Runcard, bundle: Bundle, name: str) -> Bundle:
    """A bundle never stands in for another theory, other cuts or another variant."""
    for field, wanted in _origin(card).items():
        held = bundle.origin.get(field)
        if wanted is not None and wanted != held and str(wanted) != str(held):
            raise BadInput(
                f"{_KEYS[field]}: is {wanted!r}, but the bundle {name} was made with {held!r}; "
                "change this key, or n3check.data"
            )
    _require_setup(card, bundle.setup, name)
    datasets = tuple(
        _dataset(bundle, name, entry, f"dataset_inputs[{index}]")
        for index, entry in enumerate(card.dataset_inputs)
    )
    penalties = {}
    for key in ("positivity.posdatasets", "integrability.integdatasets"):
        for index, wanted in enumerate(card.set_names[key]):
            if wanted not in bundle.penalties:
                hint = suggest(wanted, bundle.penalties) if bundle.penalties else "it has none"
                raise BadInput(
                    f"{key}[{index}].dataset: the bundle {name} has no set '{wanted}'; {hint}"
                )
            penalties[wanted] = bundle.penalties[wanted]
    return replace(bundle, datasets=datasets, penalties=penalties)


def _require_setup(card: Runcard, setup: Setup | None, name: str) -> None:
    """Noise and covariances depend on all datasets at once, so a setup serves no subset."""
    wanted, held = _setup_keys(card) if card.data_keys else {}, setup.keys if setup else {}
    if difference := next(_differences(wanted, held), None):
        key, ours, theirs = difference
        raise BadInput(
            f"{key}: is {ours}, but was {theirs} when the bundle {name} was made; change this "
            "key, or make a bundle of this runcard with `n3check bundle`"
        )


def _differences(ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    for key in ours | theirs:
        if isinstance(ours.get(key), dict) and isinstance(theirs.get(key), dict):
            for inner, *values in _differences(ours[key], theirs[key]):
                yield f"{key}.{inner}", values[0], values[1]
        elif isinstance(ours.get(key), list) and isinstance(theirs.get(key), list):
            yield from _differences(
                *({f"{key}[{i}]": v for i, v in enumerate(own[key])} for own in (ours, theirs))
            )
        elif ours.get(key, ...) != theirs.get(key, ...):  # a null is not the same as no key
            yield key, _shown(ours, key), _shown(theirs, key)


def _shown(keys: dict[str, Any], key: str) -> str:
    return f"{json.dumps(keys[key]):.200}" if key in keys else "absent"


def _dataset(bundle: Bundle, name: str, entry: DatasetInput, key: str) -> Dataset:
    held = {dataset.name: dataset for dataset in bundle.datasets}
    if entry.dataset not in held:
        raise BadInput(
            f"{key}.dataset: the bundle {name} has no dataset '{entry.dataset}'; "
            f"{suggest(entry.dataset, held)}"
        )
    dataset = held[entry.dataset]
    for field, found in (("variant", dataset.variant), ("cfac", list(dataset.cfac))):
        if getattr(entry, field) != found:
            raise BadInput(
                f"{key}.{field}: is {getattr(entry, field) or 'absent'}, but the bundle {name} "
                f"holds {dataset.name} with {found or 'none'}"
            )
    return dataset
