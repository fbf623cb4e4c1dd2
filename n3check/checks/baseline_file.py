"""A baseline's file: check a fit against it, or on request record it anew."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from n3check.checks import baseline as check
from n3check.checks.sides import Sides
from n3check.checks.suite import attempt
from n3check.core.errors import BadInput
from n3check.core.result import CheckResult
from n3check.formats.baseline import read_baseline, write_baseline
from n3check.formats.files import require_writable
from n3check.formats.hdf5 import reading_hdf5

NAME = check.NAME


class BaselineFile:
    def __init__(self, path: Path, regenerate: bool) -> None:
        self._path, self._regenerates = path, regenerate
        # A baseline is recorded only from a fit whose inputs and steps have been checked.
        self.prerequisites = ("inputs", "losses") if regenerate else ()
        if regenerate:
            require_writable(path)
            _require_replaceable(path)
        elif not os.path.lexists(path):
            raise BadInput(f"{path}: no such baseline; record it with --regenerate")
        else:
            self._baseline = read_baseline(path)

    @classmethod
    def of(cls, given: str | Path | None, regenerate: bool, runcard: Path | None) -> Self | None:
        """A folder holds one baseline for each runcard, under the runcard's name."""
        if given is None:
            if regenerate:
                raise BadInput("--regenerate: name the file with --baseline")
            return None
        return cls(_file(Path(given), runcard), regenerate)

    @staticmethod
    def require_one_each(given: str | Path | None, runcards: list[Path]) -> None:
        if given and len({_file(Path(given), runcard) for runcard in runcards}) < len(runcards):
            raise BadInput(
                f"--baseline: two runcards would share a file in {given}; name a folder, and give "
                "the runcards different names"
            )

    def run(self, sides: Sides, others: Iterable[CheckResult]) -> CheckResult:
        """`others` are the results so far. A fit that they do not vouch for is not recorded."""
        if not sides.problem.abilities.stacks:
            return CheckResult(NAME, "error", "this fit has no stack, and so no steps to record")
        if not self._regenerates:
            return attempt(NAME, lambda: check.run(sides, self._baseline))
        if bad := [result.name for result in others if result.status in ("fail", "error")]:
            return CheckResult(NAME, "error", f"not recorded, since {bad[0]} did not pass")
        return attempt(NAME, lambda: self._record(sides))

    def _record(self, sides: Sides) -> CheckResult:
        baseline = check.record(sides)
        write_baseline(baseline, self._path)
        steps, size = len(baseline.steps) * len(baseline.inputs), self._path.stat().st_size
        summary = f"recorded {steps} steps in {self._path} ({size / 1000:.0f} kB); none is compared"
        return CheckResult(NAME, "skip", summary, details={"bytes": size})


def _file(given: Path, runcard: Path | None) -> Path:
    # `Path` would raise on a name that is too long.
    folder = os.path.isdir(given) or not (given.suffix or os.path.lexists(given))  # noqa: PTH112
    return given / f"{runcard.stem if runcard else NAME}.h5" if folder else given


def _require_replaceable(path: Path) -> None:
    """A mistyped name must not cost the user a runcard or a trace."""
    if path.exists():
        try:
            with reading_hdf5(path, NAME):
                return
        except BadInput as error:
            raise BadInput(f"{error}; --regenerate replaces only a baseline") from None
