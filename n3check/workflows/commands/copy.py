"""Copy the user's folder, so that a command that writes into it leaves theirs as it is."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from n3check.core.errors import BadInput

_MOST_BYTES, _MOST_FILES = 10**9, 20_000
_TOOLS = (".git", "node_modules")
_CACHES = ("__pycache__", ".mypy_cache", ".ruff_cache", ".pytest_cache")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_PATH_START, _PATH_END = re.compile(r"(?<![\w./-])/"), re.compile(r"[^\w.-]|$")
_LONGEST_PATH = 4096

_Item = tuple[Literal["folder", "file", "link"], Path]


class FolderCopier:
    """Environments, `.git` and the paths in `links` are linked. All else is copied."""

    def __init__(self, folder: Path, links: Sequence[Path], scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch
        self._links = {Path(os.path.normpath(folder / link)) for link in links}
        for link in self._links:
            if not os.path.lexists(link) or folder not in link.parents:
                raise BadInput(f"--link {link}: no such file or folder within {folder}")
        self._entries: list[_Item] = []
        size = 0
        try:
            for kind, path in self._walk(folder):
                self._entries.append((kind, path))
                size += path.stat().st_size if kind == "file" else 0
                if size > _MOST_BYTES or len(self._entries) > _MOST_FILES:
                    raise BadInput(
                        f"{folder}: is too large to copy for each run (over 1 GB or {_MOST_FILES} "
                        f"files, at {path.relative_to(folder)}); name what the command only reads "
                        "with --link, or let it write to the folder {out}"
                    )
        except OSError as error:
            raise BadInput(f"{error.filename}: cannot be copied: {error.strerror}") from None

    def _walk(self, folder: Path) -> Iterator[_Item]:
        for path in sorted(folder.iterdir()):
            if path.name in _CACHES or path == self._scratch:
                continue
            environment = any(os.path.lexists(path / mark) for mark in _ENVIRONMENT_MARKS)
            inside = path.is_symlink() and Path(os.path.realpath(path)).is_relative_to(self._folder)
            if path in self._links or path.name in _TOOLS or environment or inside:
                yield "link", path
            elif path.is_file():
                yield "file", path
            elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
                yield "folder", path
                yield from self._walk(path)

    def copy_to(self, copy: Path) -> None:
        for kind, path in self._entries:
            target = copy / path.relative_to(self._folder)
            real = Path(os.path.realpath(path)) if kind == "link" else path
            if kind == "folder":
                target.mkdir()
            elif kind == "file":
                shutil.copy2(path, target)
            elif real != path and real.is_relative_to(self._folder):
                target.symlink_to(copy / real.relative_to(self._folder))
            else:
                target.symlink_to(path)

    def redirected(self, word: str, copy: Path) -> str:
        """A word of the command, with its paths meaning in the copy what they meant here."""
        word = re.sub(r"(^|(?<==))\.\./", lambda _: f"{self._folder}/../", word)
        pieces, done = [], 0
        for start in (found.start() for found in _PATH_START.finditer(word)):
            if start >= done and (found := self._way_in(word[start : start + _LONGEST_PATH])):
                pieces += [word[done:start], str(copy / found[1])]
                done = start + found[0]
        return "".join(pieces) + word[done:]

    def _way_in(self, text: str) -> tuple[int, Path] | None:
        """The length of the path in this text that leads into the folder, and where it leads.

        The way may go through links, as `$PWD` does. Names may hold spaces, so each end is tried.
        """
        for end in (found.start() for found in _PATH_END.finditer(text, 1)):
            real = Path(os.path.realpath(text[:end]))
            if real.is_relative_to(self._folder) and not re.match(r"/\.\.(/|$)", text[end:]):
                return end, real.relative_to(self._folder)
        return None
