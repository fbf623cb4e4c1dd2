"""What `compare` and `inspect` may conclude from rows, folds, ends and lines that are amiss."""

import json

import pytest
from in_process import n3check
from support import read_report

LOSS = [round(2 / (step + 1) ** 0.5, 4) for step in range(40)]


def table(rows, header="step,loss"):
    return "".join(",".join(map(str, row)) + "\n" for row in [[header], *rows])


def lines(form, losses=LOSS):
    return "".join(form.format(*row) + "\n" for row in enumerate(losses))


ROWS = list(enumerate(LOSS))
WHOLE, PRINTED = table(ROWS), lines("step {} loss {}")
JSON = lines('{{"step": {}, "loss": {}}}')
OTHER_FOLD = [(step, loss + 1) for step, loss in ROWS]
KERAS = lines("Epoch {}/50\n40/40 [========] - 1s 2ms/step - loss: {}")
ONE_BAR = lines("\r9%|# | {}/40 [00:01<00:09, 3it/s, loss={}]").replace("\n", "") + "\n"


@pytest.fixture
def run(tmp_path):
    def run(command, *texts, options=()):
        for index, text in enumerate(texts):
            (tmp_path / str(index)).write_bytes(text.encode())
        paths = [tmp_path / str(index) for index in range(len(texts))]
        return n3check(command, *paths, *options)

    return run


PAIRS = {
    "two steps of forty": (WHOLE, table(ROWS[::39]), 125, "share only 2 of 40"),
    "only the last steps": (WHOLE, table(ROWS[-3:]), 125, "share only 3 of 40"),
    "every second cell blank": (
        WHOLE,
        table((step, "" if step % 2 else loss) for step, loss in ROWS),
        125,
        "empty cell",
    ),
    "a NaN between the other's records": (
        table([*ROWS[:5], (5, "nan"), *ROWS[6:]]),
        table(ROWS[::2]),
        125,
        "NaN or infinite",
    ),
    "an end off the interval": (table(ROWS[:31:10]), table([*ROWS[:31:10], ROWS[33]]), 125, "33"),
    "a last line that only looks cut": (WHOLE, table(ROWS[:-1]) + "39,9.5", 125, "looks cut off"),
    "a cut that loses more": (WHOLE, table(ROWS[:30]) + "30,0.3", 125, "--until 29"),
    "the same folds": (table(ROWS + OTHER_FOLD), table(ROWS + OTHER_FOLD), 0, "80 steps"),
    "another first fold": (table(ROWS + ROWS), table(OTHER_FOLD + ROWS), 1, "from step 0"),
    "a fold less": (table(ROWS + OTHER_FOLD), WHOLE, 125, "as for a fold"),
    "ranks without a column": (
        table(row for pair in zip(ROWS, OTHER_FOLD, strict=True) for row in pair),
        table(row for pair in zip(OTHER_FOLD, ROWS, strict=True) for row in pair),
        125,
        "",
    ),
    "another spelling": (table(ROWS, "step,train/loss"), table(ROWS, "step,train_loss"), 0, ""),
    "a final figure": (PRINTED + "BLEU1: 12\n", PRINTED + "BLEU1: 97\n", 1, "bleu1"),
    "a final count": (PRINTED + "Found 95 of them\n", PRINTED + "Found 11 of them\n", 125, "found"),
    "a crash at the end": (PRINTED + "test loss: 0.3\n", PRINTED + "Killed\n", 125, "only one run"),
    "other settings": ("workers: 4\n" + PRINTED, "workers: 8\n" + PRINTED, 0, "setting workers"),
    "another job": ('{"job": 4}\n' + JSON, '{"job": 8}\n' + JSON, 0, "setting job"),
    "an unknown time": (
        lines("step {0} loss {1} fwd 0.1{0}"),
        lines("step {0} loss {1} fwd 0.3{0}"),
        125,
        "--ignore",
    ),
    "a value in a bar": (ONE_BAR, ONE_BAR.replace(str(LOSS[5]), "8.5"), 1, "one record"),
    "a bar that was broken off": (KERAS, KERAS + "Epoch 40/50\n9/40 [==>.] - loss: 9.5\n", 125, ""),
    "a constant offset": (WHOLE, table(OTHER_FOLD), 1, "1 below the second throughout"),
}


