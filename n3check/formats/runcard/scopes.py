"""Where n3fit looks a key up: at the top level and in some sections, of which the last wins."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

SECTIONS = ("datacuts", "theory", "closuretest", "fitting")


def in_scope(
    content: dict[str, Any], sections: Iterable[str] = SECTIONS
) -> Iterator[tuple[str, Any]]:
    """Each key with its value. A section's key is given as in `fitting.kfold`."""
    scopes = {"": content} | {f"{name}.": content.get(name) for name in sections}
    for prefix, scope in scopes.items():
        for key, value in scope.items() if isinstance(scope, dict) else ():
            if isinstance(key, str) and key.isidentifier():
                yield prefix + key, value


def in_force(content: dict[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    """The runcard with these keys at the top level, and in no section that would overrule them."""
    scopes = {name: own for name in SECTIONS if isinstance(own := content.get(name), dict)}
    cleared = {n: {k: v for k, v in own.items() if k not in keys} for n, own in scopes.items()}
    return content | cleared | dict(keys)
