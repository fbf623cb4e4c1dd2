"""Train any members by their own steps. Those that are alike share one compiled program."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from n3check.fits.keras.batches import Table, mapped
from n3check.fits.keras.mapping import Logs, MappedSteps, Runs
from n3check.fits.keras.member import (
    blaming_data,
    has_loss,
    named_weights,
    optimizers_of,
    prepare,
)
from n3check.fits.keras.members import Member


class Group:
    """Like members. `values` holds each variable of the first, with a leading axis for all."""

    def __init__(self, members: Sequence[Member], tables: Sequence[Table]) -> None:
        self.members, self._tables, first = members, tables, members[0]
        self.model, sample = first.model, tables[0].sample()
        starts = [member.values(member.variables) for member in members]
        prepare(self.model, sample)
        with blaming_data(self.model, sample):
            self.steps = MappedSteps(
                self.model, sample, lambda: [*first.variables, *first.later_variables()]
            )
        self.variables = self.steps.variables
        later = first.values(self.variables[len(first.variables) :])
        self.values = [np.stack(own) for own in zip(*(s + later for s in starts), strict=True)]
        self._places = {id(variable): index for index, variable in enumerate(self.variables)}
        self.model.reset_metrics()
        self._metrics = {self.place(v): np.array(v.numpy()) for v in self.model.metrics_variables}
        self.weights = [self.place(weight) for weight in named_weights(self.model).values()]

    def place(self, variable: Any) -> int:
        return self._places[id(variable)]

    def run(self, source: str, epoch: int, active: np.ndarray) -> Logs:
        """One pass over a source of the members' tables. It leaves every bit of the inactive."""
        values = list(self.values)
        for place, blank in self._metrics.items():
            values[place] = np.broadcast_to(blank, values[place].shape)
        pairs = zip(self.members, self._tables, strict=True)
        each = [getattr(table, source).runs(member.seed, epoch) for member, table in pairs]
        for runs in zip(*each, strict=True):
            own: list[bool] = []

            def stacked(*arrays: np.ndarray, own: list[bool] = own) -> np.ndarray:
                own.append(any(array is not arrays[0] for array in arrays))
                return np.stack(arrays) if own[-1] else arrays[0]

            arrays = mapped(stacked, *(run.arrays for run in runs))
            together = Runs(arrays, tuple(own), np.stack([run.rows for run in runs]))
            values, logs = self.steps(source == "training", values, together, active)
        for place, (old, new) in enumerate(zip(self.values, values, strict=True)):
            self.values[place] = np.array(new, old.dtype)
            self.values[place][~active] = old[~active]
        return {name: np.array(value) for name, value in logs.items()}

    def links(self, index: int, optimizers: bool) -> list[tuple[int, Any]]:
        """A member's own variables, each with its place in `values`."""
        member = self.members[index]
        links = dict(enumerate(member.variables))
        if not optimizers:
            own = set(map(id, member.model.variables))
            return [(place, variable) for place, variable in links.items() if id(variable) in own]
        if self.model.optimizer.built and not member.model.optimizer.built:
            member.model.optimizer.build(member.model.trainable_variables)
            member.later_variables()
        for ours, theirs in zip(*map(optimizers_of, (self.model, member.model)), strict=True):
            links |= zip(map(self.place, ours.variables), theirs.variables, strict=False)
        return list(links.items())


class Groups:
    """The way of training that takes any model."""

    def __init__(self, members: Sequence[Member], tables: Sequence[Table], why: str) -> None:
        """`why` says what keeps the members from `MultiDense`."""
        slots: dict[tuple[str, str], list[int]] = {}
        sizes = {id(table): table.sizes() for table in {id(t): t for t in tables}.values()}
        for slot, (member, table) in enumerate(zip(members, tables, strict=True)):
            slots.setdefault((member.key, sizes[id(table)]), []).append(slot)
        self.groups = [
            (np.array(own), Group([members[s] for s in own], [tables[s] for s in own]))
            for own in slots.values()
        ]
        self._count, self.validates = len(members), has_loss(members[0].model)
        turns = self.groups[0][1].steps.in_turn
        self.method = f"side by side in one compiled step, as {turns}" if turns else "vectorised"
        if self.groups[1:]:
            models = len({member.key for member in members}) > 1
            unlike = "their settings or constants" if models else "the sizes of their data"
            self.method += f", in {len(self.groups)} groups that differ in {unlike}"
        self.method += f"; not as MultiDense, since {why}"

    def update(self, epoch: int, active: np.ndarray) -> tuple[Logs, np.ndarray]:
        """The members' own steps show no gradients."""
        return self.evaluate("training", epoch, active), np.zeros((self._count, 0))

    def evaluate(self, source: str, epoch: int, active: np.ndarray) -> Logs:
        """A log that a member lacks is NaN for it."""
        merged: Logs = {}
        for slots, group in self.groups:
            if active[slots].any():
                for name, values in group.run(source, epoch, active[slots]).items():
                    shape, kind = (self._count, *values.shape[1:]), np.result_type(values, "f")
                    merged.setdefault(name, np.full(shape, np.nan, kind))[slots] = values
        return merged

    def weights(self) -> np.ndarray:
        return self.read({id(group): group.weights for _, group in self.groups})

    def set_weights(self, rows: np.ndarray) -> None:
        self.write({id(group): group.weights for _, group in self.groups}, rows)

    def read(self, places: Mapping[int, list[int]]) -> np.ndarray:
        """(members, numbers), from each group's values at its places."""
        parts = [
            np.hstack([group.values[p].reshape(len(slots), -1) for p in places[id(group)]])
            for slots, group in self.groups
        ]
        return np.vstack(parts)[np.argsort(np.hstack([slots for slots, _ in self.groups]))]

    def write(self, places: Mapping[int, list[int]], rows: np.ndarray) -> None:
        """The rows may end before the places do."""
        for slots, group in self.groups:
            start = 0
            for place in places[id(group)]:
                old = group.values[place]
                if (stop := start + old[0].size) <= rows.shape[1]:
                    new = rows[slots, start:stop].reshape(old.shape)
                    group.values[place] = new.astype(old.dtype)
                start = stop

    def lend(self, chosen: np.ndarray, optimizers: bool) -> None:
        """Give these members' own models their present values."""
        for group, index in self._each(chosen):
            for place, variable in group.links(index, optimizers):
                variable.assign(group.values[place][index])

    def take_back(self, chosen: np.ndarray) -> None:
        """Take what has been done to the models since they were lent."""
        for group, index in self._each(chosen):
            for place, variable in group.links(index, True):
                group.values[place][index] = variable.numpy()

    def _each(self, chosen: np.ndarray) -> list[tuple[Group, int]]:
        return [(g, i) for slots, g in self.groups for i in np.flatnonzero(chosen[slots]).tolist()]
