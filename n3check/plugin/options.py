"""The plugin's options, and their short spellings where the project has not taken those."""

import glob
import os
from argparse import ArgumentError
from collections.abc import Generator, Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

from n3check.driver.request import OPTIONS, flag_of

_PARSING: dict[str, dict[str, Any]] = {
    "assignments": {"action": "append", "default": []},
    "regenerate": {"action": "store_true"},
    "out": {"help": "Write the report here, or with several runcards in a folder for each."},
}
NAMES = [name for name in OPTIONS if name != "checkout"]
#: These also go without the prefix, unless the project has an option of that name.
_SHORT_OPTIONS: dict[str, dict[str, Any]] = {
    "runcard": {"action": "append", "default": [], "help": "Check this runcard. Repeatable."},
    "fault": OPTIONS["fault"],
}
PREFIX = "--n3check-"
_PROJECTS_FLAGS = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    group = parser.getgroup("n3check", "stacked against sequential replicas (n3check)")
    # A conftest that loads this plugin by name does so too late for the hook below.
    late = any(name.endswith("conftest.py") for name, _ in pluginmanager.list_name_plugin())
    for name, settings in _SHORT_OPTIONS.items():
        text = f"{settings['help']} Also --{name}, unless the project has that option."
        settings = settings | {"dest": f"n3check_{name}", "metavar": name.upper(), "help": text}
        group.addoption(PREFIX + name, **settings)
        if late:
            with suppress(ValueError, ArgumentError):
                group.addoption(f"--{name}", **settings)
    for name in NAMES:
        if name not in _SHORT_OPTIONS:
            group.addoption(PREFIX + flag_of(name), **OPTIONS[name] | _PARSING.get(name, {}))


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, Any, Any]:
    """Give the short spellings their prefix, once the project has declared its own options.

    To declare them would stop any conftest or plugin that does so too, however late it is loaded.
    """
    words = expanded(args)
    typed = [name for name in _SHORT_OPTIONS if f"--{name}" in flags_in(words)]
    if typed and early_config.known_args_namespace.file_or_dir:
        _keep_usual_conftests(early_config, words, typed)
    result = yield
    free = [name for name in typed if not _is_declared(parser, name, words)]
    early_config.stash[_PROJECTS_FLAGS] = [f"--{name}" for name in typed if name not in free]
    if free:
        args[:] = _prefixed(words, free)
    return result


def _keep_usual_conftests(config: pytest.Config, words: list[str], names: list[str]) -> None:
    """pytest takes the value of an option that it does not know yet for the only test path."""
    values = {value for flag, value in pairwise(words) if flag in [f"--{n}" for n in names]}
    paths = config.known_args_namespace.file_or_dir
    for given in paths:
        path = given.partition("::")[0]
        is_value = given in values and not path.endswith(".py")
        if os.path.isdir(path) or (os.path.exists(path) and not is_value):  # noqa: PTH110, PTH112
            return
    usual = config.getini("testpaths") if Path.cwd() == config.rootpath else []
    paths += [p for own in usual for p in glob.glob(own, recursive=True)] or ["."]  # noqa: PTH207


def expanded(words: Iterable[object]) -> list[str]:
    """With the lines of each `@file` in its place, as pytest will read them."""
    found = []
    for word in map(str, words):
        listed = word.startswith("@") and os.path.isfile(word[1:])  # noqa: PTH113
        found += expanded(Path(word[1:]).read_text().splitlines()) if listed else [word]
    return found


def flags_in(words: list[str]) -> list[str]:
    """Each word without its value, up to a `--`, after which all are paths."""
    return [word.partition("=")[0] for word in words[: [*words, "--"].index("--")]]


def _prefixed(words: list[str], names: list[str]) -> list[str]:
    short = [i for i, flag in enumerate(flags_in(words)) if flag in [f"--{n}" for n in names]]
    return [PREFIX + word[2:] if i in short else word for i, word in enumerate(words)]


def _is_declared(parser: pytest.Parser, name: str, words: list[str]) -> bool:
    """The other words go along, since the project may have options that are required."""
    try:
        _, unknown = parser.parse_known_and_unknown_args([f"--{name}", *words])
    except pytest.UsageError:  # it wants its value
        return True
    return f"--{name}" not in unknown


def projects_flags(config: pytest.Config) -> list[str]:
    return config.stash.get(_PROJECTS_FLAGS, [])
