"""Let validphys compute a runcard's cuts and t0 predictions once, and not for every stack.

Neither function is given a replica, and together they take most of the time of a build.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from importlib import import_module
from typing import Any
from unittest.mock import patch

_KNOWN: dict[Hashable, Any] = {}


def _of_cuts(commondata: Any, rules: Any) -> Hashable:
    """A closure test reads its own file of data under the same name."""
    files = [str(getattr(commondata, name, "")) for name in ("datafile", "metadata")]
    return commondata.name, *files, repr([(r.rule_string, r.theory_params) for r in rules])


def _of_predictions(dataset: Any, pdf: Any) -> Hashable:
    tables = [str(table.fkpath) for table in dataset.fkspecs]
    return dataset.name, pdf.name, repr(tables), repr(dataset.cuts and list(dataset.cuts.load()))


_FUNCTIONS: dict[tuple[str, str], Callable[..., Hashable]] = {
    ("validphys.filters", "get_cuts_for_dataset"): _of_cuts,
    ("validphys.covmats", "central_predictions"): _of_predictions,
}


@contextmanager
def remembering(runcard: str) -> Iterator[None]:
    """A function that has moved, or has other arguments, is merely left as slow as it is."""

    def remembered(function: Callable[..., Any], key_of: Callable[..., Hashable]) -> Any:
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                key = runcard, key_of(*arguments, **keywords)
            except (AttributeError, TypeError):
                return function(*arguments, **keywords)
            if key not in _KNOWN:
                _KNOWN[key] = function(*arguments, **keywords)
            return copy(_KNOWN[key])

        return call

    with ExitStack() as stack:
        for (name, function), key_of in _FUNCTIONS.items():
            with suppress(ImportError, AttributeError):
                module = import_module(name)
                wrapped = remembered(getattr(module, function), key_of)
                stack.enter_context(patch.object(module, function, wrapped))
        yield
