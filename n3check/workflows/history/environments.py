"""Python environments that differ from a given one in some releases. They are kept for later use.

Each is a virtual environment that sees the given one's packages behind its own. So it holds only
the releases that were asked for, and what pip finds that those need in another version.
"""

import hashlib
import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from n3check.core.environment import packages_in
from n3check.core.errors import BadInput, CouldNotRun
from n3check.formats.files import cache_folder

_SITES = (
    "import json, site; print(json.dumps("
    "[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()))"
)
_LINES_SHOWN = 2


def package_name(name: str) -> str:
    try:
        return canonicalize_name(name, validate=True)
    except InvalidName:
        raise BadInput(f"'{name}' is not the name of a package") from None


def release(number: str) -> Version:
    try:
        return Version(number)
    except InvalidVersion:
        raise BadInput(f"'{number}' is not the number of a release, such as 3.3.3") from None


def same(found: str | None, wanted: str) -> bool:
    """As for pip, 3.12.0 and 3.12.0+cpu are both release 3.12."""
    with suppress(InvalidVersion):
        return Version(wanted) in (own := Version(found or ""), Version(own.public))
    return False


def require_recent(python: str) -> None:
    try:
        json.loads(_run(python, "-P", "-c", _SITES))
    except (CouldNotRun, ValueError):
        raise BadInput(f"{python}: does not run as a Python of version 3.11 or later") from None


class Environments:
    """pip's own configuration says where releases come from."""

    def __init__(self, python: str, notify: Callable[[str], None]) -> None:
        self._python, self._notify = python, notify

    def releases(self, package: str) -> list[str]:
        """Those that this Python can install, oldest first and without pre-releases."""
        try:
            listing = _run(*self._pip, "index", "versions", package)
        except CouldNotRun as error:
            # pip ends with the same words if it cannot reach its index, but warns of that first.
            if "No matching distribution" in str(error) and "Retrying" not in str(error):
                raise BadInput(f"--package: pip finds no release of {package}") from None
            raise
        if not (match := re.search(r"^Available versions: (.+)", listing, re.M)):
            raise CouldNotRun(f"pip lists no release of {package}")
        return sorted(match[1].strip().split(", "), key=Version)

    def with_releases(self, pins: Mapping[str, str]) -> str:
        """The Python of such an environment.

        pip is not asked for those already held, since it would refuse a set that conflicts on
        paper, such as an old Keras beside the TensorFlow that is installed.
        """
        held = packages_in(self._sites)
        asked = sorted((package_name(name), str(release(own))) for name, own in pins.items())
        wanted = [f"{name}=={number}" for name, number in asked if not same(held.get(name), number)]

        def install(python: str) -> None:
            self._notify(f"installing {' '.join(wanted)}; later runs use a cached copy")
            _run(*self._pip, "--python", python, "install", "--quiet", "--prefer-binary", *wanted)

        return self._cached("+".join(wanted), install) if wanted else self._python

    @cached_property
    def _sites(self) -> list[str]:
        return list(json.loads(_run(self._python, "-P", "-c", _SITES)))

    @cached_property
    def _pip(self) -> list[str]:
        python = self._python
        if not any(Path(site, "pip").is_dir() for site in self._sites):
            python = self._cached("pip", lambda python: _run(python, "-P", "-m", "ensurepip"))
        return [python, "-P", "-m", "pip", "--disable-pip-version-check", "--no-input"]

    def _cached(self, label: str, fill: Callable[[str], object]) -> str:
        """It is built aside and then renamed, so one that exists is whole."""
        held = [sorted(map(str, Path(site).glob("*.dist-info"))) for site in self._sites]
        key = hashlib.sha256(json.dumps([label, self._python, held]).encode()).hexdigest()[:12]
        folder = cache_folder().absolute() / "environments" / f"{label[:60]}-{key}"
        try:
            if not folder.exists():
                folder.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
                    fill(self._create(partial := Path(scratch, "environment")))
                    partial.rename(folder)
        except OSError as error:
            if not os.path.isdir(folder):  # noqa: PTH112 (it never raises)
                raise CouldNotRun(f"{folder} could not be made: {error.strerror}") from None
            # Otherwise another run has built it meanwhile.
        return str(folder / "bin" / "python")

    def _create(self, folder: Path) -> str:
        _run(self._python, "-P", "-m", "venv", "--without-pip", str(folder))
        lines = [f"import site; site.addsitedir({site!a})\n" for site in self._sites]
        (next(folder.glob("lib/*/site-packages")) / "inherited.pth").write_text("".join(lines))
        return str(folder / "bin" / "python")


def _run(*command: str) -> str:
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        raise CouldNotRun(f"{command[0]} could not be run: {error.strerror}") from None
    with process:
        try:
            output, errors = process.communicate()
        except BaseException:
            with suppress(ProcessLookupError):  # pip works in a child, which would go on writing
                os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        last = " ".join((errors or output).strip().splitlines()[-_LINES_SHOWN:])
        last = re.sub(r"(?<=://)[^/\s]*@|\?\S+", "", last)  # an address may hold a password
        raise CouldNotRun(f"{'pip' if 'pip' in command else command[0]} failed: {last[-600:]}")
    return output
