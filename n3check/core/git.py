"""Ask git, without changing a user's index or running their hooks."""

import os
import subprocess
from pathlib import Path

from n3check.core.errors import CouldNotRun

#: Inside a hook or an alias these point to the user's repository, wherever git is then run.
REPOSITORY_VARIABLES = (
    "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX", "GIT_NAMESPACE",
)  # fmt: skip


class GitError(CouldNotRun):
    """git is missing, or ended with an error."""


def git(folder: Path, *arguments: str) -> str:
    variables = {k: v for k, v in os.environ.items() if k not in REPOSITORY_VARIABLES}
    no_hooks = ["-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor="]
    command = ["git", "--no-optional-locks", "--literal-pathspecs", *no_hooks, *arguments]
    try:
        ended = subprocess.run(
            command,
            cwd=folder,
            env=variables | {"LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise GitError(f"git could not be run in {folder}: {error.strerror}") from None
    if ended.returncode:
        raise GitError(f"git {arguments[0]}: {(ended.stderr or ended.stdout).strip()}")
    return ended.stdout.strip()


def is_bisecting(folder: Path) -> bool:
    try:
        return (folder / git(folder, "rev-parse", "--git-path", "BISECT_START")).is_file()
    except GitError:
        return False


def commit_of(path: Path) -> tuple[str | None, bool | None]:
    """The commit of a folder or of a source file, and whether tracked files differ from it.

    An ignored file, such as one in a virtual environment, has no commit. A new one is dirty.
    """
    folder = path if path.is_dir() else path.parent
    if {"site-packages", "dist-packages"} & set(path.parts):
        return None, None
    own = ("status", "--porcelain", "--untracked-files=all", "--ignored", "--", path.name)
    try:
        status = "" if path == folder else git(folder, *own)
        if status.startswith("!!"):
            return None, None
        changed = status or git(folder, "status", "--porcelain", "--untracked-files=no")
        return git(folder, "rev-parse", "HEAD"), bool(changed)
    except GitError:
        return None, None
