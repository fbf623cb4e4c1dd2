"""Say what a run would do, from its runcard and options alone."""

from collections.abc import Iterator

from n3check.core.errors import BadInput
from n3check.core.words import ranges
from n3check.driver.request import Request
from n3check.driver.setup import Setup
from n3check.driver.subjects.case import read_runcard
from n3check.driver.subjects.choice import runcard_keys
from n3check.formats.runcard.reader import blaming, objections, overridden, selects_minibatch


def planned(request: Request) -> Iterator[str]:
    """No data are read, no worker starts and no file is written."""
    try:
        setup = Setup.of(request)
    except BadInput:
        if request.subject == "stacked" or (
            request.reference == "independent" and not request.hyperopt
        ):
            _refuse_all_keys(request)
        raise
    case, subject = setup.case, str(request.subject)
    rows = [("runcard", str(case.path or "none")), ("subject", subject)]
    if subject == "n3fit":
        rows += [("reference", request.reference or "n3fit, one replica at a time")]
        rows += [("scan", f"{request.hyperopt} trials, each fold")] if request.hyperopt else []
    # A user's models tell their own replicas and checks, once they are built.
    unless = ", unless the models say otherwise" * (":" in subject)
    if not unless:
        setup.require_repeat()
    rows += [("replicas", ranges(case.options.replicas) + unless)]
    rows += [("checks", ", ".join(setup.checks) + unless), *(("note", own) for own in case.notes)]
    yield from (f"{label:10}  {text}" for label, text in rows)
    judge = "; n3fit itself judges the runcard when it runs" * (subject == "n3fit")
    yield f"nothing was run{judge}"


def _refuse_all_keys(request: Request) -> None:
    """A run names only the first, so that mending a runcard would take many."""
    path, content = read_runcard(request)
    with blaming(path):
        content = overridden(content, runcard_keys(request), any_key=True)
    refused, ignored = ([], []) if selects_minibatch(content) else objections(content, path.parent)
    if refused:
        rows = [*(f"refused  {own}" for own in refused), *(f"ignored  {own}" for own in ignored)]
        raise BadInput("\n    ".join([f"{path}: cannot be run as it is", *rows])) from None