@pytest.mark.waits
@pytest.mark.parametrize("case", PAIRS)
def test_compare(run, case):
    *texts, status, words = PAIRS[case]
    ended = run("compare", *texts)
    assert (ended.status, words in ended.text) == (status, True), ended.text
    assert run("compare", *texts[::-1]).status == status


LOGS = {
    "a loss that is no number": (lines("step {} loss {}", LOSS[:20] + ["None"] * 9), 125),
    "Keras's stop on NaN": (
        KERAS + "Epoch 40/50\nBatch 3: Invalid loss, terminating training\n",
        1,
    ),
    "an explosion in the last bar": (KERAS + "Epoch 40/50\n9/40 [==>.] - loss: 9000.0\n", 125),
    "a NaN in one long bar": (ONE_BAR.replace(str(LOSS[5]), "nan"), 1),
    "a rank that ends early": (
        table([(r, s, v) for s, v in ROWS for r in (0, 1) if s < 10 or not r], "rank,step,loss"),
        125,
    ),
    "a loss that is blank throughout": (table([(*r, "") for r in ROWS], "step,loss,val_loss"), 125),
    "a last row for the test": (
        table([*((*row, "") for row in ROWS), (40, "", 0.7)], "step,loss,test_loss"),
        0,
    ),
    "a summary of each tenth step": (
        "".join(
            f"step {s} loss {v}\n" + f"So far, step {s}: loss {v + 0.1}\n" * (s % 10 == 9)
            for s, v in ROWS
        ),
        0,
    ),
    "folds without a column": (table(ROWS + OTHER_FOLD), 125),
    "a spike in the first of them": (table([*ROWS[:20], (20, 90), *ROWS[21:], *OTHER_FOLD]), 1),
    "a steady climb": (table([*ROWS, *((40 + s, 0.32 + s / 10) for s in range(40))]), 1),
}


@pytest.mark.parametrize("case", LOGS)
def test_inspect(run, case):
    text, status = LOGS[case]
    ended = run("inspect", text)
    assert ended.status == status, ended.text


@pytest.mark.parametrize("value", ["nan", "1.5e-07"])
def test_a_line_that_a_pattern_half_matches_is_not_passed_over(run, value):
    options = ("--pattern", r"step (?P<step>\d+) loss (?P<loss>[\d.]+)")
    assert run("compare", PRINTED, PRINTED, options=options).status == 0
    text = lines("step {} loss {}", [*LOSS, value])
    status, words = run("compare", text, text, options=options)
    assert (status, "line 41" in words) == (125, True)


def test_a_step_that_restarts_is_reported_as_it_is_written(run, tmp_path):
    rows = [(step // 10 + 1, step % 10, loss) for step, loss in ROWS]
    changed = [*rows[10:23], (3, 3, 7.5), *rows[24:]]
    texts = (table(own, "epoch,iter,loss") for own in (rows, changed))
    assert (
        "is step 3 of epoch 3" in run("compare", *texts, options=("--out", tmp_path / "out")).text
    )
    assert read_report(tmp_path / "out")["checks"]["values"]["divergence"]["epoch"] == 3


def test_the_other_files_of_a_folder_count(tmp_path):
    for name, score in {"a": 0.9, "b": 0.9, "c": 0.4, "d": float("nan")}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "log.csv").write_text(WHOLE)
        (tmp_path / name / "results.json").write_text(json.dumps({"test_acc": score}))
    assert [n3check("compare", tmp_path / "a", tmp_path / n).status for n in "bc"] == [0, 125]
    assert [n3check("inspect", tmp_path / name).status for name in "ad"] == [0, 125]
