"""Search for the smallest case that still fails."""

from collections.abc import Callable, Sequence

from n3check.core.job import Changes

#: Each trial compiles a fit, which takes seconds.
MOST_TRIALS = 8


def shrink(cuts: Sequence[Sequence[Changes]], fails: Callable[[Changes], bool]) -> Changes:
    """`cuts` holds, for each way of being smaller, its options from the smallest on.

    The smallest of everything often fails, so that is tried first, with each option of the first
    way. After that, each way keeps its first option that still fails.
    """
    tried: list[Changes] = []

    def attempt(changes: Changes) -> bool:
        if changes in tried or len(tried) == MOST_TRIALS:
            return False
        tried.append(changes)
        return fails(changes)

    cuts = [options for options in cuts if options]
    rest = {key: value for options in cuts[1:] for key, value in options[0].items()}
    for option in cuts[0] if cuts else ():
        if attempt({**option, **rest}):
            return tried[-1]

    kept: Changes = {}
    for options in reversed(cuts):
        kept = next(filter(attempt, ({**kept, **option} for option in options)), kept)
    return kept
