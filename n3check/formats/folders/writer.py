"""Write a fit folder as n3fit does, for NNPDF's tools.

`filter.yml` is the runcard as it was trained, with the options applied, `parallel_models` set to
the mode, and the theory and t0 PDF of the data. Each `nnfit/replica_r/` has three files:

- `NAME.exportgrid` has x f(x) at Q0 for 14 partons, on 196 nodes from 1e-9 to 1 that are even in ln
  x + 30x. Quarks that are not active at Q0 are zero. The reference's model evaluates it on the CPU,
  in the fit's precision.
- `chi2exps.log` has the replica's own losses and total validation χ² at every 100th epoch. Unlike
  n3fit's, it has no χ² for each experiment.
- `NAME.json` has n3fit's keys, with `status` and `made_by` besides. `best_epoch` counts from 0, and
  is the last epoch if none improved. `stop_epoch` is the number of epochs run. `arc_lengths` are
  those of x² f(x) from 1e-6 to 1, by validphys's rule. `integrability` sums |x f(x)| at 1e-9, 1e-8
  and 1e-7. `timing` is the wall time of all replicas together. A replica whose χ², or whose PDF
  below x = 1, is not finite gets `POS_VETO`.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from n3check.formats.folders.destination import write_new_folder
from n3check.formats.folders.exportgrid import Export, FittingScale, export_of, exportgrid_text
from n3check.formats.runcard.scan import trial_summary
from n3check.formats.runcard.schema import Runcard
from n3check.formats.runcard.scopes import in_force
from n3check.formats.runcard.yaml_text import as_yaml
from n3check.probe.trace import Losses, Trace

_LOGGED_EVERY = 100  # epochs


@dataclass(frozen=True, eq=False)
class FinishedFit:
    """All that a folder is made from."""

    runcard: dict[str, Any]  # its keys, as they were trained
    card: Runcard  # with its trials
    scale: FittingScale
    trace: Trace
    x: np.ndarray  # `needed_x()`
    pdfs: Mapping[int, np.ndarray]  # each replica's x f(x): (FLAVOURS, x)
    fault: str | None = None  # the one that was planted


def write_folder(fit: FinishedFit, path: Path) -> None:
    write_new_folder(path, _files(fit, path.name))


def _files(fit: FinishedFit, name: str) -> Iterator[tuple[str, str]]:
    version = fit.trace.environment["versions"]["n3check"]
    maker = f"n3check {version}" if version else "n3check"
    planted = f", with the fault {fit.fault} planted" if fit.fault else ""
    made_by = f"{maker}, not n3fit: a {fit.trace.mode} fit{planted}"
    yield "filter.yml", f"# Made by {made_by}.\n{_runcard_text(fit)}"
    for number, replica in fit.trace.replicas.items():
        export = export_of(fit.x, fit.pdfs[number], fit.scale.quarks)
        grid, folder = exportgrid_text(number, fit.scale, export.grid), f"nnfit/replica_{number}"
        summary = {"made_by": made_by} | _summary(fit, number, export)
        yield f"{folder}/{name}.exportgrid", f"# Made by {made_by}.\n{grid}"
        yield f"{folder}/{name}.json", json.dumps(summary, indent=2) + "\n"
        yield f"{folder}/chi2exps.log", json.dumps(_loss_log(replica.history), indent=2) + "\n"


def _runcard_text(fit: FinishedFit) -> str:
    """`parallel_models` says how the fit ran."""
    return as_yaml(in_force(fit.runcard, {"parallel_models": fit.trace.mode == "parallel"}))


def _summary(fit: FinishedFit, number: int, export: Export) -> dict[str, Any]:
    replica, card = fit.trace.replicas[number], fit.card
    status, stop, best = replica.outcome
    assert stop is not None, "only a fit that has ended is written"
    results, weights = replica.results, fit.trace.layout.unpack(replica.weights)
    if not (export.finite and np.isfinite(list(results.values())).all()):
        status = "nan"
    return {
        "status": status,
        "preprocessing": [
            {
                "fl": flavour.fl,
                "smallx": weights[f"alpha/{flavour.fl}"].item(),
                "largex": weights[f"beta/{flavour.fl}"].item(),
                "trainable": flavour.trainable,
            }
            for flavour in card.fitting.basis
        ],
        # n3fit counts the epochs that were run, but gives the best one's index.
        "stop_epoch": int(stop) + 1,
        "best_epoch": int(stop if best is None else best),
        "erf_tr": float(results["training chi2"]),
        "erf_vl": float(results["validation chi2"]),
        "chi2": float(results["experimental chi2"]),
        "pos_state": "POS_PASS" if status == "good" else "POS_VETO",
        "arc_lengths": export.arc_lengths,
        "integrability": export.integrability,
        # One timing for all replicas is how a reader tells that they were trained together.
        "timing": {"walltime": {"Total": fit.trace.seconds}},
        "hyperparameters": trial_summary(card.parameters_of(number))
        if card.trial_specs
        else "from runcard",
        "version": _versions(fit.trace.environment),
    }


def _versions(environment: dict[str, Any]) -> dict[str, str]:
    """Keras's is spelt as by n3fit, so that a comparison finds the same release to be the same."""
    versions = {name: own or "unknown" for name, own in environment["versions"].items()}
    return versions | {"keras": f"{versions['keras']} backend={environment['backend']!r}"}


def _loss_log(history: Losses) -> dict[int, Any]:
    return {
        epoch + 1: {
            "training_loss": float(history.training[epoch]),
            "validation_loss": [float(history.validation[epoch])],
            "validation_chi2s": {"total": float(history.score[epoch])},
        }
        for epoch in range(_LOGGED_EVERY - 1, history.epochs, _LOGGED_EVERY)
    }
