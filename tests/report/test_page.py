"""`report.html`: what it holds, in which order, and that it needs nothing else."""

import base64
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from in_process import n3check
from support import DATA, read_report

from n3check.core.plot_data import Curve, PlotData
from n3check.core.result import CheckResult, Divergence, Report
from n3check.probe.trace import Outcome
from n3check.report import figures
from n3check.report.drawing import thinned
from n3check.report.store import stored

LOGS = DATA / "logs" / "keras"
HOSTILE = "<script>alert('$\\x{$')\"&\x1b\u202e"
AS_TEXT = "<script>alert('$\\x{$')\"&\\x1b\\u202e"
PASS = CheckResult("losses", "pass", "fine")


class Page(HTMLParser):
    """Reading a page also checks that it loads nothing, and that no picture failed."""

    def __init__(self, folder):
        super().__init__()
        self.text, self.pictures = "", []
        self.feed((folder / "report.html").read_text(encoding="utf-8"))
        assert "could not be drawn" not in self.text, self.text

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        assert tag not in ("script", "link", "iframe", "object", "a")
        assert not any(name.startswith("on") for name in given)
        if tag == "img":
            encoded = given["src"].removeprefix("data:image/png;base64,")
            assert base64.b64decode(encoded, validate=True).startswith(b"\x89PNG")
            self.pictures.append(given["alt"])

    def handle_data(self, data):
        self.text += data


