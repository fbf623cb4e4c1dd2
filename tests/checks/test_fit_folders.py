"""Comparing n3fit's output folders: real ones, and drawn ones whose truth is known."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from n3check.checks.folders.comparison import compare_folders
from n3check.core.errors import BadInput
from n3check.formats.folders.folder import is_fit_folder

RUNCARD = """\
description: drawn
dataset_inputs:
  - {dataset: A, frac: 0.75}
  - {dataset: B, frac: 0.75}
theory: {theoryid: 1}
mcseed: 3
genrep: true
parameters:
  optimizer: {optimizer_name: Nadam, learning_rate: 1e-3}
  epochs: 900
  dropout: 0.1
fitting:
  fitbasis: EVOL
  basis:
    - {fl: g, smallx: [0, 1], largex: [1, 2], trainable: false}
"""
X = np.geomspace(1e-6, 1, 12)
POINTS = 12
SUBJECT, REFERENCE = 1, 0  # seeds


def write_tables(folder, number, values, split, rotated=False):
    head, name = ("", "eigenmode {}") if rotated else ("group\tdataset\tid", "G\tA\t{}")
    kinds = {"pseudodata_table": split | ~split, "training_pseudodata": split}
    for kind, mask in (kinds | {"validation_pseudodata": ~split}).items():
        rows = [f"{name.format(k)}\t{values[k]}\n" for k in np.flatnonzero(mask)]
        (folder / f"fitting_{kind}.csv").write_text(f"{head}\treplica {number}\n" + "".join(rows))


def data_of(number):
    random = np.random.default_rng(number)
    return 30 + random.normal(size=POINTS), random.permutation(POINTS) < 9


def write_fit(path, seed, replicas=24, parallel=None, chi2=0.0, gluon=0.0, charm=0.0, basis=None):
    """Two seeds give two right fits of the same data. A subject is parallel, unless told."""
    parallel = seed != REFERENCE if parallel is None else parallel
    random = np.random.default_rng(seed)
    path.mkdir()
    (path / "filter.yml").write_text(f"{RUNCARD}parallel_models: {str(parallel).lower()}\n")
    (path / "md5fk").write_text(f"A {'0' * 32}\n")
    for number in range(1, replicas + 1):
        folder = path / "nnfit" / f"replica_{number}"
        folder.mkdir(parents=True)
        best, fit = int(random.integers(100, 500)), chi2 + random.lognormal(0, 0.1, 3)
        results = dict(zip(("chi2", "erf_tr", "erf_vl"), fit, strict=True)) | {
            "preprocessing": [{"fl": "g", "smallx": 1 / number, "largex": 1, "trainable": False}],
            "best_epoch": best,
            "stop_epoch": 900 if parallel else best + 90,
            "pos_state": "POS_PASS",
            "timing": {"walltime": 0.5 if parallel else number},
            "version": {"nnpdf": "4.1.5", "keras": "3"},
        }
        (folder / "old_name.json").write_text(json.dumps(results))
        grid = [[0.0, charm, 5 + gluon + random.standard_t(3)] for _ in X]
        rows = "".join(f"- {row}\n" for row in grid)
        (folder / "old_name.exportgrid").write_text(
            f"labels: [T, C, GLUON]\npdfgrid:\n{rows}replica: {number}\nxgrid: {X.tolist()}\n"
        )
        values, split = data_of(number)
        rotated = basis is not None
        write_tables(folder, number, basis @ values if rotated else values, split, rotated)
    return path


@pytest.fixture
def pair(tmp_path):
    return write_fit(tmp_path / "a", SUBJECT), write_fit(tmp_path / "b", REFERENCE)


@pytest.fixture
def small(tmp_path):
    return write_fit(tmp_path / "a", SUBJECT, 3), write_fit(tmp_path / "b", REFERENCE, 3)


def check(report, name):
    return next(result for result in report.checks if result.name == name)


def replica(fit, number):
    return fit / "nnfit" / f"replica_{number}"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def set_results(fit, numbers, **changes):
    for number in numbers:
        path = replica(fit, number) / "old_name.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def kill(fit, numbers, state="POS_VETO"):
    set_results(fit, numbers, chi2=0.0, erf_tr=np.nan, erf_vl=np.nan, pos_state=state)
    for number in numbers:
        edit(replica(fit, number) / "old_name.exportgrid", "[0.0,", "[.nan,")


def real(nnpdf_folder, tmp_path, name):
    unread = shutil.ignore_patterns("trace", "filter", "*.h5")
    source = nnpdf_folder / "fits" / f"small_{name}"
    return shutil.copytree(source, tmp_path / name, ignore=unread, copy_function=shutil.copyfile)


@pytest.mark.parametrize("precision", ["f32", "f64"])
def test_right_fits_of_n3fit_are_not_condemned(nnpdf_folder, tmp_path, precision):
    modes = ("sequential", "parallel")
    fits = [real(nnpdf_folder, tmp_path, f"fixed_{precision}_{mode}") for mode in modes]
    report = compare_folders(*fits)
    assert (report.verdict, report.exit_status) == ("untested", 125)
    assert "splits of 3 replicas are the same; fixed exponents" in check(report, "inputs").summary
    assert check(report, "ensemble").summary == "needs at least 20 replicas, not 3"
    assert report.about["reference"]["folder"] == str(fits[0])
    assert report.about["subject"]["finished"] == [1, 2, 3]


@pytest.mark.parametrize(
    ("other", "key"),
    [("trainable_f64", "fitting.basis[0].trainable"), ("fixed_f32", "double_precision")],
)
def test_unlike_fits_of_n3fit_are_condemned(nnpdf_folder, tmp_path, other, key):
    names = "fixed_f64_parallel", f"{other}_sequential"
    report = compare_folders(*(real(nnpdf_folder, tmp_path, name) for name in names))
    assert report.verdict == "disagree"
    assert check(report, "inputs").details["keys"][0] == key


def test_right_ensembles_agree_in_either_order_whatever_their_stop_epochs(pair):
    (replica(pair[0], 1) / "._old_name.exportgrid").write_bytes(b"\0\5")
    (replica(pair[0], 1) / "._fitting_pseudodata_table.csv").write_bytes(b"\0\5")
    (pair[0] / "postfit").mkdir()
    (pair[0] / "postfit" / "replica_1").symlink_to(replica(pair[0], 2))
    for folders in (pair, pair[::-1]):
        report = compare_folders(*folders)
        assert (report.verdict, report.about["notes"]) == ("agree", [])
        assert report.about["reference"]["folder"] == str(pair[1])
        assert check(report, "inputs").details["pseudodata"]["compared"] == list(range(1, 25))


@pytest.mark.parametrize(
    ("change", "quantity"), [({"chi2": 0.5}, "chi2 over"), ({"gluon": 9}, "GLUON at x")]
)
def test_a_shift_is_caught(tmp_path, change, quantity):
    fits = write_fit(tmp_path / "a", SUBJECT, **change), write_fit(tmp_path / "b", REFERENCE)
    assert quantity in check(compare_folders(*fits), "ensemble").divergence.quantity


@pytest.mark.parametrize(
    ("change", "quantity"), [({"best_epoch": 7}, "best epoch"), ({"pos_state": "POS_VETO"}, "good")]
)
def test_early_stops_and_vetoes_are_caught(pair, change, quantity):
    set_results(pair[0], range(1, 21), **change)
    assert check(compare_folders(*pair), "ensemble").divergence.quantity.startswith(quantity)


@pytest.mark.parametrize(("charm", "verdict"), [(1e-7, "agree"), (0.1, "disagree")])
def test_a_flavour_of_rounding_noise_raises_no_alarm(tmp_path, charm, verdict):
    subject = write_fit(tmp_path / "a", SUBJECT, charm=charm)
    assert compare_folders(subject, write_fit(tmp_path / "b", REFERENCE)).verdict == verdict


@pytest.mark.parametrize(
    ("old", "new", "status", "named"),
    [
        ("drawn", "other\nmaxcores: 4\nsave: w.h5\nn3check: {replicas: 2}", "pass", ""),
        ("1e-3}", "0.001, clipnorm: 1, momentum: 0.9}", "pass", ""),
        (", learning_rate: 1e-3", "", "pass", ""),
        ("1e-3", "'0.001'", "pass", ""),
        ("frac: 0.75", "frac: 0.5, weight: 1", "pass", ""),
        ("mcseed: 3", "datacuts: {mcseed: 3, q2min: 3.49}\nload: null", "pass", ""),
        ("EVOL", "EVOL\n  sum_rules: true", "pass", ""),
        ("mcseed: 3", "mcseed: 4\ndiagonal_basis: false", "fail", "mcseed, diagonal_basis differs"),
        ("dropout: 0.1", "dropout: 0.2", "fail", "parameters.dropout"),
        (", trainable: false", "", "fail", "fitting.basis[0].trainable"),
        ("  - {dataset: B, frac: 0.75}\n", "", "fail", "dataset_inputs differs"),
        ("drawn", "x\nclosuretest: {fakedata: true}", "fail", "closuretest"),
        ("drawn", "x\nnovelty: 2", "error", "novelty"),
    ],
)
def test_only_keys_that_affect_training_count(small, old, new, status, named):
    edit(small[0] / "filter.yml", old, new)
    result = check(compare_folders(*small), "inputs")
    assert (result.status, named in result.summary) == (status, True), result.summary


def test_frac_counts_outside_the_diagonal_basis(small):
    for fit in small:
        edit(fit / "filter.yml", "drawn", "x\ndiagonal_basis: false")
    edit(small[0] / "filter.yml", "B, frac: 0.75", "B")
    assert check(compare_folders(*small), "inputs").details["keys"] == ["dataset_inputs[1].frac"]


def test_other_tables_leave_a_doubt_and_other_versions_a_note(pair):
    set_results(pair[0], range(1, 25), version={"nnpdf": "4.2.0"}, preprocessing=[])
    report = compare_folders(*pair)
    assert (report.verdict, "4.2.0" in report.about["notes"][0]) == ("agree", True)
    edit(pair[0] / "md5fk", "00\n", "01\n")
    report = compare_folders(*pair)
    assert (report.verdict, "FK tables A" in check(report, "inputs").summary) == ("untested", True)


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("filter.yml", "drawn", "x\nnew_key: 4", "new_key"),
        ("md5fk", "00\n", "01\n", "FK"),
    ],
)
def test_a_shift_that_a_key_or_a_table_may_explain_condemns_nothing(
    tmp_path, file, old, new, named
):
    subject = write_fit(tmp_path / "a", SUBJECT, chi2=0.5)
    edit(subject / file, old, new)
    report = compare_folders(subject, write_fit(tmp_path / "b", REFERENCE))
    assert (report.verdict, named in check(report, "ensemble").summary) == ("untested", True)


def test_other_pseudodata_splits_and_exponents_are_caught(small):
    def headline(values, split):
        write_tables(replica(small[0], 2), 2, values, split)
        return check(compare_folders(*small), "inputs").summary

    values, split = data_of(2)
    assert headline(data_of(1)[0], split) == "replica 2: pseudodata at A 0 differs"
    assert headline(values, data_of(1)[1]) == "replica 2: training/validation split differs"
    assert headline(values * (1 + 1e-9), split).startswith("the runcards ask for the same fit")
    edit(replica(small[0], 2) / "old_name.json", '"smallx": 0.5', '"smallx": 0.51')
    assert headline(values, split) == "replica 2: smallx exponent of g differs"


def test_another_eigenbasis_passes_but_other_data_in_it_do_not(tmp_path):
    basis = np.diag(np.resize([1.0, -1.0], POINTS))
    basis[:2, :2] = [[0.6, 0.8], [-0.8, 0.6]]
    subject = write_fit(tmp_path / "a", SUBJECT, 4, basis=basis)
    reference = write_fit(tmp_path / "b", REFERENCE, 4, basis=np.eye(POINTS))
    assert "choice of eigenvectors" in check(compare_folders(subject, reference), "inputs").summary
    for values in (basis @ data_of(1)[0], (basis @ data_of(3)[0])[::-1]):
        write_tables(replica(subject, 3), 3, values, data_of(3)[1], rotated=True)
        assert check(compare_folders(subject, reference), "inputs").divergence.replica == 3


def test_pseudodata_that_are_absent_or_cut_off_are_named_and_condemn_nothing(pair):
    for path in replica(pair[0], 1).glob("*.csv"):
        path.unlink()
    for number, keep in ((2, lambda text: text[:-5]), (3, lambda text: text.rsplit("G", 1)[0])):
        path = replica(pair[1], number) / "fitting_training_pseudodata.csv"
        path.write_text(keep(path.read_text()))
    result = check(compare_folders(*pair), "inputs")
    assert result.status == "pass"
    assert "replica 1 are not saved" in result.summary
    assert "replica 2-3 are cut off" in result.summary


def test_a_table_that_was_edited_condemns_nothing(small):
    with (replica(small[0], 2) / "fitting_training_pseudodata.csv").open("a") as table:
        table.write("\tTotal\t\t270\n")
    result = check(compare_folders(*small), "inputs")
    assert (result.status, result.details["pseudodata"]["damaged"]) == ("error", [2])


def test_lost_replicas_are_listed_and_too_many_leave_no_verdict(tmp_path):
    subject = write_fit(tmp_path / "a", SUBJECT, 30)
    reference = write_fit(tmp_path / "b", REFERENCE, 30)
    shutil.rmtree(replica(subject, 30))
    grid = replica(reference, 2) / "old_name.exportgrid"
    grid.write_text(grid.read_text()[:-3])
    kill(subject, [5])
    report = compare_folders(subject, reference)
    assert report.verdict == "agree"
    assert [report.about["subject"][key] for key in ("missing", "nan", "vetoed")] == [
        [30],
        [5],
        [5],
    ]
    assert f"{subject}: replica 5 is NaN" in report.about["notes"]

    (replica(reference, 3) / "old_name.json").write_text('{"chi2": 1.')
    (replica(reference, 4) / "old_name.json").unlink()
    report = compare_folders(subject, reference)
    assert (report.verdict, report.about["reference"]["unfinished"]) == ("untested", [2, 3, 4])
    assert "5 of 30 replicas (2-5, 30)" in check(report, "ensemble").summary


@pytest.mark.parametrize(("count", "verdict"), [(3, "untested"), (6, "untested"), (24, "disagree")])
def test_nan_replicas_on_one_side_never_pass(pair, count, verdict):
    kill(pair[0], range(1, count + 1))
    assert compare_folders(*pair).verdict == verdict


@pytest.mark.parametrize(("side", "status"), [(0, "fail"), (1, "error")])
def test_a_nan_replica_must_not_count_as_good(small, side, status):
    kill(small[side], [2], "POS_PASS")
    result = check(compare_folders(*small), "nan")
    assert (result.status, "replica 2 is NaN" in result.summary) == (status, True)


def with_trials(fits, *budgets):
    for number, epochs in enumerate(budgets, 1):
        trial = {"epochs": epochs, "stopping_patience": 1.0, "clipnorm": np.nan}
        for fit in fits:
            set_results(fit, [number], hyperparameters=trial, best_epoch=8, stop_epoch=epochs)


@pytest.mark.parametrize(
    ("budgets", "results", "quantity"),
    [
        ((20, 10, 20), {"best_epoch": 19, "stop_epoch": 20}, "best epoch"),
        ((10, 20, 10), {"stop_epoch": 10}, "number of epochs"),
    ],
)
def test_a_replica_with_the_budget_of_another_is_caught(small, budgets, results, quantity):
    with_trials(small, *budgets)
    assert compare_folders(*small).verdict == "untested"
    set_results(small[0], [2], chi2=15.31, **results)
    report = compare_folders(*small)
    found = check(report, "stopping")
    assert (report.verdict, found.divergence.replica) == ("disagree", 2)
    assert found.divergence.quantity == quantity
    assert found.details["table"][2].startswith("2 ")
    assert "15.31 | " in found.details["table"][2]


def test_a_stack_may_outlast_a_budget_and_a_reference_beyond_one_is_no_measure(small):
    with_trials(small, 20, 10, 20)
    set_results(small[0], [2], stop_epoch=20)
    assert check(compare_folders(*small), "stopping").status == "skip"
    set_results(small[1], [2], best_epoch=10)
    assert check(compare_folders(*small), "stopping").status == "error"


def test_a_replica_with_another_trial_does_not_start_alike(small):
    with_trials(small, 20, 10, 20)
    set_results(small[0], [3], hyperparameters={"epochs": 30, "stopping_patience": 1.0})
    found = check(compare_folders(*small), "inputs").divergence
    assert (found.replica, found.quantity) == (3, "setting epochs")


def test_a_fit_proves_nothing_about_itself(pair):
    report = compare_folders(pair[0], pair[0] / ".." / "a")
    assert (report.verdict, report.about["required"]) == ("untested", ["ensemble"])


def test_one_job_a_replica_is_sequential_whatever_the_runcard_says(small):
    edit(small[1] / "filter.yml", "parallel_models: false", "")
    assert compare_folders(*small[::-1]).about["reference"]["folder"] == str(small[1])


def test_bad_input_names_its_cause(small, tmp_path):
    def refused(path, cause):
        with pytest.raises(BadInput, match=cause):
            compare_folders(path, small[1])

    fit = small[0]
    assert is_fit_folder(fit)
    assert not is_fit_folder(fit / "md5fk")
    refused(tmp_path / "c", "no such folder")
    refused(fit / "md5fk", "is a file")
    refused(fit / "nnfit", f"not a folder of n3fit.*did you mean {fit}")
    for number in (1, 2, 3):
        replica(fit, number).rename(replica(fit, number + 5))
    refused(fit, r"\(6-8\) and .* no replica in common")
    (fit / "filter.yml").write_text("fitting: [")
    refused(fit, "filter.yml: not valid YAML")
    shutil.rmtree(fit / "nnfit")
    refused(fit, "has no replicas")
    (fit / "filter.yml").rename(fit / "nnfit")
    refused(fit, "has no filter.yml")


@pytest.mark.waits
def test_no_training_library_is_imported(small):
    script = (
        "import sys, pathlib, n3check.checks.folders.comparison as f;"
        "f.compare_folders(*map(pathlib.Path, sys.argv[1:]));"
        "assert not {'keras', 'tensorflow', 'jax', 'n3fit', 'validphys'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, *small], check=True)
