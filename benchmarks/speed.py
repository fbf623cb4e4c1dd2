"""n3check's stacked fit beside the real n3fit, on one runcard and the same cores and precision.

    python benchmarks/speed.py RUNCARD --replicas 100 [--backends tensorflow jax] [--device gpu]

n3fit's commands must be on the PATH, unless --alone leaves it out. A machine's speed drifts, so
parallel n3fit pauses after every ten epochs, and our whole fit is timed in each pause. No
replica stops early. *Per epoch* is the wall time for each replica and epoch once all is compiled.
*Outside* is the rest of a whole command; it leaves out `vp-setupfit`, and our bundle is cached.
Sequential n3fit is one replica in a job of its own, as it is usually run.

With --trials, the replicas draw on a scan whose trials differ in their widths, learning rate and
clipping. The widths lie evenly about the runcard's.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

from arithmetic import Products, operations
from harness import problem_of
from ruamel.yaml import YAML

from n3check.core.environment import available_cores
from n3check.core.fit import Fit
from n3check.core.job import Backend, Device, Job
from n3check.fits.pdf.installation import find_interpreter
from n3check.formats.runcard.parameters import SharedParameters
from n3check.formats.runcard.reader import find_runcard, overridden, read_content
from n3check.launch.remote import Worker
from n3check.probe.plan import Plan
from n3check.report.text import platform

EPOCHS = 100  # n3fit runs fewer than this in a slower way
_WARM_UP = 5
_PAUSE_EVERY = 10  # of n3fit's epochs
PARALLEL = "n3fit, parallel"


class Times(NamedTuple):
    per_epoch: float  # and replica, in seconds
    outside: float


def seconds_of(folder: Path, *command: Any, **variables: str) -> float:
    began = time.perf_counter()
    words, environment = list(map(str, command)), os.environ | variables
    ended = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{ended.stdout[-2000:]}{ended.stderr[-2000:]}")
    return time.perf_counter() - began


def time_n3fit(card: Path, replicas: int, device: str, meanwhile: Callable[[], None]) -> Times:
    """Now and then it stands still, while `meanwhile` runs."""
    script, stamps = Path(__file__).with_name("timed_n3fit.py"), card.with_name("times.json")
    words = script.absolute(), stamps, _PAUSE_EVERY, card, 1, "-r", replicas, "--no-net"
    variables = os.environ | ({"CUDA_VISIBLE_DEVICES": "-1"} if device == "cpu" else {})
    began, paused, log = time.perf_counter(), 0.0, card.with_name("n3fit.log")
    with log.open("w") as file:
        command = [find_interpreter(), *map(str, words)]
        process = subprocess.Popen(
            command, cwd=card.parent, env=variables, stdout=file, stderr=file
        )
    try:
        while os.WIFSTOPPED(status := os.waitpid(process.pid, os.WUNTRACED)[1]):
            paused -= time.perf_counter()
            meanwhile()
            paused += time.perf_counter()
            process.send_signal(signal.SIGCONT)
    finally:
        process.kill()
    if status:
        sys.exit(f"n3fit failed:\n{log.read_text()[-2000:]}")
    whole, each = time.perf_counter() - began - paused, json.loads(stamps.read_text())
    # The epoch after a pause finds the caches cold.
    epoch = statistics.mean(t for i, t in enumerate(each) if i > _WARM_UP and i % _PAUSE_EVERY)
    return Times(epoch / replicas, whole - len(each) * epoch)


class Ours:
    """`warm` is the fit in a worker that has compiled it."""

    def __init__(self, card: Path, replicas: int, job: Job, warm: Any) -> None:
        self._card, self._job, self._warm = card, job, warm
        self._plan, self._seconds = Plan(tuple(range(1, replicas + 1))), list[float]()
        first = warm.run(self._plan)
        self._steps = sum(replica.history.epochs for replica in first.replicas.values())
        self.name = f"n3check, {platform(first.environment)}"

    def sample(self) -> None:
        self._seconds.append(self._warm.run(self._plan).seconds)

    def times(self) -> Times:
        """Of the samples since the last call, and of a whole command."""
        if not self._seconds:
            self.sample()
        seconds, job, self._seconds = statistics.mean(self._seconds), self._job, []
        options = "--replicas", f"1-{self._plan.replicas[-1]}", "--backend", job.backend
        words = "fit", self._card, "--mode", "parallel", *options, "--device", job.device
        command = sys.executable, "-m", "n3check", *words, "--out", "trace.h5"
        return Times(seconds / self._steps, seconds_of(self._card.parent, *command) - seconds)


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def with_trials(content: dict[str, Any], count: int, folder: Path) -> dict[str, Any]:
    """The scan lies beside the runcard. n3fit finds it through a copy of the NNPDF profile."""
    keys, trials = content["parameters"], []
    *hidden, outputs = keys["nodes_per_layer"]
    scores = ("hyper_losses_chi2", "hyper_losses_phi2", "hyper_losses_logp", "trvl_losses_chi2exp")
    for index in range(count):
        factor = 0.7 + 0.6 * (index + 0.5) / count
        rates = {key: keys["optimizer"][key] * factor for key in ("learning_rate", "clipnorm")}
        values = {"layer_type": "dense", "dropout": 0.0} | keys | {
            "optimizer": keys["optimizer"] | rates,
            "nodes_per_layer": [*(round(width * factor) for width in hidden), outputs],
            "activation_per_layer": keys["activation_per_layer"][0],
        }  # fmt: skip
        result = {"status": "ok", "loss": index, "validation_loss": index}
        result["kfold_meta"] = dict.fromkeys(scores, (1.0,))
        trials.append({"state": 2, "misc": {"space_vals": values}, "result": result})
    (place := folder / "scan" / "nnfit" / "replica_1").mkdir(parents=True, exist_ok=True)
    (place / "tries.json").write_text(json.dumps(trials))
    if given := os.environ.get("NNPDF_PROFILE_PATH"):
        yaml, profile = YAML(typ="safe", pure=True), folder / "nnprofile.yaml"
        yaml.dump(yaml.load(Path(given)) | {"hyperscan_path": str(folder)}, profile)
        os.environ["NNPDF_PROFILE_PATH"] = str(profile)
    return content | {
        "parameters": {k: v for k, v in keys.items() if k in SharedParameters.model_fields},
        "trial_specs": {"hyperscan": "scan", "thermalization": 0, "number_of_trials": count},
    }


def prepared(runcard: str, folder: Path, peer: bool, trials: int) -> Path:
    changes = {"parameters.epochs": EPOCHS, "parameters.stopping_patience": 1.0}
    changes |= {"parallel_models": True, "maxcores": available_cores()}
    path = find_runcard(runcard)
    folder.mkdir(parents=True, exist_ok=True)
    card = folder.absolute() / path.name
    if card.exists() and card.samefile(path):
        sys.exit("--work must be another folder than the runcard's")
    content = overridden(read_content(path), changes)
    if trials and peer and "NNPDF_PROFILE_PATH" not in os.environ:
        sys.exit("--trials needs NNPDF_PROFILE_PATH")
    YAML(typ="safe", pure=True).dump(
        with_trials(content, trials, card.parent) if trials else content, card
    )
    if peer and not (folder / card.stem / "md5").exists():
        seconds_of(folder, "vp-setupfit", card, "--no-net", "--no-eko-download")
    return card


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runcard")
    parser.add_argument("--replicas", type=int, default=10)
    parser.add_argument("--backends", nargs="+", choices=get_args(Backend), default=["tensorflow"])
    parser.add_argument("--device", choices=get_args(Device), default="auto")
    parser.add_argument("--trials", type=int, default=0)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="without n3fit")
    parser.add_argument("--work", type=Path, help="keep what vp-setupfit writes here, for later")
    options = parser.parse_args()

    with ExitStack() as stack:
        folder = options.work or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        card = prepared(options.runcard, folder, not options.alone, options.trials)
        problem, rates, replicas = problem_of(str(card), {}), [], options.replicas
        sides: dict[str, Callable[[], Times]] = {}
        ours: list[Ours] = []

        def sample_ours() -> None:
            for own in ours:
                own.sample()

        if not options.alone:
            sides[PARALLEL] = partial(time_n3fit, card, replicas, options.device, sample_ours)
        for backend in options.backends if options.turns else ():
            job = Job(problem, "parallel", backend, options.device, threads=available_cores())
            with Worker(products := replace(job, fit="arithmetic:Products")) as worker:
                rates.append(worker.fit(products, Products).rate())
            warm = stack.enter_context(Worker(job)).fit(job, Fit)
            ours.append(Ours(card, replicas, job, warm))
            sides[ours[-1].name] = ours[-1].times
        if not options.alone:
            sides["n3fit, sequential"] = partial(time_n3fit, card, 1, "cpu", lambda: None)

        times: dict[str, list[Times]] = {name: [] for name in sides}
        for turn in range(options.turns):
            for name, side in sides.items():
                times[name].append(side())
                print(f"turn {turn + 1}, {name}: {times[name][-1]}", flush=True)
    if options.turns:
        needed = statistics.mean(operations(problem.of_replica(n)) for n in problem.examples)
        report(times, needed, max(rates))


def report(times: dict[str, list[Times]], needed: float, rate: float) -> None:
    print(f"\n{available_cores()} cores; medians, with the lowest and highest turn")
    print(f"limit: {needed:.3g} operations at {rate:.3g} a second, {1e3 * needed / rate:.3g} ms")
    for name, turns in times.items():
        print(f"\n{name}")
        print(f"  ms per replica and epoch  {spread([1e3 * own.per_epoch for own in turns])}")
        print(f"  times the limit           {spread([t.per_epoch * rate / needed for t in turns])}")
        print(f"  seconds outside           {spread([own.outside for own in turns])}")
        for peer in (other for other in times if "n3fit" in other and "n3check" in name):
            pairs = list(zip(times[peer], turns, strict=True))
            ratios = spread([theirs.per_epoch / ours.per_epoch for theirs, ours in pairs])
            print(f"  faster than {peer}: per epoch {ratios}", end="")
            outside = spread([theirs.outside / ours.outside for theirs, ours in pairs])
            print(f", outside {outside}" if peer == PARALLEL else "")


if __name__ == "__main__":
    main()
