"""Start the user's command, watch it, and end it with all that it started."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from n3check.core.errors import BadInput, CouldNotRun, Crashed
from n3check.probe.plan import Progress
from n3check.workflows.commands.workspace import CONSOLE, RunFiles, Workspace

_POLL_SECONDS = 0.005
_TAIL_BYTES = 4000


def execute(
    space: Workspace,
    run: RunFiles,
    progress: Progress,
    watch: Callable[[], bool] = bool,
    more: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
) -> bool:
    """Run until the command ends, or kill it once `watch` is true. Returns whether it was killed.

    Raises:
        Crashed: It ended with another status than 0.
    """
    began, limit = time.monotonic(), space.request.timeout
    process = _start(space, run, more, variables or {})
    try:
        while process.poll() is None:
            looked = time.monotonic()
            if watch():
                return True
            if limit and looked - began > limit:
                raise CouldNotRun(f"the {run.name} run took longer than --timeout {limit:g}")
            progress(f"seconds of the {run.name} run", 1 + int(looked - began), 0)
            time.sleep(max(_POLL_SECONDS, 4 * (time.monotonic() - looked)))
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    if process.returncode:
        crash = Crashed(f"the {run.name} run ended with status {process.returncode}")
        crash.add_note(_last_words(run))
        raise crash
    return False


def _start(
    space: Workspace, run: RunFiles, more: Sequence[str], variables: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    stdout, stderr = map(run.path, CONSOLE)
    with stdout.open("ab") as out, stderr.open("ab") as errors:
        try:
            return subprocess.Popen(
                space.words(more),
                cwd=space.cwd,
                env=os.environ | {"PWD": str(space.cwd), "PYTHONUNBUFFERED": "1", **variables},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )
        except OSError as error:
            program = space.request.words[0]
            hint = "; give the command as separate words, after --" * (" " in program)
            raise BadInput(f"{program}: cannot be run: {error.strerror}{hint}") from None


def _last_words(run: RunFiles) -> str:
    for path in map(run.path, reversed(CONSOLE)):
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
            if text := file.read().decode(errors="replace").strip():
                return text
    return ""
