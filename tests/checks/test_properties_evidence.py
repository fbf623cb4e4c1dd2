"""Damage never passes in silence, and another dialect is no damage."""

import json
import shutil

import numpy as np
import pytest
from in_process import n3check
from safetensors.numpy import save_file
from support import read_report

from n3check.workflows.commands import repeat

METRICS = ("loss", "val_loss", "accuracy")


def history(random):
    """The rows of a run, in one to three folds."""
    count, stride, folds = (
        random.integers(12, 40),
        random.choice([1, 10, 250]),
        random.integers(1, 4),
    )
    return [
        ({"fold": fold} if folds > 1 else {})
        | {"step": int(stride * (index + 1))}
        | {name: round(random.uniform(1, 2) / (index + 1) ** 0.3, 6) for name in METRICS}
        for fold in range(folds)
        for index in range(count)
    ]


def table(rows, delimiter=",", mark=".", end="\n"):
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[str(row.get(name, "")).replace(".", mark) for name in names] for row in rows]
    return "".join(delimiter.join(line) + end for line in [names, *cells])


def printed(form, joint, start=""):
    return lambda rows: "".join(
        start + joint.join(form.format(*item) for item in row.items()) + "\n" for row in rows
    )


def columns(rows):
    names = dict.fromkeys(name for row in rows for name in row)
    return json.dumps({name: [row.get(name) for row in rows] for name in names})


DIALECTS = {
    "CSV": table,
    "spreadsheet": lambda rows: "\ufeffMy run\r\n" + table(rows, ";", ",", "\r\n"),
    "columns reversed": lambda rows: table([dict(reversed(row.items())) for row in rows], "\t"),
    "JSON lines": lambda rows: "".join(f"{json.dumps(row)}\n" for row in rows),
    "JSON after a prefix": lambda rows: "".join(f"12:00:01 INFO {json.dumps(r)}\n" for r in rows),
    "JSON document": lambda rows: json.dumps({"name": "a", "log_history": rows}, indent=1),
    "JSON columns": columns,
    "Python": lambda rows: "".join(f"{row}\n" for row in rows),
    "colons": printed("{}: {}", " - ", "[2031-01-01 08:00:00] "),
    "equals": printed("{}={}", " "),
    "spaces": printed("{} {}", " | "),
}


def change(rows, at, name, random):
    rows[at][name] *= random.choice([1.01, 0.5, -1, np.nan])


def blank(rows, at, name, random):
    for row in rows[at : at + random.choice([1, 3, len(rows)])]:
        del row[name]


def drop_rows(rows, at, name, random):
    del rows[at : at + random.choice([1, 3, len(rows) - 1])]


def drop_the_start(rows, at, name, random):
    del rows[: max(at, 1)]


def drop_a_column(rows, at, name, random):
    for row in rows:
        del row[name]


def drop_a_fold(rows, at, name, random):
    rows[:] = [row for row in rows if row.get("fold") != rows[at].get("fold")] or rows[:1]


def swap_rows(rows, at, name, random):
    rows[1:3] = rows[2:0:-1]


def swap_values(rows, at, name, random):
    rows[at][name], rows[at - 1][name] = rows[at - 1][name], rows[at][name]


def swap_columns(rows, at, name, random):
    for row in rows:
        row["loss"], row["val_loss"] = row["val_loss"], row["loss"]


def repeat_a_row(rows, at, name, random):
    rows.insert(at, dict(rows[at]))


def repeat_a_row_changed(rows, at, name, random):
    rows.insert(at + random.integers(2), rows[at] | {name: 7.25})


def repeat_all_changed(rows, at, name, random):
    again = [row | {name: row[name] + 1} for row in rows]
    rows[:] = again + rows if random.integers(2) else rows + again


#: These leave the values that are there as they were, so that `compare` may explain them.
MAY_BE_HARMLESS = [drop_rows, drop_the_start, drop_a_column, swap_rows, repeat_a_row, blank]
HARMFUL = [change, drop_a_fold, swap_values, swap_columns, repeat_a_row_changed, repeat_all_changed]


def damaged(rows, damage, random):
    rows = [dict(row) for row in rows]
    damage(rows, int(random.integers(len(rows))), str(random.choice(METRICS)), random)
    return [{k: v.item() if isinstance(v, np.generic) else v for k, v in r.items()} for r in rows]


def compare(folder, first, second):
    for name, text in (("a", first), ("b", second)):
        (folder / name).write_bytes(text.encode())
    return n3check("compare", folder / "a", folder / "b")


def omissions(text):
    return {line for line in text.splitlines() if line.startswith("left out")}


@pytest.mark.waits
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_log_agrees_with_itself_in_every_dialect(dialect, tmp_path):
    for seed, other in enumerate(DIALECTS):
        rows = history(np.random.default_rng([seed, len(dialect)]))
        status, text = compare(tmp_path, DIALECTS[dialect](rows), DIALECTS[other](rows))
        assert (status, f"{len({row['step'] for row in rows})} steps" in text) == (0, True), text


