"""Where a subject's code and packages come from, if not from where the judge's do."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from n3check.core.errors import CouldNotRun
from n3check.core.job import Job
from n3check.run.settings import import_path, package_alone


class Source(NamedTuple):
    checkout: Path | None = None
    repository: Path | None = None  # the user's own tree, for which the checkout stands in
    python: str | None = None

    @property
    def flags(self) -> list[str]:
        return ["--checkout", str(self.checkout)] if self.checkout else []

    def require_n3check(self) -> None:
        """Without it, the import would find the running n3check, and check that instead."""
        if self.checkout and not holds_n3check(self.checkout):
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
        inside = self._inside(Path(place)) if Path(place).exists() else None
        return f"{inside}:{name}" if inside else subject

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
        return [package_alone(), *kept]

    def _inside(self, path: Path) -> Path | None:
        """The checkout's counterpart of a path in the user's tree."""
        if self.checkout and self.repository and path.resolve().is_relative_to(self.repository):
            return self.checkout / path.resolve().relative_to(self.repository)
        return None


HERE = Source()


def holds_n3check(checkout: Path) -> bool:
    return all((checkout / "n3check" / name).is_file() for name in ("__init__.py", "run/worker.py"))
