"""Where a subject's code and packages come from, if not from where the judge's do."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from n3check.core.errors import CouldNotRun
from n3check.core.job import Job
from n3check.launch.settings import folder_until_exit, import_path, package_alone

#: A checkout of n3check holds one of these: the probe, or the worker from before the wire.
_WORKERS = ("n3check/probe/__main__.py", "n3check/run/worker.py")
#: An editable installation offers the user's tree to every process, whatever its PYTHONPATH.
_FENCE = """
import os, sys

def within(path, folder):
    return os.path.realpath(path).startswith(os.path.join(os.path.realpath(folder), ""))

def forbidden(origin):
    allowed = "-packages" in origin or any(within(origin, own) for own in ALLOWED)
    return within(origin, TREE) and not allowed

class Fence:
    @staticmethod
    def find_spec(name, path=None, target=None):
        for finder in sys.meta_path if name.partition(".")[0] != "n3check" else ():
            find = finder is not Fence and getattr(finder, "find_spec", None)
            if spec := find and find(name, path, target):
                if spec.has_location and forbidden(spec.origin):
                    raise ModuleNotFoundError(f"this commit has no module {name!r}", name=name)
                return spec

ALLOWED = [CHECKOUT, *(own for own in (sys.prefix, sys.base_prefix) if not within(TREE, own))]
sys.meta_path.insert(0, Fence)
"""


class Source(NamedTuple):
    checkout: Path | None = None
    repository: Path | None = None  # the user's own tree, for which the checkout stands in
    python: str | None = None

    @property
    def flags(self) -> list[str]:
        return ["--checkout", str(self.checkout)] if self.checkout else []

    def require_n3check(self) -> None:
        """Without it, the import would find the running n3check, and check that instead."""
        if self.checkout and not any((self.checkout / name).is_file() for name in _WORKERS):
            raise CouldNotRun("the checkout does not hold n3check's stacked fit")

    def subject(self, job: Job) -> Job:
        """The job with all that the checkout holds, be it n3check itself."""
        return self._job(job, [*self._code(), *self._packages()]) if self != HERE else job

    def judge(self, job: Job, *, model: bool = False) -> Job:
        """The job with the running n3check. Only a user's `model` comes from the checkout."""
        if not (model and self.checkout):
            return self._replace(checkout=None).subject(job)
        return self._job(job, [package_alone(), *self._code(), *self._packages()])

    def moved(self, subject: str) -> str:
        """A `file.py:name` in the user's tree becomes that in the checkout."""
        place, _, name = subject.rpartition(":")
        if not (self.checkout and place.endswith(".py")):
            return subject
        if not (self.repository and Path(place).exists()):
            return subject
        return f"{self._inside(Path(place)) or Path(place).absolute()}:{name}"

    def _job(self, job: Job, path: list[str]) -> Job:
        here = self._inside(Path.cwd()) if self.checkout else None
        folder = here if here and here.is_dir() else self.checkout
        name = str(folder) if folder else None
        return replace(job, executable=self.python, path=tuple(path), folder=name)

    def _code(self) -> list[str]:
        """With what stands for the folders of an editable installation of the user's tree."""
        if not self.checkout:
            return []
        installed = (self._inside(Path(e)) for e in import_path() if "-packages" not in e)
        folders = (self.checkout, self.checkout / "src", *installed)
        return [str(folder) for folder in dict.fromkeys(folders) if folder and folder.is_dir()]

    def _packages(self) -> list[str]:
        """Never the user's tree, which would supply a module that the commit lacks."""
        given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        entries = [str(Path(e).absolute()) for e in given if e] if self.python else import_path()
        kept = [e for e in entries if "-packages" in e or not self._inside(Path(e))]
        if self.checkout and self.repository:
            kept.insert(0, _fence(self.repository, self.checkout))
        return [package_alone(), *kept]

    def _inside(self, path: Path) -> Path | None:
        """The checkout's counterpart of a path in the user's tree."""
        if self.checkout and self.repository and path.resolve().is_relative_to(self.repository):
            return self.checkout / path.resolve().relative_to(self.repository)
        return None


HERE = Source()


@cache
def _fence(repository: Path, checkout: Path) -> str:
    """A folder for the PYTHONPATH, with which Python imports nothing from the user's tree."""
    folder = folder_until_exit()
    places = f"TREE, CHECKOUT = {str(repository)!a}, {str(checkout)!a}"
    (folder / "sitecustomize.py").write_text(places + _FENCE)
    return str(folder)
