"""Turn a runcard's name and some overrides into a validated `Runcard`."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from n3check.core import limits
from n3check.core.environment import PACKAGE
from n3check.core.errors import BadInput, suggest
from n3check.formats.runcard.other_keys import IgnoredKey, require_known
from n3check.formats.runcard.schema import Runcard
from n3check.formats.runcard.section import Section
from n3check.formats.runcard.triage import triage
from n3check.formats.runcard.yaml_text import parse_yaml

# A wheel holds the shipped runcards inside the package; a clone holds them beside it.
SHIPPED = PACKAGE / "_runcards" if (PACKAGE / "_runcards").is_dir() else PACKAGE.parent / "runcards"


@dataclass(frozen=True)
class LoadedRuncard:
    path: Path
    card: Runcard
    ignored: tuple[IgnoredKey, ...]

    @classmethod
    def of(cls, path: Path, content: dict[str, Any], *, own_subject: bool = False) -> Self:
        """Without `own_subject` it is for the reference of n3fit, which reads no scan at hand."""
        card, ignored = _card_of(content, path.parent)
        card = card.model_copy(update=dict(_files_at_hand(card, path.parent, scan=own_subject)))
        return cls(path, card, ignored)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(key.note for key in self.ignored)


def load_runcard(
    name: str | Path,
    overrides: Mapping[str, Any] | None = None,
    content: dict[str, Any] | None = None,
) -> LoadedRuncard:
    """Read a runcard, unless its `content` is given. `overrides` maps dotted keys to values."""
    path = find_runcard(name)
    with blaming(path):
        content = overridden(read_content(path) if content is None else content, overrides or {})
        if selects_minibatch(content):
            raise BadInput("n3check.fit: the minibatch fit is only for `n3check run` and pytest")
        return LoadedRuncard.of(path, content, own_subject=True)


def objections(content: dict[str, Any], beside: Path) -> tuple[list[str], list[str]]:
    """All that n3check's own fit refuses in a runcard, and all that it ignores."""
    found = triage(content, beside)
    refused = list(map(str, found.refused))
    try:
        Runcard.model_validate(content | {"data_keys": found.data_keys})
    except ValidationError as error:
        refused += map(_explain, error.errors())
    return refused, [key.note for key in found.ignored]


def _card_of(content: dict[str, Any], beside: Path) -> tuple[Runcard, tuple[IgnoredKey, ...]]:
    data_keys, ignored, refused = triage(content, beside)
    if refused:
        raise refused[0]
    return Runcard.model_validate(content | {"data_keys": data_keys}), ignored


def _files_at_hand(card: Runcard, beside: Path, scan: bool) -> Iterator[tuple[str, Any]]:
    """As absolute paths, so that a worker or a reproducer finds them from any folder."""

    def at_hand(name: str) -> str | None:
        # `Path.exists` would raise on a long name.
        found = next(filter(os.path.exists, (Path(name), beside / name)), None)
        return str(found.absolute()) if found else None

    for key in ("load", "load_weights_from_fit"):
        if (name := getattr(card, key)) and (found := at_hand(name)):
            yield key, found
    if scan and (specs := card.trial_specs) and (found := at_hand(specs.hyperscan)):
        yield "trial_specs", specs.model_copy(update={"hyperscan": found})


def selects_minibatch(content: dict[str, Any]) -> bool:
    section = content.get("n3check")
    return isinstance(section, dict) and section.get("fit") == "minibatch"


def read_content(path: Path) -> dict[str, Any]:
    """A runcard's keys as they stand, whether or not n3check's own fit supports them."""
    content = parse_yaml(_read_text(path))
    if content is None:
        raise BadInput("the runcard is empty")
    if not isinstance(content, dict):
        raise BadInput("not a runcard: expected lines of the form 'key: value'")
    return content


@contextmanager
def blaming(path: Path | str) -> Iterator[None]:
    """Turn what is wrong in a block into one message that starts with a file's or key's name."""
    try:
        yield
    except ValidationError as error:
        raise BadInput(f"{path}: {_explain(error.errors()[0])}") from None
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def content_of(card: Runcard) -> dict[str, Any]:
    """The keys that were given, as a runcard would hold them."""
    content = card.model_dump(exclude_unset=True)
    if card.fitting.sum_rules == "NONE":
        content["fitting"]["sum_rules"] = False
    return with_keys(content, card.data_keys)


