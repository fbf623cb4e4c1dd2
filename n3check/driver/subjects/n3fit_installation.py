"""Find the Python and the sources of the n3fit that is to be checked."""

import subprocess
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from n3check.core.errors import BadInput, CouldNotRun
from n3check.core.job import Interpreter
from n3check.fits.pdf.installation import find_interpreter
from n3check.launch.settings import find_python, package_alone

#: Where a checkout keeps its packages.
SOURCES = ("n3fit/src", "validphys2/src", "nnpdf_data")
_PROBE = (
    "import sys, importlib.util as u; print(sys.version_info >= (3, 11), "
    "*filter(u.find_spec, ('n3fit', 'tensorflow', 'jax', 'torch')))"
)


@dataclass(frozen=True)
class Installation:
    """Where n3fit is. Both are options, and never runcard keys."""

    python: str | None = None
    checkout: Path | None = None

    @cached_property
    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        """n3fit's folders. It goes with the last case that uses it, or at exit."""
        return tempfile.TemporaryDirectory(prefix="n3check-", ignore_cleanup_errors=True)

    @cached_property
    def interpreter(self) -> Interpreter:
        """Its path offers this n3check, and no other package of our environment."""
        python, sources = self._executable(), self._sources()
        if not sources and "n3fit" not in self.packages:
            raise BadInput(f"{python} has no n3fit; name n3fit's Python with --n3fit-python")
        return Interpreter(python, (*sources, package_alone()))

    @cached_property
    def packages(self) -> list[str]:
        """Which of n3fit and Keras's backends that Python has, with TensorFlow first of those."""
        python = self._executable()
        try:
            answer = subprocess.run([python, "-c", _PROBE], capture_output=True, text=True, cwd="/")
            recent, *found = answer.stdout.split() if answer.returncode == 0 else []
        except (OSError, ValueError):
            raise BadInput(f"--n3fit-python: {python} does not run as a Python") from None
        if recent != "True":
            raise CouldNotRun(
                f"n3fit's Python, {python}, is older than the 3.11 that n3check needs"
            )
        return found

    def _executable(self) -> str:
        if self.python is None:
            try:
                return find_interpreter()
            except BadInput:
                remedy = "put its commands on the PATH, or name its Python with --n3fit-python"
                raise BadInput(f"--subject n3fit: no n3fit was found; {remedy}") from None
        if not (found := find_python(self.python)):
            raise BadInput(
                f"--n3fit-python: {self.python} is no Python and no environment's folder"
            )
        return found

    def _sources(self) -> list[str]:
        if self.checkout and not (self.checkout / SOURCES[0] / "n3fit").is_dir():
            raise BadInput(f"--n3fit-checkout: {self.checkout} has no folder n3fit/src/n3fit")
        return [str(self.checkout / folder) for folder in SOURCES] if self.checkout else []
