"""Give each run a fresh folder. All runs see it under one name, so that no path differs."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from stat import S_ISREG

from n3check.core.environment import require_process_groups
from n3check.core.errors import BadInput, CouldNotRun
from n3check.formats.files import require_writable
from n3check.formats.logs.log import Reading
from n3check.workflows.commands.copy import FolderCopier

PLACEHOLDER = "{out}"
CONSOLE = (Path("<stdout>"), Path("<stderr>"))
_UNWATCHED = ("__pycache__", ".cache")

#: The size, the time of the last change and the inode of each file, by its name within the run.
Snapshot = dict[Path, tuple[int, int, int]]


@dataclass(frozen=True)
class RerunRequest:
    words: tuple[str, ...]
    reading: Reading = field(default_factory=Reading)
    rtol: float | None = None
    links: tuple[Path, ...] = ()
    keep: Path | None = None
    timeout: float | None = None  # of each start, in seconds
    diagnose: bool = True


class RunFiles:
    """The files of one run: those in its folder, and what it printed."""

    def __init__(self, name: str, root: Path) -> None:
        self.name, self.root = name, root
        self._given, self._given_links = self._snapshot(), self._links()

    @property
    def folder(self) -> Path:
        return self.root / "files"

    def path(self, name: Path) -> Path:
        return self.root / name.name.strip("<>") if name in CONSOLE else self.folder / name

    def written(self) -> Snapshot:
        """The files that are new or changed."""
        return {name: now for name, now in self._snapshot().items() if now != self._given.get(name)}

    def links(self) -> dict[Path, str]:
        """The symbolic links that are new or changed, with where they lead."""
        return dict(self._links().items() - self._given_links.items())

    def _links(self) -> dict[Path, str]:
        paths = (
            Path(parent, n)
            for parent, folders, files in os.walk(self.folder)
            for n in (*folders, *files)
        )
        return {p.relative_to(self.folder): str(p.readlink()) for p in paths if p.is_symlink()}

    def growth(self, name: Path, size: int) -> int:
        given = self._given.get(name, (0,))[0]
        return size - given if size > given else size

    def _snapshot(self) -> Snapshot:
        names = list(CONSOLE)
        for parent, folders, files in os.walk(self.folder):
            folders[:] = [name for name in folders if name not in _UNWATCHED]
            names += [Path(parent, name).relative_to(self.folder) for name in files]
        found = {}
        for name in names:
            try:
                status = self.path(name).lstat()
            except OSError:  # the command has just renamed it
                continue
            if S_ISREG(status.st_mode):
                found[name] = (status.st_size, status.st_mtime_ns, status.st_ino)
        return found


class Workspace:
    def __init__(self, request: RerunRequest, scratch: Path) -> None:
        self.request, self._scratch = request, scratch
        self._current = scratch / "run"
        in_place = any(PLACEHOLDER in word for word in request.words)
        self._copier = None if in_place else FolderCopier(Path.cwd(), request.links, scratch)

    @property
    def cwd(self) -> Path:
        return self._current / "files" if self._copier else Path.cwd()

    def words(self, more: Sequence[str] = ()) -> list[str]:
        folder = self._current / "files"
        words = [*self.request.words, *more]
        if self._copier:
            words = [self._copier.redirected(word, folder) for word in words]
        return [word.replace(PLACEHOLDER, str(folder)) for word in words]

    def private(self, name: str) -> Path:
        """A new folder for the probe, which no run sees."""
        folder = self._unused(f"probe-{name}")
        folder.mkdir(parents=True)
        return folder

    def _unused(self, name: str) -> Path:
        names = chain([name], (f"{name}-{number}" for number in count(2)))
        return next(path for own in names if not (path := self._scratch / own).exists())

    @contextmanager
    def run(self, name: str) -> Iterator[RunFiles]:
        """After the block, the run's files lie under its name, with a number if that is taken."""
        try:
            (self._current / "files").mkdir(parents=True)
            if self._copier:
                self._copier.copy_to(self._current / "files")
        except OSError as error:
            raise CouldNotRun(f"no folder could be set up for the run: {error}") from None
        run = RunFiles(name, self._current)
        try:
            yield run
        finally:
            run.root = self._current.rename(self._unused(name))


@contextmanager
def workspace(request: RerunRequest) -> Iterator[Workspace]:
    require_process_groups()
    with ExitStack() as stack:
        if keep := request.keep:
            require_writable(keep / "run")
            if keep.exists() and any(keep.iterdir()):
                raise BadInput(f"--keep {keep}: is not empty; name a new folder")
        else:
            temporary = tempfile.TemporaryDirectory(prefix="n3check-", ignore_cleanup_errors=True)
            keep = Path(stack.enter_context(temporary))
        yield Workspace(request, keep.resolve())
