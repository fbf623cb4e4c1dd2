"""The probe by itself. It runs where there is only NumPy: `python -m unittest test_alone`."""

import dataclasses
import io
import os
import subprocess
import sys
import unittest
from importlib import import_module, util
from pathlib import Path
from typing import NamedTuple

import numpy as np

HERE = Path(__file__).resolve().parent
PROBE = HERE.parents[1] / "n3check" / "probe"
sys.modules["n3check_probe"] = util.module_from_spec(
    util.spec_from_file_location("n3check_probe", PROBE / "__init__.py")
)
wire, plan = import_module("n3check_probe.wire"), import_module("n3check_probe.plan")
RECORDS = import_module("n3check_probe.names").RECORDS

ARRAYS = [
    np.arange(6, dtype=np.float32).reshape(2, 3),
    np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    np.arange(12)[::5],
    np.array([np.nan, -0.0, np.inf, 5e-324]),
    np.array([2**64 - 1], np.uint64),
    np.array([1 + 2j], ">c16"),
    np.array(True),
    np.zeros((3, 0)),
    np.array(["a", "χ²"]),
    np.float32(0.1),
    np.float64(0.1),
]
PLAIN = [None, True, 2**80, 0.1, float("inf"), "χ²", b"\0", Path("a/b"), {"$": "tuple"}]
PLAIN += [(1, [2]), {(1, "a"): frozenset({3})}, {1: set()}]


class Job(NamedTuple):
    fit: str = "foreign_fit:Fit"
    problem: None = None
    fault: None = None


@dataclasses.dataclass
class Older:
    replicas: tuple
    extra: list = dataclasses.field(default_factory=list)


VOCABULARY = wire.Vocabulary({**RECORDS.places, "Job": f"{__name__}:Job"})


def sent(content, reader=RECORDS, **options):
    RECORDS.encode(content).write(pipe := io.BytesIO())
    return reader.decode(wire.Message.read(io.BytesIO(pipe.getvalue())), **options)


def described(array):
    return type(array), array.dtype, array.shape, array.tobytes(), array.flags.fnc


class Wire(unittest.TestCase):
    def test_plain_data_keeps_its_value_and_type(self):
        self.assertEqual([(v, type(v)) for v in sent(PLAIN)], [(v, type(v)) for v in PLAIN])

    def test_an_array_that_is_more_than_its_bytes_arrives_whole(self):
        masked, empty = sent([np.ma.array([1, 2], mask=[True, False]), np.str_("")])
        self.assertEqual((masked.tolist(), empty), ([None, 2], ""))

    def test_arrays_keep_every_bit_and_their_order(self):
        self.assertEqual(list(map(described, sent(ARRAYS))), list(map(described, ARRAYS)))
        sent(ARRAYS)[0][0, 0] = 1  # and can be written to

    def test_a_record_is_built_wherever_the_reader_keeps_it(self):
        older = wire.Vocabulary({"Plan": f"{__name__}:Older"})
        self.assertEqual(sent(plan.Plan((1, 2)), older, strict=True), Older((1, 2), []))
        self.assertEqual(sent(plan.Plan((1, 2), until=3), older), Older((1, 2), []))
        with self.assertRaisesRegex(wire.WireError, "Plan has no 'until'"):
            sent(plan.Plan((1, 2), until=3), older, strict=True)

    def test_another_version_is_refused_and_a_cut_message_is_the_end(self):
        RECORDS.encode(ARRAYS).write(pipe := io.BytesIO())
        whole = pipe.getvalue()
        with self.assertRaisesRegex(wire.WireError, "version 2 of the wire"):
            wire.Message.read(io.BytesIO(whole[:4] + b"\2" + whole[5:]))
        with self.assertRaises(EOFError):
            wire.Message.read(io.BytesIO(whole[:-1]))


class Served(unittest.TestCase):
    """The probe runs in N3CHECK_TEST_PROBE_PYTHON, or else in this Python."""

    def setUp(self):
        self.process = subprocess.Popen(
            [
                os.environ.get("N3CHECK_TEST_PROBE_PYTHON") or sys.executable,
                PROBE,
                "n3check_probe.server:Host",
            ],
            env={**os.environ, "PYTHONPATH": str(HERE)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.addCleanup(self.process.communicate)
        VOCABULARY.encode(Job()).write(self.process.stdin)

    def call(self, method, *arguments):
        VOCABULARY.encode((0, Job(), method, arguments)).write(self.process.stdin)
        while True:
            kind, content = VOCABULARY.decode(wire.Message.read(self.process.stdout))
            if kind != "progress":
                return content

    def test_arrays_go_there_and_back(self):
        self.assertEqual(
            list(map(described, self.call("echo", ARRAYS))), list(map(described, ARRAYS))
        )

    def test_a_fit_is_recorded_without_n3check(self):
        audit = {4: frozenset({1}), 8: frozenset()}
        trace = self.call("run", plan.Plan((4, 8), audit=audit))
        self.assertFalse(trace.environment["n3check"])
        self.assertEqual(trace.replicas[8].history.validation.tolist(), [16, 4, 1])
        step = trace.replicas[4].steps[1]
        self.assertEqual((step.before.tolist(), step.after.tolist()), ([2], [1]))
        self.assertEqual(self.call("step", 0, {4: np.array([10.0])})[4].after.tolist(), [5])

    def test_an_error_comes_back_and_the_next_call_is_served(self):
        kind, message, _ = self.call("absent")
        self.assertEqual((kind, message.partition(":")[0]), ("Crashed", "AttributeError"))
        self.assertEqual(self.call("echo", 1), 1)
