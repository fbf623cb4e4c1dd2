"""Find the keys in which two runcards ask for different fits, whether or not we can run them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from n3check.formats.runcard import schema
from n3check.formats.runcard.data_keys import DATA_KEYS, is_idle
from n3check.formats.runcard.other_keys import IGNORED, SCOPES, UNSUPPORTED
from n3check.formats.runcard.parameters import OPTIMIZERS
from n3check.formats.runcard.schema import subsection
from n3check.formats.runcard.section import Section

_IDLE = IGNORED | {"n3check", "actions_"}
#: Stands for a value that another key has made idle. If that key differs, it alone is named.
_IDLE_HERE = object()
_THEORY_COVARIANCE = {"use_thcovmat_in_fitting": True, "use_thcovmat_in_sampling": True}


class KeyDifference(NamedTuple):
    key: str
    subject: Any
    reference: Any
    known: bool  # to affect the training


def asks_for_parallel(content: dict[str, Any]) -> bool:
    return bool(_one_scope(content).get("parallel_models", True))


def training_settings(content: dict[str, Any]) -> dict[str, Any]:
    """A runcard with its defaults filled in, and without the keys that do nothing in it."""
    keys = _one_scope(content)
    for name, section in SCOPES.items():
        keys[name] = {key: keys.pop(key) for key in section.model_fields if key in keys}
    card = _completed(keys, schema.Runcard)
    # A runcard of another version may have another shape. The rest is then compared as written.
    for simplify in (_simplify_data, _simplify_fitting, _simplify_optimizer, _simplify_penalties):
        with suppress(AttributeError, KeyError, TypeError):
            simplify(card)
    return card


def _one_scope(content: dict[str, Any]) -> dict[str, Any]:
    keys = dict(content)
    for name in SCOPES:
        if isinstance(content.get(name), dict):
            keys |= keys.pop(name)
    return keys


def _completed(node: Any, section: type[Section]) -> Any:
    if isinstance(node, list):
        return [_completed(item, section) for item in node]
    if not isinstance(node, dict):
        return node
    keys = {key: value for key, value in node.items() if not _is_idle(key, value, section)}
    for key, field in section.model_fields.items():
        if key == "n3check":
            continue
        if field.annotation is bool and key in keys:
            keys[key] = bool(keys[key])  # a null switch is off, whatever its default
        elif not field.is_required() and (
            keys.get(key) is None or (field.default is None and _is_off(keys[key]))
        ):
            keys[key] = {} if isinstance(field.default, Section) else field.default
        if key in keys and (inner := subsection(section, key)):
            keys[key] = _completed(keys[key], inner)
    return keys


def _is_off(value: Any) -> bool:
    return value is None or value is False or value == {}


def _is_idle(key: Any, value: Any, section: type[Section]) -> bool:
    if key in section.model_fields:
        return bool(key == "n3check")
    off = is_idle(key, value) if key in DATA_KEYS else key in UNSUPPORTED and _is_off(value)
    return off or key in _IDLE or (key, value) == ("use_t0", True)


def _simplify_data(card: dict[str, Any]) -> None:
    card["theory"]["theoryid"] = str(card["theory"]["theoryid"])
    if not card["diagonal_basis"]:
        card["diagonal_frac"] = card["threshold"] = _IDLE_HERE
    if card.get("genrep") is False:
        for key in ("mcseed", "separate_multiplicative", "use_t0_sampling"):
            card[key] = _IDLE_HERE
    for dataset in card["dataset_inputs"]:
        dataset["cfac"] = sorted(dataset["cfac"])
        if card["diagonal_basis"]:
            dataset["frac"] = _IDLE_HERE
    if "theorycovmatconfig" in card:
        card["theorycovmatconfig"] = _THEORY_COVARIANCE | card["theorycovmatconfig"]


def _simplify_fitting(card: dict[str, Any]) -> None:
    fitting = card["fitting"]
    rules = fitting["sum_rules"]
    fitting["sum_rules"] = "ALL" if rules is True else rules and rules.upper()
    if fitting["fitbasis"] == "evolution":
        fitting["fitbasis"] = "EVOL"


def _simplify_optimizer(card: dict[str, Any]) -> None:
    optimizer = card["parameters"]["optimizer"]
    if optimizer["learning_rate"] is None:
        optimizer["learning_rate"] = OPTIMIZERS[optimizer["optimizer_name"]]


def _simplify_penalties(card: dict[str, Any]) -> None:
    for kind, key in (("positivity", "posdatasets"), ("integrability", "integdatasets")):
        sets, schedule = card[kind][key], card["parameters"][kind]
        sets.sort(key=lambda entry: entry["dataset"])
        if not sets:
            card["parameters"][kind] = _IDLE_HERE
        elif None not in (schedule["initial"], schedule["multiplier"]):
            for entry in sets:
                entry["maxlambda"] = _IDLE_HERE


def differences(ours: dict[str, Any], theirs: dict[str, Any]) -> list[KeyDifference]:
    """Of two results of `training_settings`."""
    return list(_differences(ours, theirs, "", schema.Runcard, True))


def _differences(
    ours: Any, theirs: Any, path: str, section: type[Section] | None, known: bool
) -> Iterator[KeyDifference]:
    if ours is _IDLE_HERE or theirs is _IDLE_HERE:
        return
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            inner, counts = None, known
            if section and key in section.model_fields:
                inner = subsection(section, key)
            elif section:
                counts = key in UNSUPPORTED or key in DATA_KEYS
            below = f"{path}.{key}" if path else str(key)
            yield from _differences(ours.get(key), theirs.get(key), below, inner, counts)
    elif section and isinstance(ours, list) and isinstance(theirs, list):
        if len(ours) != len(theirs):
            yield KeyDifference(path, f"{len(ours)} entries", f"{len(theirs)} entries", known)
            return
        for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            yield from _differences(a, b, f"{path}[{index}]", section, known)
    elif ours != theirs and _meaning(ours) != _meaning(theirs):
        yield KeyDifference(path, ours, theirs, known)


def _meaning(value: Any) -> str:
    """As text, so that NaN equals itself. A number in quotes is that number."""
    try:
        return repr(float(value))
    except (TypeError, ValueError, OverflowError):
        return repr(value)