@pytest.fixture(autouse=True)
def out(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path / "out"


def failed_fit(replicas, epochs, audited):
    """Made-up and noisy, which is what a PNG compresses worst."""
    random, shown, numbers = np.random.default_rng(0), PlotData(), range(4, 4 + replicas)
    steps, x = np.arange(epochs), np.geomspace(1e-9, 1, 50)
    for side in ("subject", "reference"):
        noise = random.lognormal(0, 0.2, (replicas, epochs)) * (300 + 1e6 / (1 + steps))
        noise[1, epochs // 2 :] = np.nan
        shown.losses[side] = {n: Curve(steps, own) for n, own in zip(numbers, noise, strict=True)}
        stops = dict(zip(numbers, random.integers(1, epochs, replicas).tolist(), strict=True))
        shown.outcomes[side] = {n: Outcome("patience", s, s // 2) for n, s in stops.items()}
        shown.outcomes[side][5] = Outcome("nan", 0, None)
        shown.functions[side] = [
            {"x": x} | {name: random.normal(size=50) for name in "abcdefgh"} for _ in numbers
        ]
    shown.outcomes["rule"] = shown.outcomes["subject"]
    for n in numbers:
        chosen = random.choice(epochs, audited, replace=False).tolist()
        shown.margins[n] = {epoch: 10 ** random.uniform(-4, 0) for epoch in chosen}
        shown.stepped[n] = {epoch: shown.losses["subject"][n].values[epoch] for epoch in chosen}
    shown.margins[4][3], shown.margins[5][2] = np.inf, 2.0
    found = Divergence(4, 3, "update", 1.0, 2.0, "", cause="shared-clip-norm", meaning="One norm.")
    counts = {"steps": replicas * epochs, "chosen": replicas * audited, "unchecked": 1}
    horizons = {"horizons": {n: n for n in numbers}}
    checks = (
        CheckResult.failed("losses", found, **counts),
        CheckResult("trajectory", "pass", "agree", details=horizons),
    )
    Path("small.yml").write_text("epochs: 4")
    about = {
        "subject": {"backend": "jax", "device": "gpu", "device_name": "A100"},
        "reproducer": {"command": "n3check run small.yml", "runcard": "small.yml"},
    }
    return Report(checks, about, shown)


def test_a_production_fit_is_whole_in_order_and_under_5_mb(out):
    stored(failed_fit(100, 17_000, 120), out)
    page = Page(out)
    assert (out / "report.html").stat().st_size < 5e6
    pictures = ["Validation loss", "Difference over tolerance", "Stopping epochs", "PDFs"]
    assert page.pictures == pictures
    parts = ["disagree", "Cause: shared-clip-norm", "replica 4, epoch 3", "Checks", *pictures]
    parts += ["Coverage", "12,000 (0.7%)", "epoch 4 to 103", "Environment", "Reproducer"]
    places = [page.text.index(part) for part in [*parts, "n3check run small.yml", "epochs: 4"]]
    assert places == sorted(places)


def test_a_small_fit_whose_reference_never_ran(out):
    report = failed_fit(3, 8, 8)
    shown = report._plot_data
    shown.functions.clear()
    del shown.losses["reference"], shown.outcomes["reference"]
    stored(report, out)
    assert Page(out).pictures == ["Validation loss", "Difference over tolerance", "Stopping epochs"]


def test_a_cell_of_the_map_shows_its_worst_step():
    cells = figures.margin_cells(
        {7: {0: 0.5, 1: 0.01, 2999: np.nan}, 9: {10: 0.0}}, [7, 8, 9], 3000
    )
    assert (cells[0, 0], cells[0, -1], cells[2, 1]) == (0.5, 1, 1e-4)
    assert np.isfinite(cells).sum() == 3


@pytest.mark.parametrize("logarithmic", [False, True])
def test_thinning_loses_no_spike(logarithmic):
    values = np.ones(100_000)
    values[[70_001, 70_002, 99_999]] = 9, np.nan, -3
    curve = thinned(Curve(np.arange(len(values)), values), 100, logarithmic=logarithmic)
    assert len(curve.steps) <= 200
    assert np.all(np.diff(curve.steps) >= 0)
    assert (curve.values.max(), curve.values.min()) == (9, -3)


@pytest.mark.waits
@pytest.mark.parametrize(
    ("words", "expected", "pictures"),
    [
        (("inspect", LOGS / "diverged.csv"), "a spike at epoch 25", ["Curves"]),
        (("compare", LOGS / "lost-optimizer.csv", LOGS / "straight.csv"), "a jump", ["Curves"]),
        (
            ("compare", DATA / "parallel-1.h5", DATA / "sequential-1.h5"),
            "Horizon",
            ["Validation loss"],
        ),
        (
            ("repeat", "sh", "-c", r"printf 'step,loss\n0,1\n1,%s\n' $$ > log.csv"),
            "the command does not repeat",
            ["Curves"],
        ),
        (("resume", "false"), "untested", []),
    ],
    ids=["log", "logs", "traces", "repeat", "resume"],
)
def test_commands_write_the_page(out, monkeypatch, words, expected, pictures):
    monkeypatch.setattr("n3check.workflows.commands.repeat.APART_SECONDS", 0)
    n3check(words[0], "--out", out, *words[1:])
    page = Page(out)
    assert expected in page.text
    assert page.pictures[:1] == pictures


def test_the_page_of_a_spread_has_its_table_and_plot(out):
    for name, logs in (("a", ("straight", "lost-optimizer")), ("b", ("again", "diverged"))):
        Path(name).mkdir()
        for log in logs:
            shutil.copy(LOGS / f"{log}.csv", name)
    n3check("spread", "a", "b", "--out", out)
    page = Page(out)
    assert page.pictures == ["Seeds"]
    assert f"{read_report(out)['settings'][0]['mean']['estimate']:.5g}" in page.text
    assert "b1 of 2" in page.text  # one seed has no interval


def test_users_text_stays_text(out):
    found = Divergence(None, 1, HOSTILE, HOSTILE, 1.0, "Look.")
    about = {
        "command": f"command {HOSTILE}",
        "conclusion": f"conclusion {HOSTILE}",
        "notes": [f"note {HOSTILE}"],
        "subject": {"log": f"log {HOSTILE}", f"key {HOSTILE}": 1},
        "trials": [{"status": "bad", "title": f"title {HOSTILE}", "summary": ""}],
    }
    curves = {HOSTILE: Curve(np.arange(3), np.array([1e308, np.inf, -1.0]))}
    report = Report(
        (CheckResult.failed("values", found),), about, PlotData("step", {"subject": curves})
    )
    with matplotlib.rc_context({"text.usetex": True}):
        stored(report, out)
    page = Page(out)
    assert page.pictures == ["Curves"]
    for place in ("command", "conclusion", "note", "log", "key", "title", "epoch 1:"):
        assert f"{place} {AS_TEXT}" in page.text
    assert not {"\x1b", "\u202e"} & set(page.text)


def test_endless_text_is_cut(out):
    report = Report((replace(PASS, summary="x" * 10**7),), {"notes": ["note"] * 10**5})
    stored(report, out)
    assert (out / "report.html").stat().st_size < 10**5
    assert "and 99900 more notes" in Page(out).text


def test_the_verdict_needs_no_picture(out):
    report = stored(Report((PASS,), {}, PlotData(picture=Path("missing.png"))), out)
    text = (out / "report.html").read_text()
    assert (report.exit_status, "<h1>agree" in text, "could not be drawn" in text) == (
        0,
        True,
        True,
    )


def test_a_page_that_cannot_be_written_is_not_green(out):
    (out / "report.html").mkdir(parents=True)
    assert stored(Report((PASS,)), out).exit_status == 125
    assert "report.html: is a folder" in read_report(out)["unwritten"]


def test_no_earlier_page_stands_beside_a_new_verdict(out, monkeypatch):
    stored(Report((PASS,)), out)
    monkeypatch.setattr("n3check.report.page._template", lambda: 1 / 0)
    report = stored(Report((replace(PASS, status="fail"),)), out)
    assert (report.exit_status, read_report(out)["verdict"]) == (1, "disagree")
    assert not (out / "report.html").exists()
