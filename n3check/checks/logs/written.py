"""Give a step that was counted through as its log writes it."""

from dataclasses import replace

import numpy as np

from n3check.core.result import CheckResult, Report
from n3check.formats.logs.log import Restarts


def as_written(report: Report, restarts: Restarts | None) -> Report:
    if restarts is None:
        return report

    def rewritten(check: CheckResult) -> CheckResult:
        if not check.divergence or (counted := check.divergence.epoch) is None:
            return check
        epoch, step = (int(own) for own in restarts.written(np.array(counted)))
        return replace(
            check,
            summary=f"{check.summary} (step {counted} is step {step} of epoch {epoch})",
            divergence=replace(check.divergence, epoch=step),
            details=check.details | {"in_epoch": epoch, "counted_step": counted},
        )

    return replace(report, checks=tuple(map(rewritten, report.checks)))
