"""What a fit folder holds, from PDFs whose figures are known, and how it comes to its place."""

import errno
import json
import os
from pathlib import Path

import numpy as np
import pytest
import yaml

from n3check.core.errors import BadInput, CouldNotRun
from n3check.formats.bundle import FLAVOURS
from n3check.formats.folders.destination import require_new_folder, write_new_folder
from n3check.formats.folders.exportgrid import (
    LABELS,
    FittingScale,
    export_nodes,
    export_of,
    exportgrid_text,
    needed_x,
)
from n3check.formats.folders.folder import read_folder
from n3check.formats.folders.writer import FinishedFit, write_folder
from n3check.formats.runcard.reader import SHIPPED, read_content
from n3check.formats.runcard.schema import Fitting, Flavour, Runcard
from n3check.probe.trace import Layout, Losses, Outcome, ReplicaTrace, Start, Trace
from n3check.probe.training import StoppingRule

X = needed_x()
SCALE = FittingScale(1.65, 4)
QUICK = read_content(SHIPPED / "quick.yml")
GOOD = Outcome("good", 249, 120)


def pdf(**flavours):
    return np.array([flavours.get(name, 0) + 0 * X for name in FLAVOURS])


def test_the_nodes_are_even_in_their_variable():
    x = export_nodes()
    assert (len(x), x[0], x[-1]) == (196, 1e-9, 1.0)
    steps = np.diff(np.log(x) + 30 * x)
    np.testing.assert_allclose(steps, steps[0], rtol=1e-12)


@pytest.mark.parametrize("quarks", [3, 4, 6])
def test_the_partons_are_those_that_made_the_evolution_basis(quarks):
    parton = {label: 1.0 + index**2 for index, label in enumerate(LABELS)}
    flavours = {"g": parton["GLUON"], "photon": parton["PHT"]}
    for total, family, sign in (("sng", "t", 1), ("v", "v", -1)):
        u, d, s, c, b, t = (parton[q] + sign * parton[f"{q}BAR"] for q in "UDSCBT")
        flavours |= {
            total: u + d + s + c + b + t,
            f"{family}3": u - d,
            f"{family}8": u + d - 2 * s,
            f"{family}15": u + d + s - 3 * c,
            f"{family}24": u + d + s + c - 4 * b,
            f"{family}35": u + d + s + c + b - 5 * t,
        }
    absent = [name for q in "UDSCBT"[quarks:] for name in (q, f"{q}BAR")]
    expected = [0 if label in absent else parton[label] for label in LABELS]
    np.testing.assert_allclose(export_of(X, pdf(**flavours), quarks).grid[7], expected, rtol=1e-12)


def test_arc_lengths_of_straight_lines():
    span = (1 - 1e-6) * 197 / 199  # each range loses its first and its last interval
    lengths = export_of(X, pdf(sng=1, g=2, v=3, v3=4, v8=5, t3=9), 4).arc_lengths
    np.testing.assert_allclose(lengths, span * np.sqrt([2, 5, 10, 17, 26]), rtol=1e-12)


def test_integrability_adds_magnitudes_at_three_small_x():
    numbers = export_of(X, pdf(v=X, t3=-2 * X, v3=3 * X, t8=4 * X, v8=5 * X), 4).integrability
    np.testing.assert_allclose(numbers, 1.11e-7 * np.arange(1, 6), rtol=1e-12)


def test_a_grid_keeps_every_bit_in_any_yaml():
    grid = np.array([[1e-9, 1e22, -0.1 - 0.2, np.nan, np.inf, -np.inf, 5e-324]])
    read = yaml.safe_load(exportgrid_text(7, SCALE, grid))
    assert list(read) == ["replica", "q20", "xgrid", "labels", "pdfgrid"]
    assert (read["replica"], read["q20"], read["xgrid"]) == (7, 1.65**2, list(export_nodes()))
    assert read["q20"] != 2.7225
    np.testing.assert_array_equal(np.array(read["pdfgrid"]), grid, strict=True)


def written(path, outcome=GOOD, xf=None, chi2=1.5, mode="parallel", runcard=QUICK, fault=None):
    """Write replicas 3 and 5, which are alike, and return the JSON of the first."""
    epochs = np.arange(outcome.stop_epoch + 1.0)
    history = Losses(epochs, epochs + 0.5, epochs + 0.25, epochs[:, None], epochs >= 0)
    results = {"experimental chi2": chi2, "training chi2": 2.5, "validation chi2": 3.5}
    weights = np.array([1.1, 3.0])
    replica = ReplicaTrace(Start({}, weights), history, epochs, outcome, weights, results)
    layout = Layout({"alpha/g": (1,), "beta/g": (1,)}, {}, (), (), ())
    environment = {"backend": "jax", "versions": {"n3check": "9.9", "keras": "3.1"}}
    replicas = {3: replica, 5: replica}
    trace = Trace(mode, "float64", StoppingRule(300, 9), {}, environment, layout, replicas, 2.0)
    basis = [Flavour(fl="g", smallx=[1, 2], largex=[2, 4], trainable=False)]
    card = Runcard.model_construct(fitting=Fitting.model_construct(basis=basis))
    pdfs = dict.fromkeys(replicas, pdf(g=X) if xf is None else xf)
    write_folder(FinishedFit(runcard, card, SCALE, trace, X, pdfs, fault), path)
    return json.loads((path / "nnfit" / "replica_3" / f"{path.name}.json").read_text())


