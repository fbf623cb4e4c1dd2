"""Logs in the layouts of real programs, and situations that once got a wrong verdict."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from in_process import n3check
from support import DATA, read_report

FORMATS = DATA / "logs" / "formats"
ROWS = json.loads((FORMATS / "expected.json").read_text(encoding="utf-8"))


@pytest.mark.waits
@pytest.mark.parametrize("row", ROWS, ids=[" ".join(row["args"]) for row in ROWS])
def test_each_layout_gives_its_result(row, tmp_path, monkeypatch):
    monkeypatch.chdir(FORMATS)
    command, *rest = (sys.executable if word == "python" else word for word in row["args"])
    status, text = n3check(command, "--out", tmp_path, *rest)
    assert status == row["exit"], text
    if row["step"] is not None:
        found = [check["divergence"] for check in read_report(tmp_path)["checks"].values()]
        assert next(filter(None, found))["epoch"] == row["step"], text


@pytest.mark.parametrize(
    ("logs", "shape", "words"),
    [
        ("plain.csv doubled.csv", "factor", "the second is twice the first throughout"),
        ("plain.csv shifted.csv", "shift", "equal but for a shift of one record"),
        ("plain.csv one-record.csv", "one record", "all 8 later ones agree"),
        ("rate.csv rate-lost.csv", "rate", "learning_rate parts at the same epoch"),
        ("../keras/straight.csv ../keras/lost-optimizer.csv", None, "not rounding\n"),
    ],
)
def test_the_shape_of_a_difference_is_named(logs, shape, words, tmp_path, monkeypatch):
    monkeypatch.chdir(FORMATS)
    assert words in n3check("compare", *logs.split(), "--out", tmp_path).text
    assert read_report(tmp_path)["checks"]["values"]["details"]["shape"] == shape


@pytest.mark.waits
@pytest.mark.parametrize("case", sorted((DATA / "cases").glob("*.sh")), ids=lambda path: path.stem)
def test_each_case_gets_the_right_answer(case, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PWD": str(tmp_path)}
    ended = subprocess.run(
        ["sh", case], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
