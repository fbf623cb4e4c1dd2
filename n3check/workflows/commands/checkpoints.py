"""Have the user's Python read PyTorch's checkpoints, since n3check never imports PyTorch."""

import atexit
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from n3check.workflows.commands.probing import FOLDER

_NO_TORCH = (
    "no Python with PyTorch 2.7 or later was found to read it; put yours first on the PATH, or "
    "install n3check's extra `torch`"
)


def is_checkpoint(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(name.endswith("/data.pkl") for name in archive.namelist())
    return False


def _pythons(words: Sequence[str]) -> Iterator[str]:
    """The command's own, or the one beside a program such as `torchrun`, before any other."""
    if words and (program := shutil.which(words[0])):
        own = Path(program).absolute()
        yield str(own if own.name.startswith("python") else own.with_name("python"))
    yield from ("python", sys.executable)


@cache
def _reader(python: str) -> subprocess.Popen[str] | None:
    """Importing PyTorch takes seconds, so one process reads all files."""
    try:
        process = subprocess.Popen(
            [python, FOLDER / "checkpoints.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
    except OSError:
        return None
    atexit.register(process.communicate)
    return process if _answer(process) == "" else None


def _answer(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return json.loads(process.stdout.readline() or '"the process that read it has died"')


@contextmanager
def as_archives(paths: Sequence[Path], words: Sequence[str]) -> Iterator[tuple[list[Path], str]]:
    """NumPy archives in place of these checkpoints, or else the same files and the reason."""
    if not all(map(is_checkpoint, paths)):
        yield list(paths), ""
        return
    readers = (shutil.which(python) for python in _pythons(words))
    process = next((own for python in readers if python and (own := _reader(python))), None)
    with tempfile.TemporaryDirectory(prefix="n3check-") as folder:
        archives, reason = [Path(folder, str(index)) for index in range(len(paths))], _NO_TORCH
        for source, target in zip(paths, archives, strict=True) if process else ():
            assert process
            with suppress(BrokenPipeError):
                request = json.dumps([str(source.absolute()), str(target)])
                print(request, file=process.stdin, flush=True)
            if reason := _answer(process):
                break
        if process and process.poll() is not None:
            _reader.cache_clear()
        yield list(paths) if reason else archives, reason
