"""A stack of replicas in NumPy alone, as a program in someone else's Python would offer it."""

import sys

import numpy as np
from n3check_probe.observed import Ending, ObservedFit
from n3check_probe.trace import Layout, Outcome
from n3check_probe.training import StoppingRule, Training
from n3check_probe.watcher import Epoch


class Parabolas:
    """Replica n descends from n on the loss w², with a learning rate of 1/4."""

    layout = Layout({"w": (1,)}, {}, ("w",), ("loss",), ("loss",))

    def __init__(self, replicas):
        self._start = np.array(replicas, float)[:, None]

    def environment(self):
        loaded = any(name.partition(".")[0] == "n3check" for name in sys.modules)
        return {"python": sys.version_info[:2], "numpy": np.__version__, "n3check": loaded}

    def reset(self):
        self._state = self._start

    def state(self):
        return self._state

    def load(self, states):
        self._state = states

    def inputs(self):
        return [{} for _ in self._start]

    def step(self, epoch):
        before, after = self._state, self._state / 2
        self._state, loss = after, after[:, 0] ** 2
        return Epoch(before, after, before**2, 2 * abs(before), loss, after**2, loss, after[:, :0])

    def train(self, watcher):
        for epoch in range(Problem.training.rule.epochs):
            watcher.add(self.step(epoch))
        return Ending([Outcome("good", epoch, epoch)] * len(self._start), self._state, {}, {})


class Problem:
    training, settings = Training("float64", {}, 1.0, StoppingRule(3, 3)), {}

    def training_of(self, replica):
        return self.training


class Fit(ObservedFit):
    def __init__(self, problem, progress):
        super().__init__(Problem(), progress)

    def _build(self, replicas):
        return Parabolas(replicas)

    def echo(self, content):
        print("noise that must not reach the wire")
        return content
