"""What runs inside a user's unchanged PyTorch script, for `repeat` and `resume` of a command.

A `sitecustomize` loads this folder by itself and calls `start`. Most other modules import
PyTorch, so they are loaded only once the script has done so.
"""

from __future__ import annotations

import json
import os
import sys
from importlib import import_module, util
from typing import Any

#: The variable that holds, as JSON, the module to `start` and its arguments.
VARIABLE = "N3CHECK_PROBE"


class _AfterTorch:
    """A finder that leaves the finding to the others."""

    def __init__(self, module: str, arguments: dict[str, Any]) -> None:
        self._module, self._arguments, self._finding = module, arguments, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" or self._finding:
            return None
        self._finding = True
        try:
            spec: Any = util.find_spec(name)
        finally:
            self._finding = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_start(module: Any) -> None:
                execute(module)
                import_module(f".{self._module}", __name__).start(**self._arguments)

            spec.loader.exec_module = execute_and_start
        return spec


def start() -> None:
    if VARIABLE in os.environ:
        sys.meta_path.insert(0, _AfterTorch(*json.loads(os.environ[VARIABLE])))
