"""The keys that change only central values, covariances, cuts and groups.

n3check hands them to validphys, each in the section where the runcard has it, since that decides
whether vp-setupfit sees it, or n3fit, or both.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from n3check.core.errors import BadInput
from n3check.formats.runcard import scopes


class DataKey(NamedTuple):
    kinds: tuple[type, ...]
    wanted: str  # those kinds, in words
    idle: tuple[Any, ...] = (None, False)  # the values that change nothing


_SECTION, _NUMBER = DataKey((dict,), "a section"), DataKey((int, float), "a number")
_NAME = DataKey((str,), "a name")

#: n3fit finds these only at the top level.
SECTIONS = {"theorycovmatconfig": _SECTION, "closuretest": _SECTION}
#: Earlier releases accepted these without following them. So a bundle that lacks them makes the
#: verdict `untested`, and is not refused.
TOLERATED = {
    "norm_threshold": _NUMBER._replace(idle=(None,)),
    "t0theoryid": DataKey((int, str), "a theory's number", (None,)),
    "use_weights_in_covmat": DataKey((bool,), "true or false", (True,)),
}
DATA_KEYS = {
    **SECTIONS,
    **TOLERATED,
    "use_cuts": DataKey((str, bool), "a name", (None, False, "internal")),
    "maxTau": _NUMBER,
    "filter_rules": DataKey((list,), "a list"),
    "filter_defaults": _SECTION,
    "default_filter_rules": _NAME,
    "default_filter_settings": _NAME,
    "metadata_group": _NAME,
    "data_grouping": _NAME,
}
#: `closuretest` is taken whole, and not key by key.
_SCOPES = [name for name in scopes.SECTIONS if name != "closuretest"]
#: Arguments of `use_cuts`, which do nothing alone.
OF_CUTS = ("cuts_intersection_spec", "cut_similarity_threshold", "do_not_require_similarity_for")
#: With `fakedata: false`, these keys of `closuretest` do nothing.
_OF_FAKE_DATA = {"fakedata", "fakepdf", "fakenoise", "filterseed"}


def is_idle(key: str, value: Any) -> bool:
    if key == "closuretest" and isinstance(value, dict):
        return value.get("fakedata") is False and value.keys() <= _OF_FAKE_DATA
    return any(type(value) is type(idle) and value == idle for idle in DATA_KEYS[key].idle)


def name_of(path: str) -> str:
    return path.rpartition(".")[2]


def keys_in_effect(content: dict[str, Any]) -> dict[str, Any]:
    """By path. An idle value stays if it may overrule another one in a wider section."""
    found = {
        path: value
        for path, value in scopes.in_scope(content, _SCOPES)
        if name_of(path) in DATA_KEYS
    }
    active = {name_of(path) for path, value in found.items() if not is_idle(name_of(path), value)}
    if all(entry.get("weight") in (None, 1) for _, entry in _datasets(content)):
        active.discard("use_weights_in_covmat")
    return {path: value for path, value in found.items() if name_of(path) in active}


def keys_for_validphys(content: dict[str, Any], unknown: Iterable[str]) -> dict[str, Any]:
    """Those in effect and all that they may refer to, which includes the `unknown` paths.

    The values are plain JSON, so that they compare equal to those that a bundle has stored.
    """
    if not (keys := keys_in_effect(content)):
        return {}
    sections = (own for own in keys.values() if isinstance(own, dict))
    if any("custom_group" in own.values() for own in (keys, *sections)):
        keys |= {
            f"dataset_inputs[{index}].custom_group": entry["custom_group"]
            for index, entry in _datasets(content)
            if "custom_group" in entry
        }
    others = set(unknown)
    keys |= {path: value for path, value in scopes.in_scope(content, _SCOPES) if path in others}
    return dict(json.loads(json.dumps(keys, default=str, skipkeys=True)))


def wrong_kinds(keys: dict[str, Any]) -> Iterator[BadInput]:
    """What can be told without validphys."""
    for path, value in keys.items():
        key = DATA_KEYS.get(name := name_of(path))
        if key and type(value) not in key.kinds and not is_idle(name, value):
            yield BadInput(f"{path}: must be {key.wanted}, not {value!r:.60}")


def _datasets(content: dict[str, Any]) -> Iterator[tuple[int, dict[str, Any]]]:
    entries = content.get("dataset_inputs")
    for index, entry in enumerate(entries if isinstance(entries, list) else ()):
        if isinstance(entry, dict):
            yield index, entry
