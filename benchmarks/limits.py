"""Try each limit through the real command, under a cap on memory and time.

Each must be refused by name within 2 seconds, with exit status 2.
"""

import argparse
import json
import os
import resource
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from n3check.core import limits
from n3check.formats.hdf5 import read_about
from n3check.formats.runcard.reader import SHIPPED

MEMORY_CAP, TIME_CAP, BAR = 2 << 30, 20, 2.0
TRACE = Path(__file__).resolve().parents[1] / "tests/data/parallel-1.h5"
LAUGHS = "[&a0 [ha, ha], " + ", ".join(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(30)) + "]"
ELSEWHERE = "another file"
Words = list[str | Path]


class Case(NamedTuple):
    name: str
    named: limits.Limit | str  # what the message must hold
    prepare: Callable[[Path], Words]  # makes the input in an empty folder


def written(path: Path, text: str, size: int = 0) -> Path:
    """Lengthened to `size` by a hole, which takes no room on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.truncate(path, max(size, path.stat().st_size))
    return path


def runcard(more: str, folder: Path) -> Words:
    return ["run", written(folder / "card.yml", (SHIPPED / "quick.yml").read_text() + more)]


def options(*words: str) -> Callable[[Path], Words]:
    return lambda folder: ["run", *words]


def fit_folder(name: str, text: str, size: int, folder: Path) -> Words:
    written(folder / "filter.yml", "fitting: {}\n")
    written(folder / "nnfit/replica_1/fit.exportgrid", "")
    written(folder / name, text, size)
    return ["compare", folder, folder]


def log(text: str, size: int, folder: Path, more: Iterable[str] = ()) -> Words:
    return ["inspect", written(folder / "log", text, size), *more]


def events(length: int, size: int, folder: Path) -> Words:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter, masked_crc32c

    with (path := folder / "events").open("wb") as file:
        RecordWriter(file).write(Event(file_version="brain.Event:2").SerializeToString())
        header = struct.pack("<Q", length)
        file.write(header + struct.pack("<I", masked_crc32c(header)))
        file.truncate(max(size, file.tell()))
    return ["inspect", path]


def many_files(folder: Path) -> Words:
    for index in range(limits.LOG_FILES.most + 1):
        (folder / str(index)).touch()
    return ["inspect", folder]


def hdf5(kind: str, fill: Callable[[h5py.File], Any], folder: Path) -> Words:
    path, out = folder / f"{kind}.h5", folder / "out.h5"
    with h5py.File(path, "w", libver=("v110", "v110")) as file:
        file.attrs.update(n3check=kind, format=1)
        fill(file)
    fit: Words = ["fit", "quick.yml", "--mode", "parallel", "--out", out]
    commands: dict[str, Words] = {
        "trace": ["compare", path, path],
        "bundle": ["run", "quick.yml", "--set", f"n3check.data={path}"],
        "checkpoint": [*fit, "--checkpoint", path],
        "baseline": ["run", "quick.yml", "--baseline", path],
    }
    return commands[kind]


def declared(count: int, numbers: int, chunk: int = 1 << 20) -> Callable[[h5py.File], Any]:
    return lambda file: [
        file.create_dataset(str(n), (numbers,), "f8", chunks=(chunk,), compression="gzip")
        for n in range(count)
    ]


def many_entries(file: h5py.File) -> None:
    for index in range(limits.ENTRIES.most + 1):
        file.id.links.create_soft(b"%d" % index, b"/")


def external_link(file: h5py.File) -> None:
    file["about"] = h5py.ExternalLink("other.h5", "about")


def external_storage(file: h5py.File) -> None:
    file.create_dataset("about", (9,), "u1", external=[("other.bin", 0, 9)])


def virtual(file: h5py.File) -> None:
    layout = h5py.VirtualLayout((9,), "u1")
    layout[:] = h5py.VirtualSource("other.h5", "about", (9,))
    file.create_virtual_dataset("about", layout)


@contextmanager
def edited_about(path: Path) -> Iterator[Any]:
    with h5py.File(path, "r+") as file:
        yield (about := read_about(file))
        del file["about"]
        file["about"] = np.frombuffer(json.dumps(about).encode(), np.uint8)


def trace_with(section: str, key: str, value: Any, folder: Path) -> Words:
    with edited_about(path := Path(shutil.copy(TRACE, folder))) as about:
        about[section][key] = value
    return ["compare", path, path]


def runcard_cases() -> Iterator[Case]:
    quick = partial(options, "quick.yml")
    yield Case("a long runcard", limits.RUNCARD_SIZE, partial(runcard, "#" * (1 << 24)))
    yield Case("an endless runcard", limits.RUNCARD_SIZE, options("/dev/zero"))
    for name, limit, value in (
        ("deep nesting", limits.NESTING, "[" * 50_000),
        ("a billion laughs", limits.ALIASES, LAUGHS),
        ("a recursive alias", limits.NESTING, "&a [*a]"),
        ("a long number", limits.DIGITS, "0x" + "f" * 5000),
    ):
        text = f"meta: {value}\n"
        yield Case(f"{name} in a runcard", limit, partial(runcard, text))
        yield Case(f"{name} in --set", limit, quick("--set", f"meta={value}"))
        yield Case(f"{name} in filter.yml", limit, partial(fit_folder, "filter.yml", text, 0))
    yield Case("a deep key in --set", limits.NESTING, quick("--set", "meta" + ".a" * 5000 + "=1"))
    yield Case("replicas", limits.REPLICAS, quick("--replicas", "1-1000000000000"))
    fit: Words = ["fit", "quick.yml", "--mode=parallel", "--replicas=1-10001", "--out"]
    yield Case("replicas of a fit", limits.TRACE_REPLICAS, lambda folder: [*fit, folder / "t.h5"])
    yield Case("epochs", limits.EPOCHS, quick("--set", "parameters.epochs=1e12"))
    words = options("minibatch.yml", "--set", "parameters.epochs=10001")
    yield Case("minibatch epochs", limits.MINIBATCH_EPOCHS, words)


def hdf5_cases() -> Iterator[Case]:
    for kind in ("trace", "bundle", "checkpoint", "baseline"):
        of = partial(partial, hdf5, kind)
        yield Case(f"an array of 8 TB in a {kind}", limits.ARRAY_SIZE, of(declared(1, 1 << 40)))
        yield Case(f"an external link in a {kind}", ELSEWHERE, of(external_link))
    trace = partial(partial, hdf5, "trace")
    yield Case("external storage", ELSEWHERE, trace(external_storage))
    yield Case("a virtual dataset", ELSEWHERE, trace(virtual))
    yield Case("tiny chunks", limits.ARRAY_SIZE, trace(declared(1, 10**7, chunk=1)))
    yield Case("many large arrays", limits.ARRAYS_SIZE, trace(declared(40, 1 << 30)))
    yield Case("arrays beyond the memory", "free memory", trace(declared(250, 1 << 27)))
    yield Case("many entries", limits.ENTRIES, trace(many_entries))
    yield Case("deep groups", limits.NESTING, trace(lambda file: file.create_group("a/" * 1000)))
    size = (limits.ABOUT_SIZE.most + 1,)
    long = trace(lambda file: file.create_dataset("about", size, "u1", compression="gzip"))
    yield Case("long JSON", limits.ABOUT_SIZE, long)
    brackets = np.frombuffer(b"[" * 100_000, np.uint8)
    deep = trace(lambda file: file.create_dataset("about", data=brackets))
    yield Case("deep JSON", limits.NESTING, deep)
    shapes = {"kernel": [10**6, 10**6]}
    yield Case("a huge layout", limits.STATE_SIZE, partial(trace_with, "layout", "weights", shapes))
    yield Case("epochs in a trace", limits.EPOCHS, partial(trace_with, "rule", "epochs", 10**12))
    yield Case(
        "replicas in a trace", limits.REPLICAS, partial(trace_with, "replicas", "100001", {})
    )


def log_cases() -> Iterator[Case]:
    large, long = limits.LOG_SIZE.most + 1, limits.LINE_LENGTH.most * 2
    for name, lines, *more in (
        ("table", "step,loss\n" + "1,0.5\n" * 20),
        ("JSON log", '{"step": 1, "loss": 0.5}\n' * 20),
        ("log of n3fit", "Epoch 1/9: loss: 0.5000000\n" * 20),
        ("text", "loss 0.5\n" * 20, "--pattern", r"loss (?P<loss>\S+)"),
    ):
        of = partial(log, lines, more=more)
        yield Case(f"a large {name}", limits.LOG_SIZE, partial(of, large))
        yield Case(f"a long line in a {name}", limits.LINE_LENGTH, partial(of, long))
    yield Case("a large event file", limits.LOG_SIZE, partial(events, 0, large))
    yield Case("a large event", limits.EVENT_SIZE, partial(events, 1 << 50, 0))
    start = '{"step": 1, "loss": 0.5}\n{"step": 2, "loss": '
    wide = start + json.dumps([0] * limits.METRICS.most) + "}\n"
    yield Case("many metrics", limits.METRICS, partial(log, wide, 0))
    deep = start + "[" * 500 + "]" * 500 + "}\n"
    yield Case("deep nesting in a JSON log", limits.NESTING, partial(log, deep, 0))
    yield Case("many files", limits.LOG_FILES, many_files)
    yield Case(
        "a long filter.yml", limits.RUNCARD_SIZE, partial(fit_folder, "filter.yml", "", large)
    )
    for name in ("fit.exportgrid", "fit.json", "fit_pseudodata_table.csv"):
        prepare = partial(fit_folder, f"nnfit/replica_1/{name}", "", large)
        yield Case(f"a large {name}", limits.FIT_FILE_SIZE, prepare)
    yield Case("a large md5fk", limits.FIT_FILE_SIZE, partial(fit_folder, "md5fk", "", large))


CASES = [*runcard_cases(), *hdf5_cases(), *log_cases()]


def capped() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    signal.alarm(TIME_CAP)  # which outlasts the exec


def attempt(case: Case) -> tuple[float, float, bool]:
    """Wall seconds, CPU seconds, and whether it was refused by name."""
    with tempfile.TemporaryDirectory() as folder:
        words = [sys.executable, "-m", "n3check", *case.prepare(Path(folder))]
        began = time.perf_counter()
        with subprocess.Popen(words, stderr=subprocess.PIPE, preexec_fn=capped) as process:
            assert process.stderr
            message = process.stderr.read().decode()
            _, ending, usage = os.wait4(process.pid, 0)
        wall, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    status = os.waitstatus_to_exitcode(ending)
    refused = status == 2 and str(case.named) in message
    remark = f"  NOT REFUSED BY NAME: {message[-300:]}" * (not refused) + "  SLOW" * (wall > BAR)
    print(f"{case.name:38} exit {status}  {wall:4.2f} s wall  {cpu:4.2f} s CPU{remark}", flush=True)
    return wall, cpu, refused


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("word", nargs="?", default="", help="only cases with this in their name")
    word = parser.parse_args().word
    if not (cases := [case for case in CASES if word in case.name]):
        parser.error(f"no case has '{word}' in its name")
    walls, cpus, refused = np.array([attempt(case) for case in cases]).T
    print(f"{refused.sum():.0f} of {len(cases)} refused by name; {sum(walls > BAR)} over {BAR} s")
    for name, seconds in (("wall", walls), ("CPU", cpus)):
        print(f"{name}: median {np.median(seconds):.2f} s, longest {seconds.max():.2f} s")
    sys.exit(not refused.all() or bool(walls.max() > BAR))


if __name__ == "__main__":
    main()
