"""Tell from its name what a column holds. All that is particular to a framework is listed here."""

import re
from functools import lru_cache

#: In order of preference: the finer and the more explicit first.
STEPS = (
    "global_step", "trainer/global_step", "train/global_step", "globalstep", "step", "steps",
    "_step", "iteration", "iterations", "iter", "iters", "itr", "update", "updates", "num_updates",
    "timesteps", "total_timesteps", "time/total_timesteps", "episode", "round",
    "epoch", "epochs", "batch", "batch_idx",
)  # fmt: skip
#: Runs that follow each other, and so may end at different steps.
SUCCESSIVE_RUNS = (
    "fold", "seed", "random_seed", "random_state", "replica", "run", "run_id", "trial",
)  # fmt: skip
PROCESSES = ("local_rank", "rank", "worker")
#: A column of this name says which run, among several in one log, its row is of.
RUNS = (*SUCCESSIVE_RUNS, *PROCESSES)
#: Beside a column `value`, a column of this name says which metric that is.
METRIC_LABELS = ("tag", "metric", "name", "key")
#: A column of this name says what the numbers in its row are of.
LABELS = (
    *RUNS, "setting", "model", "method", "variant", "dataset", "task",
    "phase", "split", "stage", "mode", "subset", *METRIC_LABELS,
)  # fmt: skip
#: How programs spell a name when they print it.
SPELLINGS = {
    "up.": "step",  # Marian
    "ep.": "epoch",
    "l.r.": "lr",
    "ep": "epoch",
    "it": "step",
    "validation_loss_after_training_step": "val_loss",  # n3fit
}
#: By a clue that is quick to find: a phrase, and what it means as names and values.
PHRASES = {
    "batch:": (r"(\d+)epoch:(\w+):\d+-(\d+)batch:", r"\2; epoch \1 step \3;"),  # ESPnet
    "device=": (r", device='\w+:\d+'", ""),  # a tensor of PyTorch's
    "POS_PASS": ("POS_PASS", "1"),  # n3fit's state of positivity
    "POS_VETO": ("POS_VETO", "0"),
}
#: What n3fit and Keras print, besides names and values.
ANNOUNCEMENTS = re.compile(
    r"Starting replica fit\D*(?P<replicas>\d+(?:,? +\d+)*)"
    r"|(?P<nan>NaN found, stopping activated|(?P<keras>Invalid loss, terminating training))"
    r"|Stopped at epoch=(?P<stop>-?\d{1,15})"
)
#: Metrics that only n3fit's chi2exps.log has together.
N3FIT_METRICS = {"training_loss", "validation_chi2s/total"}
#: Figures of one process's steps, each with a name that stands beside it: Hugging Face's summary.
OF_ONE_PROCESS = {"train_loss": "train_runtime"}
#: Keras saves the address of an object in a model's configuration.
ADDRESS = r'shared_object_id\\?": \d+'
#: Weights & Biases puts the run's name before each column, and Keras names these event folders.
_RUN_NAME = re.compile(r"^.+?_-_(?=.)")
KERAS_FOLDERS = {"train": "", "validation": "val_"}

_PHASE = re.compile(
    r"(?:^|_)(train|val|eval|test|dev)(?:ing|id|idat(?:ion|ing)|uat(?:ion|ing))?(?:_|$)"
)
_TEST = re.compile(r"(^|_)test(ing|set)?\d*(_|$)")
_HELD_OUT = re.compile(
    rf"(^|_)(e?val(id\w*|uat\w*|s?set)?|dev|vl|h[oe]ld_?out)\d*(_|$)|{_TEST.pattern}"
)
_LOSS = re.compile(
    r"loss|cost|chi2|perplexity|cross_?entropy|(^|_)(nll|ppl|xent|r?mse|mae|err|error|[wc]er)(_|$)"
    r"|(^|_)l[12]$"
)
_NO_LOSS = re.compile(r"loss_(scal|weight)|(^|_)best_|(batch|reader|time|data)_cost|cost_time")
_CLOCK = re.compile(
    r"elapsed|duration|timestamp|times?(ms|secs?|seconds)?(_|$)|persec(ond)?(_|$)"
    r"|_(s|ms)$|^(ts|dt|ms|created(_at)?|v_num|gb_free)$|(batch|reader|data)_cost"
    r"|(^|_)m?s_(per_)?(batch|step|it|iter|epoch|img|sample)$"
    r"|(^|_)(wall|wallclock|clock|date|eta|remaining|seconds?|secs?|minutes|hours|throughput|speed"
    r"|latency|[fwstui]ps|mfu|t?flops|memory|mem|vram|rss|utili[sz]ation|[cg]pu\d*|pid|took)(_|$)"
)
#: In printed text these are times too, or name the process.
_PRINTED_CLOCK = re.compile(
    r"^(\w+_)?data(_\d)?$|(^|_)(port|process|job|thread|id|allocated|reserved)$"
)
_SCORE = re.compile(
    r"acc(?!um|el)|reward|return|score|bleu|rouge|precision|recall|psnr"
    r"|(^|_)(f1|auc|m?iou|m?ap|prec|dice|top_?\d)"
)
_RATE = re.compile(r"(^|_)(lr|learning_rate)(_|$)")
_COUNT = re.compile(r"(^|_)(tokens|samples|examples|images|sen|total_flos)(_seen)?$")


def canonical(name: str) -> str:
    """Letter case and spacing make no other metric."""
    return re.sub(r"\s+", "_", name.strip().casefold())


@lru_cache(1 << 16)
def words(name: str) -> str:
    """`Train/Loss` and `train_loss` have the same words."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def without_run(name: str) -> str:
    return _RUN_NAME.sub("", name)


def phase(name: str) -> str:
    """Such as `train` or `val`; empty if the name tells none."""
    found = _PHASE.findall(words(name).replace("_", "__"))
    return found[-1] if found else ""


def is_validation(name: str) -> bool:
    """Whether it is of held-out data, as `val_loss` and `testloss` are and `value_loss` is not."""
    return bool(_HELD_OUT.search(_LOSS.sub("_", words(name))))


def is_test(name: str) -> bool:
    """Whether it is of the test set, as `test_loss` is and `val_loss_latest` is not."""
    return bool(_TEST.search(_LOSS.sub("_", words(name))))


def is_loss(name: str) -> bool:
    return bool(_LOSS.search(words(name))) and not _NO_LOSS.search(words(name))


def is_clock(name: str, *, printed: bool = False) -> bool:
    """Times, speeds and memory differ between any two runs."""
    own = words(name)
    if is_loss(name) or (is_score(name) and not own.endswith("time")):
        return False
    return bool(_CLOCK.search(own) or (printed and _PRINTED_CLOCK.search(own)))


def is_score(name: str) -> bool:
    """Whether higher is better."""
    return not is_loss(name) and bool(_SCORE.search(words(name)))


def is_result(name: str) -> bool:
    return is_loss(name) or is_score(name)


def is_rate(name: str) -> bool:
    return bool(_RATE.search(words(name)))


def is_setting(name: str) -> bool:
    """Two runs must agree in these, but that they do shows nothing of their training."""
    last = name.rpartition("/")[2]
    if last in STEPS or last in RUNS or last.endswith("batch_size") or is_rate(name):
        return True
    return bool(_COUNT.search(words(last))) and not is_result(name)
