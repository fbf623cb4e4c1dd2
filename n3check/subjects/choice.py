"""From the options of a front to the case that they ask for."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

from n3check.core.errors import BadInput, suggest
from n3check.core.job import Backend, Device
from n3check.faults import find_fault
from n3check.models.description import Models
from n3check.models.keras_fit import KerasFit
from n3check.runcard.options import parse_causes, parse_checks, parse_conditions, parse_replicas
from n3check.runcard.reader import (
    blaming,
    find_runcard,
    load_runcard,
    overridden,
    read_content,
    selects_minibatch,
)
from n3check.subjects.case import Case
from n3check.subjects.keras_models import KerasModels
from n3check.subjects.minibatch import Minibatch
from n3check.subjects.n3fit import Installation, N3fit, ReferenceKind
from n3check.subjects.source import Source
from n3check.subjects.stacked import StackedCase


class Choices(NamedTuple):
    """Options that stand for keys of the `n3check` section. None leaves a key as it is."""

    replicas: Any = None
    checks: Any = None
    device: str | None = None
    backend: str | None = None
    xfail: Any = None
    conditions: Any = None

    def over(self, overrides: Mapping[str, Any] | None) -> dict[str, Any]:
        merged = dict(overrides or {})
        for key, value in self._asdict().items():
            if value is not None:
                many = isinstance(value, Iterable) and not isinstance(value, str)
                merged[f"n3check.{key}"] = _parsed(
                    key, _PARSERS[key], list(value) if many else value
                )
        return merged


def _one_of(kind: Any) -> Callable[[Any], str]:
    def parse(name: Any) -> str:
        if name not in get_args(kind):
            raise ValueError(f"'{name}' is unknown; {suggest(str(name), get_args(kind))}")
        return str(name)

    return parse


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "replicas": parse_replicas,
    "checks": parse_checks,
    "device": _one_of(Device),
    "backend": _one_of(Backend),
    "xfail": parse_causes,
    "conditions": parse_conditions,
}


def _parsed(option: str, parse: Callable[[Any], Any], value: Any) -> Any:
    try:
        return parse(value)
    except ValueError as error:
        raise BadInput(f"--{option}: {error}") from None


def choose_case(
    runcard: str | Path | Models | KerasFit | None,
    subject: str | Models | KerasFit,
    overrides: Mapping[str, Any],
    fault: str | None = None,
    reference: str | None = None,
    n3fit_python: str | Path | None = None,
    n3fit_checkout: str | Path | None = None,
    out: str | Path | None = None,
    checkout: str | Path | None = None,
) -> Case:
    if checkout is not None:
        if not Path(checkout).is_dir():
            raise BadInput(f"--checkout: {checkout} is not a folder")
        if n3fit_checkout is not None:
            raise BadInput("--checkout: takes the place of --n3fit-checkout; give one of them")
        case = choose_case(runcard, subject, overrides, fault, reference, n3fit_python, None, out)
        return case.at(Source(Path(checkout).resolve()))
    if isinstance(runcard, Models | KerasFit):
        subject = runcard
        runcard = None
    for_n3fit = {"n3fit-python": n3fit_python, "n3fit-checkout": n3fit_checkout}
    for option, value in (for_n3fit | {"reference": reference}).items():
        if value is not None and subject != "n3fit":
            raise BadInput(f"--{option}: applies only to --subject n3fit")
    if fault is not None and subject != "stacked":
        raise BadInput("--fault: faults are planted in n3check's own fit; use --subject stacked")

    if isinstance(subject, Models | KerasFit) or ":" in str(subject):
        return KerasModels.of(
            subject, None if runcard is None else find_runcard(runcard), overrides
        )
    if subject not in ("stacked", "n3fit"):
        hint = suggest(str(subject), ("stacked", "n3fit", "module:name"))
        raise BadInput(f"--subject: '{subject}' is unknown; {hint}")
    if runcard is None:
        raise BadInput(f"the subject '{subject}' needs a runcard")

    path = find_runcard(runcard)
    with blaming(path):
        content = read_content(path)
    if subject == "stacked":
        minibatch = selects_minibatch(content)
        planted = None if fault is None else find_fault(fault, minibatch)
        if minibatch:
            return Minibatch.of(path, content, overrides, planted)
        return StackedCase(load_runcard(path, overrides, content), planted)

    with blaming(path):
        content = overridden(content, overrides, any_key=True)
    installation = Installation(
        None if n3fit_python is None else str(n3fit_python),
        None if n3fit_checkout is None else Path(n3fit_checkout).resolve(),
    )
    kind = _parsed("reference", _one_of(ReferenceKind), reference or "n3fit")
    return N3fit(path, content, kind, installation, None if out is None else Path(out))
