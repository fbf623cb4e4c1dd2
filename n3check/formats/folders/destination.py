"""Make a new fit folder whole or not at all, and never in the place of anything else.

The folder is built in a hidden `.n3check-*` beside its place, and renamed when it is whole. Only
SIGKILL or a crash of the machine leaves that behind. If something else has taken the place in the
meantime, both are kept, and the message says where the fit is.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from n3check.core.errors import BadInput, CouldNotRun
from n3check.formats.files import require_writable

#: A name may have 255 bytes, and the longest file is the folder's name with this ending.
_NAME_BYTES = 255 - len(".exportgrid")


def require_new_folder(path: Path, other_outputs: Iterable[Path] = ()) -> None:
    """Refuse a destination now, so that no training is lost to it."""
    if not re.fullmatch(r"[\w-]+", path.name):
        raise BadInput(
            f"{path}: the folder's name is the fit's, in which postfit allows only letters, "
            "digits, _ and -"
        )
    if len(os.fsencode(path.name)) > _NAME_BYTES:
        raise BadInput(f"{path}: the folder's name is longer than {_NAME_BYTES} bytes")
    try:
        if obstacle := _obstacle(path):
            raise BadInput(f"{path}: {obstacle}; name a new folder")
    except OSError as error:
        raise BadInput(f"{path}: cannot be written: {error.strerror}") from None
    if not path.exists():
        require_writable(path)
    elif not os.access(path.parent, os.W_OK | os.X_OK):
        raise BadInput(f"{path}: no permission to write in {path.absolute().parent}")
    own = Path(os.path.realpath(path))
    for output in other_outputs:
        other = Path(os.path.realpath(output))
        if other.is_relative_to(own) or own.is_relative_to(other):
            raise BadInput(
                f"{path}: the folder and the file {output} must lie apart, neither in the other"
            )


def _obstacle(path: Path) -> str | None:
    """Why the finished folder could not be renamed to this path. An empty folder gives way."""
    if path.is_symlink():
        return "is a link"
    if not path.exists():
        return None
    if not path.is_dir():
        return "is a file"
    if any(path.iterdir()):
        return "is not empty, and nothing is overwritten"
    if path.samefile(os.curdir):
        return "is the current folder"
    return "is a mount point" if path.is_mount() else None


def write_new_folder(path: Path, files: Iterable[tuple[str, str]]) -> None:
    """`files` gives each one's place in the folder, and its text."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".n3check-", dir=path.parent))
        staged = staging / path.name
        try:
            for name, text in files:
                _write(staged / name, text)
        except BaseException:
            shutil.rmtree(staging, ignore_errors=True)
            raise
    except OSError as error:
        raise CouldNotRun(f"{path}: could not be written: {error.strerror or error}") from error
    try:
        staged.rename(path)  # which fails if anything but an empty folder has appeared there
    except OSError as error:
        problem = f"could not be written: {error.strerror}"
        raise CouldNotRun(f"{path}: {problem}; the whole fit is kept in {staged}") from error
    shutil.rmtree(staging, ignore_errors=True)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
