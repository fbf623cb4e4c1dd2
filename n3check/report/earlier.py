"""Take an earlier run's results out of a folder, so that none is taken for the new run's."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from n3check.core.errors import BadInput
from n3check.formats.files import write_text
from n3check.formats.upgrades import upgraded_json
from n3check.report.store import PAGE, report_path

_ASIDE = ".n3check-earlier-"
_PLOT, _INDEX = "spread.png", ".n3check-folders"
#: What n3check writes at the start of each file. A file that only has the name is the user's.
_MARKS = {
    "report.json": rb'\A\{\s*("format": \d+,\s*)?"verdict": "(agree|disagree|untested)"',
    PAGE: rb"<title>n3check: ",
    "junit.xml": rb'<testsuites name="n3check"',
    "summary.md": rb"\A# n3check: (agree|disagree|untested)\n",
    "reproducer*.yml": rb"\A\{?description: Fails the check '",
    _INDEX: rb"\A\[",
}
_HEAD_BYTES = 1000


@contextmanager
def without_earlier_results(
    folders: Iterable[str | Path | None], inputs: Iterable[object] = ()
) -> Iterator[None]:
    """They vanish as the block starts, and come back only if it ends in `BadInput`.

    A file that one of `inputs` names stays.
    """
    names = [os.fspath(given) for given in inputs if isinstance(given, str | Path)]
    places = [Path(folder) for folder in folders if folder]
    inner = [own for folder in places for own in _inner_folders(folder)]
    moved: dict[Path, Path] = {}
    try:
        for folder in dict.fromkeys([*places, *inner]):
            for path in _results(folder, by_name=folder in inner):
                if not any(_names(name, path) for name in names):
                    moved[path] = _set_aside(path)
        yield
    except BadInput:
        while moved:
            path, aside = moved.popitem()
            with suppress(OSError):
                aside.replace(path)
        raise
    finally:
        for folder in (*places, *inner):
            with suppress(OSError, ValueError):
                # Those that a killed run had set aside go too.
                for aside in folder.glob(f"{_ASIDE}*"):
                    aside.unlink()
                if folder in inner:
                    folder.rmdir()  # which fails if it holds anything else


def list_folders(out: Path, names: Iterable[str]) -> None:
    """Note the folders in `out` that hold this run's results, so that the next run finds them."""
    write_text(out / _INDEX, json.dumps(list(names)))


def nightly_folder(label: str) -> str:
    """Not under `runcards/`, where a job with `--out .` has its inputs."""
    return f"reports/{label if label.strip('.') and '/' not in label else '_'}"


def _set_aside(path: Path) -> Path:
    aside = path.with_name(_ASIDE + path.name)
    try:
        with suppress(FileNotFoundError):
            path.replace(aside)
    except OSError as error:
        raise BadInput(f"{path}: an earlier result cannot be removed: {error.strerror}") from None
    return aside


def _results(folder: Path, *, by_name: bool) -> list[Path]:
    """A name is enough for a reproducer in a folder that n3check made for itself."""
    found = []
    with suppress(OSError, ValueError):  # the command itself refuses such a folder
        for pattern, mark in _MARKS.items():
            for path in filter(Path.is_file, folder.glob(pattern)):
                named = by_name and path.name == "reproducer.yml"
                found += [path] if named or re.search(mark, _read(path, _HEAD_BYTES)) else []
    # The plot has no mark, but the page that was written with it holds a copy.
    if (plot := _read(folder / _PLOT)) and base64.b64encode(plot) in _read(folder / PAGE):
        found.append(folder / _PLOT)
    return found


def _inner_folders(out: Path) -> Iterator[Path]:
    """Only those that the earlier run listed, since any other may be the `--out` of another run."""
    for prefix in ("", _ASIDE):
        with suppress(ValueError, TypeError, RecursionError):
            names = json.loads(_read(out / (prefix + _INDEX)))
            yield from (out / name for name in names if name == Path(name).name and name.strip("."))
        with suppress(ValueError, LookupError, TypeError):
            path = out / (prefix + report_path(out).name)
            for row in upgraded_json(_read(path), "report", path)["runcards"]:
                yield out / nightly_folder(str(row["runcard"]))


def _read(path: Path, size: int = -1) -> bytes:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(size)
    return b""


def _names(given: str, path: Path) -> bool:
    """Whether an argument names the file: as a path, in NAME=PATH, or as a runcard's bare name."""
    for name in (given, given.partition("=")[2]):
        with suppress(OSError, ValueError):
            if path.suffix == ".yml" and name == path.name:
                from n3check.formats.runcard.reader import find_runcard  # which is slow to import

                name = str(find_runcard(name))
            if path.samefile(name):
                return True
    return False
