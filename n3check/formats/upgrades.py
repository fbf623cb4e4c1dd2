"""The version of each stored format, and the upgrades that bring an earlier one up to it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from n3check.core.errors import BadInput

#: The first upgrade of a list turns format 1 into 2, the next 2 into 3, and so on. Each changes a
#: copy in place: the top group of an HDF5 file, the JSON of a report, or one line of a history.
#: None stands for a version that only adds something.
UPGRADES: dict[str, list[Callable[[Any], None] | None]] = {
    "trace": [],
    # Format 2 may hold a setup, which an earlier release would overlook and so train another fit.
    "bundle": [None],
    "baseline": [],
    "checkpoint": [],
    "report": [],
    "history": [],
}


def current_format(kind: str) -> int:
    return len(UPGRADES[kind]) + 1


def upgrades_from(stored: int, kind: str) -> list[Callable[[Any], None]]:
    if not 1 <= stored <= (known := current_format(kind)):
        raise BadInput(
            f"'format' is {stored}, but this n3check reads {kind} format {known}; upgrade n3check"
        )
    return [upgrade for upgrade in UPGRADES[kind][stored - 1 :] if upgrade]


def upgraded_json(text: bytes, kind: str, path: Path) -> dict[str, Any]:
    """Damaged text gives an empty dictionary, but a later format is refused."""
    try:
        content = json.loads(text)
        for upgrade in upgrades_from(int(content.get("format", 1)), kind):
            upgrade(content)
        return dict(content, format=current_format(kind))
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
        return {}
