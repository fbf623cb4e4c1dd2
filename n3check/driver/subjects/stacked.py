"""n3check's own stacked NNPDF fit, on a runcard."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

from n3check.core.account import Entry, left_out
from n3check.core.job import Changes, Problem, Swap
from n3check.core.quantity import Quantity
from n3check.core.result import Divergence
from n3check.driver.request import Request
from n3check.driver.subjects.case import Case, Jobs, Notify, job_of, read_runcard, with_reference
from n3check.driver.subjects.minibatch import Minibatch
from n3check.fits.faults import find_fault
from n3check.fits.pdf.footprint import require_memory
from n3check.fits.pdf.problem import PdfProblem
from n3check.fits.pdf.source import bundle_path, load_data
from n3check.fits.pdf.trials import with_trials
from n3check.formats.bundle import Bundle
from n3check.formats.runcard.options import Options
from n3check.formats.runcard.reader import (
    LoadedRuncard,
    content_of,
    load_runcard,
    selects_minibatch,
    validated,
)
from n3check.launch.pool import Pool
from n3check.launch.source import HERE, Source
from n3check.probe.training import StoppingRule, Training


def stacked_case(request: Request, keys: dict[str, Any]) -> Case:
    """The runcard tells which of the two shipped fits it is for."""
    path, content = read_runcard(request)
    minibatch = selects_minibatch(content)
    fault = None if request.fault is None else find_fault(request.fault, minibatch)
    if minibatch:
        return Minibatch.of(path, content, keys, fault)
    return StackedCase(load_runcard(path, keys, content), fault)


def read_data(runcard: LoadedRuncard, notify: Notify, python: str | None = None) -> Bundle:
    for note in runcard.notes:
        notify(f"{runcard.path}: {note}")
    return load_data(runcard, notify, python)


@dataclass(frozen=True)
class _MadeThere:
    """Becomes a `PdfProblem` in the worker, so that the subject's own commit derives it."""

    runcard: LoadedRuncard
    bundle: Bundle
    wire_name = "PdfProblemOf"

    @property
    def training(self) -> Training:
        return self.runcard.card.networks[0].training(self.runcard.card.double_precision)


@dataclass
class StackedCase(Case):
    runcard: LoadedRuncard
    fault: Swap | None = None
    _bundle: Bundle | None = field(default=None, repr=False)
    source: Source = HERE

    def __post_init__(self) -> None:
        self.path, self.notes = self.runcard.path, self.runcard.notes
        self.notes += (self._unstacked,) * bool(self._unstacked)

    @property
    def _unstacked(self) -> str:
        """Why no replica shares its stack, if trials are the reason."""
        specs, replicas = self.runcard.card.trial_specs, self.options.replicas
        count = specs.number_of_trials if specs else 1
        if not 1 < len(replicas) == len({number % count for number in replicas}):
            return ""
        return (
            "each of these replicas has a trial, and so a stack, of its own; to stack some, use "
            f"--replicas {replicas[0]},{replicas[0] + count}"
        )

    @property
    def options(self) -> Options:
        return self.runcard.card.n3check

    @property
    def flags(self) -> list[str]:
        return (["--fault", self.fault.name] if self.fault else []) + self.source.flags

    @property
    def content(self) -> dict[str, Any]:  # type: ignore[override]  # it is never set
        content = content_of(self.runcard.card)
        if file := bundle_path(self.runcard):
            content["n3check"]["data"] = str(file.absolute())
        return content

    def problem(self, pool: Pool, notify: Notify) -> PdfProblem:
        self.runcard = with_trials(self.runcard)
        self._bundle = self._bundle or read_data(self.runcard, notify)
        self.source.require_n3check()
        require_memory(self.runcard, self._data())
        return PdfProblem.of(self.runcard, self._data())

    def _data(self) -> Bundle:
        assert self._bundle
        names = self.runcard.card.set_names["dataset_inputs"]
        datasets = tuple(dataset for dataset in self._bundle.datasets if dataset.name in names)
        return replace(self._bundle, datasets=datasets)

    def jobs(self, problem: Problem) -> Jobs:
        subject, reference, stock = with_reference(
            job_of(problem, self.options, "parallel", self.fault)
        )
        if self.source.checkout:
            assert isinstance(problem, PdfProblem)
            anew = _MadeThere(replace(self.runcard, card=problem.card, ignored=()), self._data())
            subject = replace(subject, problem=cast(Problem, anew))
        return Jobs(self.source.subject(subject), reference, self.source.judge(stock))

    def account(self, check: str, subject: dict[str, Any]) -> list[Entry]:
        alone = [left_out("any coupling within a stack", why) for why in [self._unstacked] if why]
        return [*(key.on_both_sides() for key in self.runcard.ignored), *alone]

    def at(self, source: Source) -> Self:
        return replace(self, source=source)

    def changed(self, changes: Changes) -> Self:
        card = validated(content_of(self.runcard.card), changes, self.runcard.path.parent)
        # Prepared noise and covariances depend on all datasets at once, so they are read anew.
        anew = self.runcard.card.data_keys and "dataset_inputs" in changes
        bundle = None if anew else self._bundle
        return replace(self, runcard=replace(self.runcard, card=card), _bundle=bundle)

    def cuts(self, divergence: Divergence) -> list[list[Changes]]:
        quantity, card = divergence.typed, with_trials(self.runcard).card
        own = card.parameters_of(divergence.replica or self.options.replicas[0])
        section = "trial_specs.override" if card.trial_specs else "parameters"
        epochs = fewer_epochs(own.training(card.double_precision).rule, divergence, section)
        return [list(self._datasets(quantity)), list(self._penalties(quantity)), list(epochs)]

    def _datasets(self, quantity: Quantity) -> Iterator[Changes]:
        """One dataset, then two: first those that the failure names, then the small ones."""
        assert self._bundle
        if self._bundle.setup and self.options.data:  # only an installation can prepare others
            return
        ranked = sorted(
            (dataset for dataset in self._bundle.datasets if dataset.central.size),
            key=lambda d: (
                not quantity.concerns(d.name),
                not quantity.concerns(d.experiment),
                d.central.size == 1,
                d.central.size,
            ),
        )
        entries = content_of(self.runcard.card)["dataset_inputs"]
        for chosen in (ranked[:1], [ranked[0], ranked[-1]]):
            names = {dataset.name for dataset in chosen}
            if len(chosen) < len(entries):
                yield {"dataset_inputs": [entry for entry in entries if entry["dataset"] in names]}

    def _penalties(self, quantity: Quantity) -> Iterator[Changes]:
        """Only those that the failure names."""
        card = self.runcard.card
        sets = {
            "positivity.posdatasets": card.positivity.posdatasets,
            "integrability.integdatasets": card.integrability.integdatasets,
        }
        changes = {
            key: [entry.model_dump() for entry in entries if quantity.concerns(entry.dataset)]
            for key, entries in sets.items()
            if not all(quantity.concerns(entry.dataset) for entry in entries)
        }
        if changes:
            yield changes


def fewer_epochs(
    rule: StoppingRule, divergence: Divergence, section: str = "parameters"
) -> Iterator[Changes]:
    """Up to the failure, a little further, then up to a stop; the patience stays as it was."""
    epoch = 0 if divergence.replica is None else divergence.epoch or 0  # scripts need no fit
    for epochs in (epoch + 1, epoch + 10, epoch + 10 + rule.patience):
        if epochs < rule.epochs:
            share = min((rule.patience + 0.5) / epochs, 1)
            yield {f"{section}.epochs": epochs, f"{section}.stopping_patience": round(share, 9)}
