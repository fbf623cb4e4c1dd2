"""Write the smallest runcard that still shows a failure."""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from n3check.core.errors import BadInput
from n3check.core.files import replacing
from n3check.core.result import CheckResult, Divergence
from n3check.diagnose.shrink import Changes, shrink
from n3check.pdf.bundle import Bundle
from n3check.pdf.problem import PdfProblem
from n3check.pdf.source import bundle_path
from n3check.runcard.reader import LoadedRuncard, content_of, validated

FILE_NAME = "reproducer.yml"


def write_reproducer(
    runcard: LoadedRuncard,
    bundle: Bundle,
    failure: CheckResult,
    run_check: Callable[[PdfProblem], CheckResult],
    path: Path,
) -> dict[str, int]:
    """Returns the size of the case, which was seen to fail in the same way."""
    divergence = failure.divergence
    assert divergence
    content = content_of(runcard.card)
    fixed: dict[str, Any] = {"n3check.checks": [failure.name]}
    if file := bundle_path(runcard):
        fixed["n3check.data"] = str(file.absolute())

    def fails(changes: Changes) -> bool:
        try:
            card = validated(content, {**fixed, **changes})
            names = card.set_names["dataset_inputs"]
            own = replace(bundle, datasets=tuple(d for d in bundle.datasets if d.name in names))
            found = run_check(PdfProblem.of(replace(runcard, card=card), own)).divergence
        except BadInput:  # too small to be a fit
            return False
        return found is not None and _kind(found) == _kind(divergence)

    cuts = [
        _replicas(runcard, divergence),
        _datasets(runcard, bundle, divergence),
        _penalties(runcard, divergence),
        _epochs(runcard, divergence),
    ]
    card = validated(content, {**fixed, **shrink([list(options) for options in cuts], fails)})
    text = io.StringIO()
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump({"description": f"Fails the check '{failure.name}'."} | content_of(card), text)
    with replacing(path) as partial:
        partial.write_text(text.getvalue(), encoding="utf-8")
    return {
        "replicas": len(card.n3check.replicas),
        "datasets": len(card.dataset_inputs),
        "epochs": card.parameters.epochs,
    }


def _kind(divergence: Divergence) -> str:
    return divergence.cause or divergence.quantity.split()[0]


def _replicas(runcard: LoadedRuncard, divergence: Divergence) -> Iterator[Changes]:
    """The replica alone, then with the first of the others."""
    stack = runcard.card.n3check.replicas
    own = divergence.replica if divergence.replica in stack else stack[0]
    neighbours = [number for number in stack if number != own]
    for chosen in ([own], [own, *neighbours[:1]]):
        if len(chosen) < len(stack):
            yield {"n3check.replicas": [number for number in stack if number in chosen]}


def _datasets(runcard: LoadedRuncard, bundle: Bundle, divergence: Divergence) -> Iterator[Changes]:
    """One dataset, then two: first those that the failure names, then the small ones."""
    words = f"{divergence.quantity} {divergence.stage}".split()
    filled = [dataset for dataset in bundle.datasets if dataset.central.size]
    ranked = sorted(
        filled,
        key=lambda d: (
            d.name not in words,
            d.experiment not in words,
            d.central.size == 1,
            d.central.size,
        ),
    )
    entries = content_of(runcard.card)["dataset_inputs"]
    for chosen in (ranked[:1], [ranked[0], ranked[-1]]):
        names = {dataset.name for dataset in chosen}
        if len(chosen) < len(entries):
            yield {"dataset_inputs": [entry for entry in entries if entry["dataset"] in names]}


def _penalties(runcard: LoadedRuncard, divergence: Divergence) -> Iterator[Changes]:
    """Only those that the failure names."""
    card, words = runcard.card, f"{divergence.quantity} {divergence.stage}".split()
    sets = {
        "positivity.posdatasets": card.positivity.posdatasets,
        "integrability.integdatasets": card.integrability.integdatasets,
    }
    changes = {
        key: [entry.model_dump() for entry in entries if entry.dataset in words]
        for key, entries in sets.items()
        if any(entry.dataset not in words for entry in entries)
    }
    if changes:
        yield changes


def _epochs(runcard: LoadedRuncard, divergence: Divergence) -> Iterator[Changes]:
    """Up to the failure, a little further, then up to a stop; the patience stays as it was."""
    parameters = runcard.card.parameters
    epoch = 0 if divergence.replica is None else divergence.epoch or 0  # scripts need no fit
    patience = int(parameters.epochs * parameters.stopping_patience)
    for epochs in (epoch + 1, epoch + 10, epoch + 10 + patience):
        if epochs < parameters.epochs:
            share = min((patience + 0.5) / epochs, 1)
            yield {"parameters.epochs": epochs, "parameters.stopping_patience": round(share, 9)}