@pytest.mark.waits
@pytest.mark.parametrize("damage", MAY_BE_HARMLESS + HARMFUL)
def test_a_damaged_log_never_agrees_in_silence(damage, tmp_path):
    for seed in range(2 * len(DIALECTS)):
        random = np.random.default_rng([seed, len(damage.__name__)])
        write, rows = list(DIALECTS.values())[seed % len(DIALECTS)], history(random)
        before = omissions(compare(tmp_path, write(rows), write(rows)).text)
        texts = [write(rows), write(damaged(rows, damage, random))][:: random.choice([1, -1])]
        status, text = compare(tmp_path, *texts)
        if status == 0:
            assert damage in MAY_BE_HARMLESS, (seed, text)
            assert omissions(text) - before, (seed, text)


def write_run(folder, rows, write):
    folder.mkdir()
    (folder / "log").write_bytes(write(rows).encode())
    weights = np.linspace(1, 2, 6)
    np.save(folder / "w.npy", weights)
    np.savez(folder / "state.npz", momentum=weights, eta=weights, labels=np.array(["a", "b"]))
    save_file({"w": weights}, folder / "model.safetensors")
    (folder / "model.pt").write_bytes(b"\x80\x04\0\0" + weights.tobytes())
    (folder / "order.txt").write_text("3\n1\n2\n")
    (folder / "words.csv").write_text("step,guess\n1,cat\n2,dog\n3,cat\n")


def edit(name, old, new):
    def damage(folder):
        content = (folder / name).read_bytes()
        assert old in content
        (folder / name).write_bytes(content.replace(old, new, 1))

    return damage


def state(**changes):
    def damage(folder):
        arrays = dict(np.load(folder / "state.npz")) | changes
        np.savez(folder / "state.npz", **{k: v for k, v in arrays.items() if v is not None})

    return damage


ONE, OTHER = np.float64(1).tobytes(), np.float64(1 + 1e-15).tobytes()
FILES = ("log", "w.npy", "state.npz", "model.safetensors", "model.pt", "order.txt", "words.csv")
FILE_DAMAGE = {
    **{f"change {n}": edit(n, ONE, OTHER) for n in ("w.npy", "model.safetensors", "model.pt")},
    **{f"drop {n}": lambda folder, n=n: (folder / n).unlink() for n in FILES},
    **{f"blank {n}": lambda folder, n=n: (folder / n).write_bytes(b"") for n in FILES},
    **{f"repeat {n}": lambda folder, n=n: shutil.copy(folder / n, folder / "copy") for n in FILES},
    "cut the weights": edit("model.safetensors", ONE, b""),
    "reorder numbers": edit("order.txt", b"3\n1", b"1\n3"),
    "reorder words": edit("words.csv", b"1,cat\n2,dog", b"1,dog\n2,cat"),
    "change an array named like a time": state(eta=np.zeros(6)),
    "reorder an array": state(momentum=np.linspace(2, 1, 6)),
    "drop an array": state(momentum=None),
    "change an array of text": state(labels=np.array(["b", "a"])),
}


@pytest.fixture
def repeated(tmp_path, monkeypatch):
    """Repeat a command that writes the folder `first`, and then the folder `second`."""
    monkeypatch.setattr(repeat, "APART_SECONDS", 0)

    def repeated(rows, later_rows, write, damage=None):
        for name, own in (("first", rows), ("second", later_rows)):
            shutil.rmtree(tmp_path / name, ignore_errors=True)
            write_run(tmp_path / name, own, write)
        if damage:
            damage(tmp_path / "second")
        script = 'cd "$0"; for run in first second; do mv $run/* "$1" && rmdir $run && break; done'
        return n3check("repeat", "--", "sh", "-c", script, tmp_path, "{out}")

    return repeated


@pytest.mark.waits
@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_undamaged_output_repeats(repeated, dialect):
    rows = history(np.random.default_rng(len(dialect)))
    status, text = repeated(rows, rows, DIALECTS[dialect])
    assert status == 0, text


@pytest.mark.waits
@pytest.mark.parametrize("damage", MAY_BE_HARMLESS + HARMFUL)
def test_no_damage_to_a_log_repeats(repeated, damage):
    for seed, write in enumerate(DIALECTS.values()):
        rows = history(random := np.random.default_rng([seed, len(damage.__name__)]))
        status, text = repeated(rows, damaged(rows, damage, random), write)
        assert status in (1, 125), (seed, text)


@pytest.mark.waits
@pytest.mark.parametrize("damage", FILE_DAMAGE)
def test_no_damage_to_a_file_repeats(repeated, damage):
    rows = history(np.random.default_rng(0))
    status, text = repeated(rows, rows, table, FILE_DAMAGE[damage])
    assert status in (1, 125), text


def test_the_report_holds_the_account(tmp_path):
    rows = [{"step": step, "loss": 1 / (step + 1), "time": step} for step in range(30)]
    compare(tmp_path, table(rows), table(rows[4:20] + rows[21:]))
    assert n3check("compare", tmp_path / "a", tmp_path / "b", "--out", tmp_path).status == 125
    account = {
        (e["fate"], e["what"].removeprefix(f"{tmp_path}/"))
        for e in read_report(tmp_path)["account"]
    }
    assert account >= {
        ("compared", "25 records in steps 4–29 of loss"),
        ("left out", "a: 4 records in steps 0–3 of loss"),
        ("left out", "ignored: time"),
        ("unexplained", "a: step 20 of loss"),
    }
    assert "a: step 20 of loss" in (tmp_path / "report.html").read_text()
