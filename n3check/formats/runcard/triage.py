"""Sort the keys that the schema does not hold: for validphys, to be ignored, or refused."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from n3check.core.errors import BadInput
from n3check.formats.runcard import data_keys
from n3check.formats.runcard.other_keys import IgnoredKey, survey


class Triage(NamedTuple):
    data_keys: dict[str, Any]
    ignored: tuple[IgnoredKey, ...]
    refused: tuple[BadInput, ...]


def triage(content: dict[str, Any], beside: Path) -> Triage:
    """`beside` is the runcard's folder."""
    found = list(survey(content))
    ignored = [own for own in found if isinstance(own, IgnoredKey)]
    refused = [own for own in found if isinstance(own, BadInput)]
    active = data_keys.keys_in_effect(content)
    tolerated = all(data_keys.name_of(path) in data_keys.TOLERATED for path in active)
    if active and tolerated and _names_a_plain_bundle(content, beside):
        ignored += [IgnoredKey(path, "unfollowed") for path in active]
        return Triage({}, tuple(ignored), tuple(refused))

    keys = data_keys.keys_for_validphys(content, (k.path for k in ignored if k.kind == "unknown"))
    noted = (
        key._replace(kind="handed") if key.path in keys else key
        for key in ignored
        if not (key.path in keys and data_keys.name_of(key.path) in data_keys.OF_CUTS)
    )
    return Triage(keys, tuple(noted), (*refused, *data_keys.wrong_kinds(keys)))


def _names_a_plain_bundle(content: dict[str, Any], beside: Path) -> bool:
    """One without a setup, as the built-in ones are. A bad file is explained when it is read."""
    section = content.get("n3check")
    if not isinstance(section, dict) or not isinstance(name := section.get("data"), str):
        return False
    from n3check.formats.bundle_file import has_setup  # HDF5 is slow to import

    with suppress(ValueError, RuntimeError):
        given = Path(name).expanduser()
        return not has_setup(next(filter(os.path.exists, [beside / given]), given))
    return True
