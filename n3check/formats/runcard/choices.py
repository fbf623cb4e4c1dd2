"""Keys whose value is one of some names, and the names that only n3fit can train."""

from typing import Any

from pydantic import AfterValidator

from n3check.core.errors import suggest

#: Ends the refusal of anything that n3fit can train and n3check's own fits cannot.
ONLY_N3FIT = "not supported by n3check's own fit and reference; use --subject n3fit"
#: Values of several keys that ask for such a fit.
_N3FIT_NAMES = {
    **dict.fromkeys(
        ("POLARIZED_EVOL", "POLARIZED_EVOL_CMP", "POLARIZED_FLAVOURPC", "TSR"), "polarised fits are"
    ),
    "dense_per_flavour": "a network for each flavour is",
}


def refuse_if_only_n3fit(name: str) -> None:
    if name in _N3FIT_NAMES:
        raise ValueError(f"is '{name}', and {_N3FIT_NAMES[name]} {ONLY_N3FIT}")


def one_of(what: str, names: Any) -> AfterValidator:
    def validate(name: str) -> str:
        if name not in names:
            refuse_if_only_n3fit(name)
            raise ValueError(
                f"the {what} '{name}' is unknown or unsupported; {suggest(name, names)}"
            )
        return name

    return AfterValidator(validate)
