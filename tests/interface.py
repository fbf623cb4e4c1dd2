"""Describe n3check's interface as plain data, from what a user can reach and nothing else."""

import contextlib
import inspect
import io
import runpy
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import click

import n3check

DATA = Path(__file__).resolve().parent / "data"
#: The keys below these are names of packages and settings, which differ between machines.
_OPEN_ENDED = ("packages", "settings", "versions")


class Ended(NamedTuple):
    status: int
    text: str


def command_line(*words):
    """Run `python -m n3check` in this process."""
    with (
        mock.patch.object(sys, "argv", ["n3check", *map(str, words)]),
        contextlib.redirect_stdout(text := io.StringIO()),
        contextlib.redirect_stderr(text),
    ):
        try:
            runpy.run_module("n3check", run_name="__main__")
        except SystemExit as end:
            return Ended(end.code, text.getvalue())
    raise AssertionError("n3check ended without an exit status")


def commands():
    """Each command's arguments by position, and its options by flag."""
    with mock.patch.object(click.Group, "main", autospec=True) as main:
        command_line()
    group = main.call_args.args[0]
    return {
        name: _parameters(own, group) for name, own in {"n3check": group, **group.commands}.items()
    }


def _parameters(command, group):
    found = {}
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for parameter in command.get_params(click.Context(command, **group.context_settings)):
        info = parameter.to_info_dict()
        positional = parameter in arguments
        flags = parameter.opts + parameter.secondary_opts
        for name in [f"argument {arguments.index(parameter)}"] if positional else flags:
            found[name] = {
                "values": 0 if info.get("is_flag") else info["nargs"],
                "repeatable": info["multiple"],
                "required": info["required"],
                "default": info["default"] or None,
                "choices": " ".join(info["type"].get("choices", ())),
            }
    return found


def signature(function):
    """The names that may be given by position, and each name's default or `required`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # An exception has the signature of the built-in one.
        parameters = ()
    public = [p for p in parameters if not p.name.startswith("_")]
    defaults = {}
    for p in public:
        if p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL):
            defaults["**" if p.kind is p.VAR_KEYWORD else "*"] = "optional"
        else:
            defaults[p.name] = "required" if p.default is p.empty else repr(p.default)
    positional = [p.name for p in public if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return {"positional": positional, "defaults": defaults}


def public_name(name):
    """Its signature and, for a class, its built-in bases, methods and attributes."""
    item = getattr(n3check, name)
    found = {"calls": {name: signature(item)}, "attributes": [], "bases": []}
    for base in getattr(item, "__mro__", ()):
        if not base.__module__.startswith("n3check."):
            found["bases"] += [base.__name__] if base.__module__ == "builtins" else []
            continue
        for key in sorted({*vars(base), *inspect.get_annotations(base)}):
            if inspect.isroutine(member := getattr(item, key, None)) and key[0] != "_":
                found["calls"][key] = signature(member)
            elif key[0] != "_":
                found["attributes"].append(key)
    return found | {"attributes": sorted(found["attributes"])}


def key_paths(content, prefix=""):
    """All keys of a report, such as `checks[].divergence.cause`."""
    if isinstance(content, list):
        return {path for item in content for path in key_paths(item, f"{prefix}[]")}
    paths = set()
    for key, value in content.items() if isinstance(content, dict) else ():
        paths.add(path := f"{prefix}.{key}".lstrip("."))
        paths |= set() if key in _OPEN_ENDED else key_paths(value, path)
    return paths
