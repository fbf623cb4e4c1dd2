"""`n3check fit`, `compare` and `bundle`, and the files that they read."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import DATA, command, problem_of, read_report, refusal, statuses

from n3check.formats.trace import read_trace, write_trace
from n3check.probe.trace import Invariant

pytestmark = pytest.mark.waits

FIT = ("fit", "basic.yml", "--set", "parameters.epochs=12")


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    options = {
        "sequential": ("--mode", "sequential", "--replicas", "1-3"),
        "parallel": ("--mode", "parallel"),
        "faulty": ("--mode", "parallel", "--fault", "shared-clip-norm"),
    }
    for name, own in options.items():
        result = command(*FIT, *own, "--out", folder / name)
        assert result.returncode == 0, result.stderr
    return folder


def compare(first, second, out):
    return command("compare", first, second, "--out", out).returncode, statuses(out)


@pytest.mark.parametrize("order", [1, -1])
def test_right_traces_agree_and_the_rest_is_listed_as_skipped(traces, tmp_path, order):
    status, checks = compare(*[traces / "parallel", traces / "sequential"][::order], tmp_path)
    assert status == 0
    assert list(checks.values()) == ["pass", "skip", "pass", "skip", "pass", "skip"]
    assert "replica 4 is not in the other trace" in read_report(tmp_path)["notes"][0]


def test_a_faulty_trace_fails_trajectory(traces, tmp_path):
    status, checks = compare(traces / "faulty", traces / "sequential", tmp_path)
    assert (status, checks["trajectory"]) == (1, "fail")


def test_stacked_traces_agree_only_bit_for_bit(traces, tmp_path):
    assert compare(traces / "parallel", traces / "parallel", tmp_path)[0] == 0
    assert compare(traces / "parallel", traces / "faulty", tmp_path)[0] == 125


def test_traces_of_different_runcards_fail_inputs_by_key(traces, tmp_path):
    trace = read_trace(traces / "parallel")
    write_trace(replace(trace, settings=trace.settings | {"nnseed": 5}), tmp_path / "other")
    assert compare(tmp_path / "other", traces / "sequential", tmp_path)[0] == 1
    assert read_report(tmp_path)["checks"]["inputs"]["divergence"]["quantity"] == "nnseed"


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"invariants": {"momentum sum rule": Invariant(2, 1, 1)}}, 1),
        ({"results": {"experimental chi2": 1, "training chi2": 1, "validation chi2": 1}}, 1),
        ({"twin_noise": np.full(5, np.nan)}, 2),
    ],
)
def test_all_that_a_trace_holds_counts(tmp_path, changes, status):
    trace = read_trace(DATA / "parallel-1.h5")
    trace.replicas[3] = replace(trace.replicas[3], **changes)
    write_trace(trace, tmp_path / "changed")
    assert command("compare", tmp_path / "changed", DATA / "sequential-1.h5").returncode == status


def test_traces_of_format_1_still_open(tmp_path):
    status, checks = compare(DATA / "parallel-1.h5", DATA / "sequential-1.h5", tmp_path)
    assert (status, checks["trajectory"]) == (0, "pass")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "sgd.h5"
    assert command("bundle", "sgd.yml", "--out", path).returncode == 0
    return path


def test_a_written_bundle_gives_the_same_fit(bundle):
    carried = problem_of("sgd.yml", {"n3check.data": str(bundle)})
    built_in = problem_of("sgd.yml")
    np.testing.assert_array_equal(
        carried.samples(2)[0].pseudodata, built_in.samples(2)[0].pseudodata
    )
    for name, observable in built_in.observables.items():
        theirs = carried.observables[name].tables[0].values
        np.testing.assert_array_equal(observable.tables[0].values, theirs)


def truncated(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def foreign(path):
    with h5py.File(path, "w") as file:
        file["numbers"] = [1, 2]


def newer(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format"] = 99


DAMAGES = {
    "truncated or damaged": truncated,
    "no 'n3check' attribute": foreign,
    "upgrade n3check": newer,
    "not an HDF5 file": lambda path: path.write_text(""),
    "no such": Path.unlink,
}


@pytest.mark.parametrize("message", DAMAGES)
def test_a_damaged_file_is_refused_by_name(bundle, tmp_path, message):
    path, trace = tmp_path / "damaged.h5", DATA / "parallel-1.h5"
    for original, arguments in (
        (trace, ("compare", path, trace)),
        (bundle, ("run", "sgd.yml", "--set", f"n3check.data={path}")),
    ):
        path.write_bytes(original.read_bytes())
        DAMAGES[message](path)
        text = refusal(*arguments)
        assert "damaged.h5" in text
        assert message in text


def test_a_bundle_is_no_trace(bundle):
    assert "is an n3check bundle, not a trace" in refusal("compare", bundle, bundle)


def test_a_write_that_fails_keeps_the_old_file(tmp_path):
    (tmp_path / "trace").write_text("old")
    unwritable = replace(read_trace(DATA / "parallel-1.h5"), settings={"key": object()})
    with pytest.raises(TypeError):
        write_trace(unwritable, tmp_path / "trace")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
