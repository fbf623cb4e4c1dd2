"""What is written is read back, and damaged input gives `BadInput` and nothing else."""

import copy
import io
import json
import shutil
import struct
from contextlib import suppress
from dataclasses import asdict, replace

import h5py
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from ruamel.yaml import YAML
from support import DATA, seeded
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from n3check.checks.logs.inspection import inspect_log
from n3check.checks.suite import check_traces
from n3check.core.errors import BadInput
from n3check.formats.bundle import Bundle, Dataset, Observable, Table
from n3check.formats.bundle_file import read_bundle, write_bundle
from n3check.formats.hdf5 import read_about
from n3check.formats.logs.log import Reading
from n3check.formats.logs.reader import read_log
from n3check.formats.runcard.options import parse_replicas
from n3check.formats.runcard.reader import (
    SHIPPED,
    content_of,
    load_runcard,
    parse_overrides,
    read_content,
)
from n3check.formats.trace import read_trace, write_trace
from n3check.probe.trace import Losses, Outcome

QUICK = SHIPPED / "quick.yml"
CONTENT = read_content(QUICK)
TRACE = read_trace(DATA / "sequential-1.h5")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input"


WORDS = st.text("abé ", max_size=3)
ODD = st.sampled_from([None, True, -1, 0, 2.5, 10**30, float("nan"), "", "x", [], {}, [[]], ["x"]])
SCRAPS = st.sampled_from(
    [b"", b"\0", b"\xff\xfe", b"\r", b"\n", b"\t", b"-", b"nan", b"1e999", b"9" * 30, b"&a ", b"*a"]
    + [bytes([mark]) for mark in b",;:[]{}\"'#%?!"]
)
#: Each has a place, a number of bytes to remove there, and what to put in.
EDITS = st.lists(
    st.tuples(st.integers(0, 999), st.sampled_from([0, 1, 7, 10**6]), SCRAPS),
    min_size=1,
    max_size=3,
)


def edited(content, edits):
    for place, removed, added in edits:
        start = place * len(content) // 1000
        content = content[:start] + added + content[start + removed :]
    return content


def places(node, keys=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*keys, key)
            yield from places(node[key], (*keys, key))


def with_odd_value(content, data):
    *keys, last = data.draw(st.sampled_from(list(places(content))))
    node = content = copy.deepcopy(content)
    for key in keys:
        node = node[key]
    node[last] = data.draw(ODD)
    return content


def refused_by_name_or(read, path):
    """None if it is refused."""
    try:
        return read(path)
    except BadInput as error:
        assert str(error).startswith(f"{path}: ")
        return None


@seeded(15)
@given(
    st.integers(0, 2**32 - 1),
    st.integers(1, 10**7),
    st.floats(0, 1e38),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_runcard_is_read_back(path, seed, epochs, rate, encoding, newline):
    texts = [f"nnseed={seed}", f"parameters.epochs={epochs}"]
    overrides = parse_overrides([*texts, f"parameters.optimizer.learning_rate={rate!r}"])
    card = load_runcard(QUICK, overrides, CONTENT).card
    keys = card.parameters
    assert (card.nnseed, keys.epochs, keys.optimizer.rate) == (seed, epochs, rate)
    YAML(typ="safe", pure=True).dump(content_of(card), text := io.StringIO())
    path.write_text(text.getvalue(), encoding, newline=newline)
    assert load_runcard(path).card == card


@seeded(50)
@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 4)), min_size=1, max_size=4))
def test_replicas_are_read_in_order_and_never_twice(spans):
    text = ",".join(f"{first}-{first + more}" if more else str(first) for first, more in spans)
    numbers = [first + step for first, more in spans for step in range(more + 1)]
    if len(set(numbers)) == len(numbers):
        assert parse_replicas(text) == numbers
    else:
        with pytest.raises(ValueError, match="twice"):
            parse_replicas(text)


