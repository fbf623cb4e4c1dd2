"""Tell from its name what a column holds."""

import re
from collections.abc import Iterable

#: In order of preference: the finer and the more explicit first.
STEPS = (
    "global_step", "trainer/global_step", "train/global_step", "globalstep", "step", "steps",
    "_step", "iteration", "iterations", "iter", "update", "updates", "num_updates",
    "epoch", "epochs", "batch",
)  # fmt: skip
#: A text column of this name says what the numbers in its row are of.
LABELS = ("phase", "split", "stage", "mode", "subset", "tag", "metric", "name", "key")

_LOSS = re.compile(r"loss|cost|chi2|perplexity|(^|_)(nll|ppl|r?mse|mae|err|error)(_|$)")
_CLOCK = re.compile(
    r"elapsed|duration|timestamp|times?(ms|secs?|seconds)?(_|$)|persec(ond)?(_|$)"
    r"|_(s|ms)$|^(ts|dt|ms|created(_at)?)$"
    r"|(^|_)(wall|wallclock|clock|date|eta|remaining|seconds?|secs?|minutes|hours|throughput|speed"
    r"|latency|[fwstu]ps|mfu|t?flops|memory|mem|vram|rss|utili[sz]ation|[cg]pu\d*|pid)(_|$)"
)
_SCORE = re.compile(r"acc|reward|return|score|bleu|precision|recall|psnr|(^|_)(f1|auc|m?iou|m?ap)")
_RATE = re.compile(r"(^|_)(lr|learning_rate)(_|$)")


def canonical(name: str) -> str:
    """Letter case and spacing make no other metric."""
    return re.sub(r"\s+", "_", name.strip().casefold())


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def is_loss(name: str) -> bool:
    words = _words(name)
    return bool(_LOSS.search(words)) and not re.search(r"loss_(scal|weight)|(^|_)best_", words)


def is_clock(name: str) -> bool:
    """Times, speeds and memory differ between any two runs."""
    words = _words(name)
    return bool(_CLOCK.search(words)) and not re.search(
        "loss|chi2|acc|(^|_)(r?mse|mae)(_|$)", words
    )


def is_score(name: str) -> bool:
    """Whether higher is better."""
    return not is_loss(name) and bool(_SCORE.search(_words(name)))


def is_rate(name: str) -> bool:
    return bool(_RATE.search(_words(name)))


def is_setting(name: str) -> bool:
    """Two runs must agree in these, but that they do shows nothing of their training."""
    last = name.rpartition("/")[2]
    return last in STEPS or last in ("seed", "batch_size") or is_rate(name)


def listed(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more or "none"