def test_a_folder_reads_back(tmp_path):
    summary = written(tmp_path / "fit")
    assert [summary[key] for key in ("stop_epoch", "best_epoch")] == [250, 120]
    assert [summary[key] for key in ("chi2", "erf_tr", "erf_vl")] == [1.5, 2.5, 3.5]
    folder = read_folder(tmp_path / "fit")
    assert (list(folder.finished), folder.stacked, folder.vetoed) == ([3, 5], True, [])
    replica = folder.finished[5]
    assert replica.exponents == {"smallx exponent of g": 1.1, "largex exponent of g": 3.0}
    assert replica.versions == {"n3check": "9.9", "keras": "3.1 backend='jax'"}
    assert list(replica.grid.values[:, LABELS.index("GLUON")]) == list(replica.grid.x)
    log = json.loads((folder.started[5] / "chi2exps.log").read_text())
    assert list(log) == ["100", "200"]
    assert log["200"] == {
        "training_loss": 199,
        "validation_loss": [199.5],
        "validation_chi2s": {"total": 199.25},
    }


def test_a_folder_says_who_made_it_and_with_which_fault(tmp_path):
    written(tmp_path / "fit", fault="tf32")
    files = [path for path in tmp_path.rglob("*.*") if path.name != "chi2exps.log"]
    assert len(files) == 5
    for path in files:
        assert "n3check 9.9, not n3fit: a parallel fit, with the fault tf32" in path.read_text()


def test_the_runcard_gives_the_mode_that_ran(tmp_path):
    asked = QUICK | {"parallel_models": True, "theory": {"parallel_models": True}}
    asked["closuretest"] = {"parallel_models": True}
    written(tmp_path / "fit", mode="sequential", runcard=asked)
    assert not read_folder(tmp_path / "fit").asks_for_parallel
    kept = read_content(tmp_path / "fit" / "filter.yml")
    assert kept == QUICK | {"parallel_models": False, "theory": {}, "closuretest": {}}


@pytest.mark.parametrize(
    ("given", "status", "best"),
    [
        ({"outcome": Outcome("vetoed", 29, 29)}, "vetoed", 29),
        ({"outcome": Outcome("nan", 29, 11)}, "nan", 11),  # its best weights are finite
        ({"outcome": Outcome("nan", 0, None), "xf": pdf(g=np.nan), "chi2": np.nan}, "nan", 0),
        ({"chi2": np.nan}, "nan", 120),
        ({"xf": pdf(t3=np.where(X < 1e-8, np.inf, 1))}, "nan", 120),
        ({"xf": pdf(g=np.where(X == 1, np.inf, 1))}, "good", 120),
    ],
)
def test_only_a_good_and_finite_replica_passes(tmp_path, given, status, best):
    summary = written(tmp_path / "fit", **given)
    assert (summary["status"], summary["best_epoch"]) == (status, best)
    assert summary["pos_state"] == ("POS_PASS" if status == "good" else "POS_VETO")
    assert list(read_folder(tmp_path / "fit").finished) == [3, 5]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("full", "is not empty"),
        ("file", "is a file"),
        ("file/fit", "is not a folder"),
        ("link", "is a link"),
        ("dangling", "is a link"),
        ("my.fit", "only letters"),
        (".", "only letters"),
        ("x" * 250, "longer than 244 bytes"),
        ("traces", "must lie apart"),
        ("link/../traces/trace/fit", "must lie apart"),
    ],
)
def test_a_bad_destination_is_refused(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    for folder in ("full", "empty"):
        Path(folder).mkdir()
    for file in ("full/.notes", "file"):
        Path(file).touch()
    Path("link").symlink_to("empty")
    Path("dangling").symlink_to("nowhere")
    with pytest.raises(BadInput, match=message):
        require_new_folder(Path(name), [tmp_path / "traces" / "trace"])


def test_the_current_folder_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match="is the current folder"):
        require_new_folder(tmp_path)


@pytest.mark.parametrize("name", ["empty", "new", "below/new"])
def test_a_new_or_empty_folder_is_filled(tmp_path, name):
    (tmp_path / "empty").mkdir()
    usual = (tmp_path / "empty").stat().st_mode
    require_new_folder(tmp_path / name)
    write_new_folder(tmp_path / name, [("a/b", "text")])
    assert (tmp_path / name / "a" / "b").read_text() == "text"
    assert (tmp_path / name).stat().st_mode == usual
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), CouldNotRun),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_write_that_breaks_off_leaves_nothing(tmp_path, error, raised):
    def files():
        yield "first", "text"
        assert not (tmp_path / "fit").exists()
        raise error

    with pytest.raises(raised):
        write_new_folder(tmp_path / "fit", files())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("theirs", ["fit", "fit/filter.yml"])
def test_what_appears_during_the_fit_is_kept_and_so_is_the_fit(tmp_path, theirs):
    (tmp_path / theirs).parent.mkdir(exist_ok=True)
    (tmp_path / theirs).write_text("theirs")
    with pytest.raises(CouldNotRun, match="the whole fit is kept in") as caught:
        write_new_folder(tmp_path / "fit", [("filter.yml", "ours")])
    assert (tmp_path / theirs).read_text() == "theirs"
    assert Path(str(caught.value).rpartition("kept in ")[2], "filter.yml").read_text() == "ours"