@seeded(60)
@given(EDITS)
@example([(0, 0, b"%YAML 1.3\n---\n")])
@example([(0, 0, b"meta: !!bool x\n")])
@example([(0, 0, b"meta: !!int ''\n")])
@example([(0, 0, b"meta: !!omap [a: 1, a: 2]\n")])
def test_a_damaged_runcard_is_valid_or_refused(path, edits):
    path.write_bytes(edited(QUICK.read_bytes(), edits))
    if loaded := refused_by_name_or(load_runcard, path):
        assert load_runcard(path, content=content_of(loaded.card)).card == loaded.card


@seeded(200)
@given(st.data())
def test_a_runcard_with_an_odd_value_is_valid_or_refused(data):
    content = with_odd_value(CONTENT, data)
    if loaded := refused_by_name_or(lambda path: load_runcard(path, content=content), QUICK):
        assert loaded.card.parameters.training(False).rule.patience >= 0


def table(rows, delimiter=",", mark="."):
    lines = [f"{step}{delimiter}{loss:.17e}".replace(".", mark) for step, loss in rows]
    return "\n".join([f"step{delimiter}loss", *lines, ""]).encode()


def events(rows):
    writer = RecordWriter(file := io.BytesIO())
    writer.write(Event(wall_time=1, file_version="brain.Event:2").SerializeToString())
    for step, loss in rows:
        summary = {"value": [{"tag": "loss", "simple_value": loss}]}
        writer.write(Event(step=step, summary=summary).SerializeToString())
    return file.getvalue()


def lines(form):
    return lambda rows: "".join(f"{form(step, loss)}\n" for step, loss in rows).encode()


FORMATS = {
    "csv": table,
    "tabs": lambda rows: table(rows, "\t").decode().encode("utf-16"),
    "spreadsheet": lambda rows: table(rows, ";", ",").replace(b"\n", b"\r\n"),
    "json": lines(lambda step, loss: json.dumps({"step": step, "loss": loss})),
    "n3fit": lines(lambda step, loss: f"[INFO]: Epoch {step}/9: loss: {loss:.160f}"),
    "text": lines(lambda step, loss: f"at {step} we have {loss!r}"),
    "events": events,
}
PATTERN = Reading(patterns=(r"at (?P<step>\d+) we have (?P<loss>\S+)",))
ROWS = st.dictionaries(st.integers(0, 10**12), st.floats(width=32), min_size=1, max_size=8).map(
    lambda rows: sorted(rows.items())
)


def log_of(path, form):
    return read_log(path, PATTERN if form == "text" else Reading())


@pytest.mark.parametrize("form", FORMATS)
@seeded(20)
@given(ROWS)
def test_a_log_is_read_back(path, form, rows):
    path.write_bytes(FORMATS[form](rows))
    np.testing.assert_array_equal(log_of(path, form).series["loss"], np.transpose(rows))


@pytest.mark.parametrize("form", FORMATS)
@seeded(50)
@given(EDITS)
def test_a_damaged_log_is_judged_or_refused(path, form, edits):
    path.write_bytes(edited(FORMATS[form]([(n, 1 / (n + 3)) for n in range(6)]), edits))
    if log := refused_by_name_or(lambda path: log_of(path, form), path):
        assert all(len(steps) == len(values) > 0 for steps, values in log.series.values())
        with suppress(BadInput):
            verdict = inspect_log(log).verdict
            finite = all(np.isfinite(values).all() for _, values in log.losses.values())
            assert finite or verdict == "disagree"


def test_a_sound_record_that_is_no_event_is_refused(path):
    RecordWriter(file := io.BytesIO()).write(struct.pack("<i", -1))
    path.write_bytes(events([(0, 1.0)]) + file.getvalue())
    with pytest.raises(BadInput, match="a record is not an event"):
        log_of(path, "events")


