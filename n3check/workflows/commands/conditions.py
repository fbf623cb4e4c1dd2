"""Find the condition under which a command that does not repeat does so."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from n3check.core.result import Divergence
from n3check.workflows.commands.outputs import Outputs

_THREADS = (
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)  # fmt: skip
#: Each has its variables, and the advice that follows if it helps.
_CONDITIONS = {
    "PYTHONHASHSEED=0": (
        {"PYTHONHASHSEED": "0"},
        "The order of a set, or the hash of a text, reaches the numbers. Sort that set, or set "
        "PYTHONHASHSEED before Python starts.",
    ),
    "one thread": (
        dict.fromkeys(_THREADS, "1"),
        "Threads add in a changing order. Ask the framework for deterministic operations, or set "
        "OMP_NUM_THREADS=1.",
    ),
}
_RUNS, _CONTROLS = 3, 4


def tried(
    divergence: Divergence,
    last: Outputs,
    run: Callable[[Mapping[str, str]], Outputs],
    differ: Callable[[Outputs, Outputs], bool],
) -> Divergence:
    """All conditions together come first, since most often none helps.

    The control is that further plain runs still differ from the `last` one.
    """

    def repeats(variables: Mapping[str, str]) -> bool:
        first = run(variables)
        return not any(differ(run(variables), first) for _ in range(_RUNS - 1))

    def noting(note: str, advice: str = divergence.advice) -> Divergence:
        return replace(divergence, experiments=(*divergence.experiments, note), advice=advice)

    both = " and ".join(_CONDITIONS)
    if not repeats({key: own[key] for own, _ in _CONDITIONS.values() for key in own}):
        return noting(f"with {both}, it still does not repeat, so there is another cause")
    if not any(differ(run({}), last) for _ in range(_CONTROLS)):
        return noting(f"{_CONTROLS} more runs all repeat the second, so the difference is rare")
    for label, (variables, advice) in _CONDITIONS.items():
        if repeats(variables):
            return noting(f"with {label}, {_RUNS} runs agree", advice)
    advice = " ".join(advice for _, advice in _CONDITIONS.values())
    return noting(f"with {both}, {_RUNS} runs agree, but not with either alone", advice)
