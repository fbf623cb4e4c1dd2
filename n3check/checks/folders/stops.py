"""`stopping`, for two folders: epochs that no rounding can explain, and each replica's figures."""

from collections.abc import Iterator
from typing import Any

from n3check.core.quantity import Kind, Quantity
from n3check.core.result import CheckResult, Divergence
from n3check.core.words import aligned
from n3check.formats.folders.folder import FitFolder

NAME = "stopping"
_ROWS = 10
_BLOCK = 100  # n3fit rounds a longer budget down to a multiple of this
_COLUMNS = ("best epoch", "experimental chi2", "training chi2", "validation chi2", "status")
_ADVICE = (
    "No rounding moves a replica's budget. With trial_specs, n3fit gives a whole stack the epochs "
    "and the optimizer of its first replica; `n3check run --subject n3fit` can confirm that."
)


def check_stopping(subject: FitFolder, reference: FitFolder) -> CheckResult:
    common = [number for number in subject.finished if number in reference.finished]
    rows = {
        n: {"subject": _figures(subject, n), "reference": _figures(reference, n)} for n in common
    }
    ours, theirs = list(_divergences(subject)), list(_divergences(reference))
    first = dict.fromkeys([*(found.replica for found in ours), *common])
    shown = {n: rows[n] for n in first if n in rows and n is not None}
    details = {"replicas": rows, "table": _table(shown)}
    if ours:
        return CheckResult.failed(NAME, ours[0], **details)
    if theirs:
        return CheckResult(
            NAME, "error", f"in the reference, {theirs[0].headline}", details=details
        )
    summary = "a folder holds no losses to replay the rule on; no replica has left its budget"
    return CheckResult(NAME, "skip", summary, details=details)


def _setting(side: FitFolder, number: int, key: str) -> float | None:
    parameters = side.settings.get("parameters")
    value = (
        (parameters if isinstance(parameters, dict) else {}) | side.finished[number].trial
    ).get(key)
    return value if isinstance(value, int | float) and 0 <= value < 1e18 else None


def _divergences(side: FitFolder) -> Iterator[Divergence]:
    budgets = {n: int(own) for n in side.finished if (own := _setting(side, n, "epochs"))}
    run = {number: budget // _BLOCK * _BLOCK or budget for number, budget in budgets.items()}
    for number, budget in budgets.items():
        replica, share = side.finished[number], _setting(side, number, "stopping_patience")
        best, ended = replica.best_epoch, replica.epochs_run
        if best >= budget:
            limit = f"below its budget of {budget} epochs"
            quantity = Quantity(Kind.BEST_EPOCH)
            yield Divergence.of(number, best, quantity, best, limit, _ADVICE, tolerance=None)
        elif side.stacked and ended and share is not None and ended in run.values():
            # A NaN may end a fit at any epoch, but not just at the end of another replica's budget.
            waited = best + int(budget * share) + 2 if replica.passed else budget
            if ended < (due := min(run[number], waited)):
                quantity, limit = Quantity(Kind.OTHER, "number of epochs"), f"at least {due}"
                yield Divergence.of(
                    number, ended - 1, quantity, ended, limit, _ADVICE, tolerance=None
                )


def _figures(side: FitFolder, number: int) -> dict[str, Any]:
    own = side.finished[number]
    status = "POS_PASS" if own.passed else "POS_VETO"
    return {"best epoch": own.best_epoch, **own.chi2, "status": status}


def _table(rows: dict[int, dict[str, dict[str, Any]]]) -> list[str]:
    def cell(sides: dict[str, dict[str, Any]], name: str) -> str:
        values = (own[name] for own in sides.values())
        return " | ".join(f"{v:.4g}" if isinstance(v, float) else str(v) for v in values)

    cells: list[tuple[str, ...]] = [("replica", *_COLUMNS)]
    cells += [(str(n), *(cell(rows[n], name) for name in _COLUMNS)) for n in list(rows)[:_ROWS]]
    more = f"; report.json has all {len(rows)} replicas" * (len(rows) > _ROWS)
    return [f"subject | reference{more}", *aligned(cells)] if rows else []