def with_keys(content: dict[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with these values, at paths such as `dataset_inputs[0].frac`."""
    for key, value in keys.items():
        content = dict(_replaced(content, _steps(key), value))
    return content


def _steps(path: str) -> list[str]:
    return re.sub(r"\[(\d+)\]", r".\1", path).split(".")


def validated(content: dict[str, Any], overrides: Mapping[str, Any], beside: Path) -> Runcard:
    return _card_of(overridden(content, overrides), beside)[0]


def overridden(
    content: dict[str, Any],
    overrides: Mapping[str, Any],
    *,
    any_key: bool = False,
    known: type[Section] = Runcard,
) -> dict[str, Any]:
    """A key that n3check does not know is refused; with `any_key`, only if it looks mistyped."""
    for key, value in overrides.items():
        keys = _steps(key)
        with blaming(f"cannot set {key:.200}"):
            limits.NESTING.require(len(keys), "the key")
            require_known(keys, known, any_key)
            content = dict(_replaced(content, keys, value))
    return content


def find_runcard(name: str | Path) -> Path:
    """Look for a bare name in the current folder, then `runcards/`, then the package."""
    path = Path(name)
    bare = str(name) == path.name
    places = [path, Path("runcards") / path, SHIPPED / path] if bare else [path]
    try:
        for place in places:
            if place.exists() and not place.is_dir():
                return place
        if path.is_dir():
            raise BadInput(f"{path}: is a folder, not a runcard")
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
    if not bare:
        raise BadInput(f"{path}: no such runcard")
    names = sorted({found.name for place in places for found in place.parent.glob("*.y*ml")})
    raise BadInput(
        f"{path}: no such runcard here, in runcards/ or shipped; {suggest(str(path), names)}"
    )


def labels(paths: list[Path]) -> list[str]:
    """File names, numbered where two are alike."""
    names = [path.name for path in paths]
    return [
        f"{name}-{names[: index + 1].count(name)}" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` texts, whose values are YAML."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        with blaming(f"--set {assignment:.200}"):
            if not equals or not key:
                raise BadInput("expected KEY=VALUE, such as parameters.epochs=50")
            overrides.pop(key, None)  # a repeated key takes effect in its last position
            overrides[key] = parse_yaml(value)
    return overrides


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:  # it may be a pipe, whose size is not known
            raw = file.read(limits.RUNCARD_SIZE.most + 1)
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}") from None
    limits.RUNCARD_SIZE.require(len(raw))
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if b"\0" in raw and not utf16:
        raise BadInput("not a runcard: it is not a text file")
    try:
        return raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        # Keys and values are ASCII, so an old Windows encoding can only be in comments and prose.
        return raw.decode("cp1252", errors="replace")


def _replaced(node: Any, keys: list[str], value: Any) -> Any:
    """Copy along the path, since YAML aliases may share a node with other keys."""
    if not keys:
        return value
    key, rest = keys[0], keys[1:]
    if isinstance(node, list):
        if not key.isdecimal() or len(key) > limits.DIGITS.most or int(key) >= len(node):
            raise BadInput(
                f"'{key:.40}' is not an index into a list of {len(node)}, counted from 0"
            )
        return [_replaced(v, rest, value) if i == int(key) else v for i, v in enumerate(node)]
    if key.isdecimal() or not isinstance(node, dict | None):
        raise BadInput(f"there is no '{key}' there")
    node = node or {}
    return node | {key: _replaced(node.get(key), rest, value)}


def _explain(error: Any) -> str:
    """One of pydantic's errors."""
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    if error["type"] == "missing":
        problem = "is missing"
    elif error["type"] == "value_error":
        problem = error["msg"].removeprefix("Value error, ")
    elif error["type"] == "too_short":
        problem = "must not be empty"
    else:
        wanted = {"model_type": "must hold keys and values", "bool_type": "must be true or false"}
        message = wanted.get(error["type"], error["msg"].replace("Input should", "must"))
        value = error["input"]
        shown = {list: "a list", dict: "a section", type(None): "empty"}.get(type(value))
        problem = f"{message}, not {shown or repr(value)[:60]}"
    return f"{key[1:]}: {problem}" if key else problem