@st.composite
def traces(draw):
    model, dtype = next(iter(TRACE.replicas.values())), draw(st.sampled_from(["f4", "f8"]))
    replicas = {}
    for number in draw(st.lists(st.integers(1, 100_000), min_size=1, max_size=2, unique=True)):
        epochs, sets = draw(st.integers(1, 4)), draw(st.integers(0, 2))
        columns = [*draw(arrays(dtype, (3, epochs))), draw(arrays(dtype, (epochs, sets)))]
        replicas[number] = replace(
            model,
            history=Losses(*columns, draw(arrays(bool, epochs))),
            digests=draw(arrays(np.uint64, epochs)),
            outcome=Outcome("nan", epochs - 1, draw(st.none() | st.just(0))),
            results=draw(st.dictionaries(WORDS, st.floats(), max_size=2)),
            twin_noise=draw(st.none() | st.just(np.zeros(epochs))),
        )
    return replace(TRACE, replicas=replicas)


@st.composite
def bundles(draw):
    points, sources = draw(st.integers(0, 3)), draw(st.integers(0, 2))
    hadrons, nodes = draw(st.integers(1, 2)), np.array([0.1, 1])

    def numbers(*shape):
        return draw(arrays(float, shape, elements=st.floats(-1e300, 1e300)))

    channels = draw(arrays(int, (1, hadrons), elements=st.integers(0, 13)))
    tables = [Table(nodes, channels, numbers(points, 1, *[2] * hadrons)) for _ in range(2)]
    observable = Observable("RATIO", tuple(tables))
    dataset = Dataset(
        draw(WORDS), draw(st.none() | WORDS), ("QCD",), "old", "SLAC", "DIS", observable,
        *numbers(3, points), numbers(points, sources), draw(arrays(bool, sources)),
        ("CORR",) * sources,
    )  # fmt: skip
    return Bundle({"q2min": 3.49}, draw(WORDS), (dataset,), {draw(WORDS): observable})


@seeded(15)
@given(traces())
def test_a_trace_is_read_back(path, trace):
    write_trace(trace, path)
    np.testing.assert_equal(asdict(read_trace(path)), asdict(trace))


@seeded(15)
@given(bundles())
def test_a_bundle_is_read_back(path, bundle):
    write_bundle(bundle, path)
    np.testing.assert_equal(asdict(read_bundle(path)), asdict(bundle))


@pytest.fixture(scope="module", params=["trace", "bundle"])
def stored(request, tmp_path_factory):
    """A sound file, its reader and its content."""
    if request.param == "trace":
        return DATA / "sequential-1.h5", read_trace, asdict(TRACE)
    whole = read_bundle(DATA.parents[1] / "n3check/fits/pdf/bundles/toy-lo.h5")
    dataset = min(whole.datasets, key=lambda one: one.observable.tables[0].values.size)
    bundle = replace(whole, datasets=(dataset,), penalties={"set": dataset.observable})
    write_bundle(bundle, path := tmp_path_factory.mktemp("sound") / "bundle")
    return path, read_bundle, asdict(bundle)


@seeded(60)
@given(st.randoms(use_true_random=False), st.integers(1, 255), st.booleans())
def test_a_damaged_file_is_refused_or_reads_as_before(path, stored, random, bits, cut):
    source, read, expected = stored
    content = bytearray(source.read_bytes())
    content[place := random.randrange(len(content))] ^= bits
    path.write_bytes(content[:place] if cut else content)
    if found := refused_by_name_or(read, path):
        np.testing.assert_equal(asdict(found), expected)


@seeded(60)
@given(st.data())
def test_a_file_with_an_odd_value_can_be_used_or_is_refused(path, stored, data):
    source, read, _ = stored
    with h5py.File(shutil.copy(source, path), "r+") as file:
        about = with_odd_value(read_about(file), data)
        del file["about"]
        file["about"] = np.frombuffer(json.dumps(about).encode(), np.uint8)
    found = refused_by_name_or(read, path)
    if isinstance(found, Bundle):
        names = [name for one in found.datasets for name in (one.name, *one.correlations)]
        assert all(isinstance(name, str) for name in (*names, *found.penalties))
    elif found and found.replicas:
        assert "error" not in [check.status for check in check_traces(found, found)]
