"""Decide about the keys that the schema does not hold: ignore them, or refuse them by name."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple

from n3check.core.account import Entry, assumed, left_out, unexplained
from n3check.core.errors import BadInput, suggest
from n3check.formats.runcard import schema
from n3check.formats.runcard.choices import ONLY_N3FIT
from n3check.formats.runcard.data_keys import DATA_KEYS, OF_CUTS, SECTIONS, TOLERATED, is_idle
from n3check.formats.runcard.options import Options, Tolerances
from n3check.formats.runcard.parameters import OF_TRIALS, Multiplier
from n3check.formats.runcard.schema import subsection
from n3check.formats.runcard.scopes import in_scope
from n3check.formats.runcard.section import Section

#: Keys that n3fit reads only under `--hyperopt`.
HYPEROPT = ("kfold", "hyperscan_config", "hyperscan")

#: Keys of n3fit that leave a replica's training as it is.
IGNORED = {
    "description", "maxcores", "debug", "tensorboard", "save", "savepseudodata", "sampling",
    "parallel_models", "custom_group", "meta", "lhagrid", "pos", "mutsize", "mutprob", *HYPEROPT,
}  # fmt: skip

#: Unless these have these values, n3fit trains another fit, or vp-setupfit fails. Runcards with
#: them have always been accepted, so they make the verdict `untested` and are not refused.
UNFOLLOWED = {"use_t0": True, "fakedata": False}

#: Keys that look as if they change the training, but that n3fit 4.1.5 drops.
DROPPED = {"regularizer", "regularizer_args", "momentum", "nesterov", "threshold_positivity"}

#: Keys that change the training in a way that n3check does not follow.
UNSUPPORTED = {
    "fiatlux": "QED fits are",
    "positivity_bound": "polarised fits are",
    "hyperopt": "hyperopt is",
    "interpolation_points": "this old name of feature_scaling_points is",
    "allow_legacy_names": "old dataset names are",
    "sys": "old dataset names are",
}

_TOP = "the top level"
#: Keys that change the fit, and so are not ignored in another section.
_PLACES = {
    "load": _TOP,
    "load_weights_from_fit": _TOP,
    "trial_specs": _TOP,
    "feature_scaling_points": "parameters",
}

#: Keys of validphys's reports, which only look like misspelt keys of a fit.
_OF_REPORTS = ("dataset_input", "theoryids")

#: Keys of the `n3check` section that earlier releases ignored elsewhere, so they still are.
_ONCE_IGNORED = ("xfail", "fit", "conditions")

#: n3fit looks a key up at the top level and in each of these, and the last that has it wins.
#: So a key in the wrong one still takes effect.
SCOPES: dict[str, type[Section]] = {
    "datacuts": schema.DataCuts,
    "theory": schema.Theory,
    "fitting": schema.Fitting,
}
_SHARED_SCOPE: dict[str, type[Section]] = {_TOP: schema.Runcard, **SCOPES}

Kind = Literal["unknown", "handed", "dropped", "unfollowed", "hyperopt"]

_NOTES: dict[Kind, str] = {
    "unknown": "is not a key that n3check knows, and is ignored",
    "handed": "is not a key that n3check knows; only validphys gets it, to prepare the data",
    "dropped": "is ignored, as in n3fit 4.1.5",
    "unfollowed": "changes the fit in n3fit, and n3check's own fits do not follow it",
    "hyperopt": "is ignored, as in n3fit without --hyperopt; no fold or trial is trained",
}
_HARMLESS: dict[Kind, str] = {
    "unknown": "n3check does not know it, and both sides ignore it alike; if n3fit reads it, the "
    "fit that was checked is not quite the runcard's",
    "handed": "n3check does not know it, and follows it only as far as it shapes the data",
    "dropped": "n3fit 4.1.5 makes no use of it either",
    "hyperopt": "no fold or trial was trained: without --hyperopt n3fit trains the plain fit, on "
    "all datasets, and only that was checked",
}


class IgnoredKey(NamedTuple):
    path: str
    kind: Kind

    @property
    def note(self) -> str:
        return f"{self.path} {_NOTES[self.kind]}"

    def on_both_sides(self) -> Entry:
        """It cannot part the two sides, but they may both train another fit than was asked for."""
        if self.kind in _HARMLESS:
            return left_out(f"the key {self.path}", _HARMLESS[self.kind])
        return unexplained(
            f"the key {self.path}",
            "it changes the fit in n3fit but not in n3check, so the fit that was checked is not "
            "the runcard's; remove it, or use --subject n3fit",
        )

    def in_the_reference(self) -> Entry:
        """The subject is n3fit, and may follow it."""
        return assumed(
            f"the key {self.path}",
            "n3fit may follow it, and the independent reference does not; remove it, or use "
            "--reference n3fit",
        )


def review(
    content: Any, section: type[Section] = schema.Runcard, path: str = ""
) -> Iterator[IgnoredKey]:
    """Raise `BadInput` for a key that must not be ignored; yield those worth a word."""
    for found in survey(content, section, path):
        if isinstance(found, BadInput):
            raise found
        yield found


def survey(
    content: Any, section: type[Section] = schema.Runcard, path: str = ""
) -> Iterator[IgnoredKey | BadInput]:
    """Every key that the schema does not hold and that is worth a word, or a refusal."""
    if isinstance(content, list) and path:
        for index, item in enumerate(content):
            if isinstance(item, dict):
                yield from survey(item, section, f"{path[:-1]}[{index}].")
    elif isinstance(content, dict):
        if (
            section is schema.Runcard
            and isinstance(specs := content.get("trial_specs"), dict)
            and specs
        ):
            yield from _beside_trials(content.get("parameters"))
        for key, value in content.items():
            if (section, key) == (schema.Runcard, "sum_rules"):
                if isinstance(fitting := content.get("fitting"), dict) and key in fitting:
                    yield IgnoredKey(key, "dropped")
            elif (section, key) == (schema.Runcard, "closuretest") and isinstance(value, dict):
                yield from _refusals_in_closuretest(value)
            elif key not in section.model_fields:
                try:
                    if kind := _other_key(str(key), value, section, f"{path}{key}"):
                        yield IgnoredKey(f"{path}{key}", kind)
                except BadInput as refusal:
                    yield refusal
            elif inner := subsection(section, key):
                yield from survey(value, inner, f"{path}{key}.")


def _beside_trials(parameters: Any) -> Iterator[IgnoredKey | BadInput]:
    for key, value in parameters.items() if isinstance(parameters, dict) else ():
        if key in OF_TRIALS:
            yield BadInput(
                f"parameters.{key}: each trial sets this; to change it for all trials, use "
                "trial_specs.override"
            )
        elif key == "positivity" and isinstance(value, dict) and value.get("initial"):
            yield IgnoredKey("parameters.positivity.initial", "dropped")


def _other_key(key: str, value: Any, section: type[Section], path: str) -> Kind | None:
    known = section.model_fields
    if section in (Options, Tolerances):
        raise BadInput(f"{path}: unknown key; {suggest(key, known)}")
    if key in HYPEROPT and value:
        return "hyperopt"
    if key in IGNORED:
        return None
    if key == "use_cuts" and value is False:  # as `UNFOLLOWED`, but its other values are followed
        return "unfollowed"
    if key in DATA_KEYS:
        if section is schema.Runcard or (section in SCOPES.values() and key not in SECTIONS):
            return None
        if key not in TOLERATED:
            if is_idle(key, value):
                return None
            raise BadInput(f"{path}: this key belongs in {_TOP}")
    if key in _PLACES:
        if value is None or value is False:
            return None
        raise BadInput(f"{path}: this key belongs in {_PLACES[key]}")
    if key in UNSUPPORTED:
        if value is None or value is False:
            return None
        raise BadInput(f"{path}: changes the fit, and {UNSUPPORTED[key]} {ONLY_N3FIT}")
    if key in DROPPED or (section, key) == (Multiplier, "threshold"):
        return "dropped"
    if section in _SHARED_SCOPE.values():
        if key in UNFOLLOWED:
            return None if value is UNFOLLOWED[key] else "unfollowed"
        for place, other in (_SHARED_SCOPE | {"n3check": Options}).items():
            if key in other.model_fields and key not in _ONCE_IGNORED:
                raise BadInput(f"{path}: this key belongs in {place}")
    names = [*known, *UNSUPPORTED, *_PLACES, *(DATA_KEYS.keys() - TOLERATED.keys())]
    close = get_close_matches(key, [name for name in names if name != "data_keys"], 1, 0.82)
    if close and key not in _OF_REPORTS:
        raise BadInput(f"{path}: unknown key; did you mean '{close[0]}'?")
    return "unknown"


def _refusals_in_closuretest(section: dict[Any, Any]) -> Iterator[BadInput]:
    """n3fit looks keys up there too, where n3check's own fits would miss them."""
    for key in section:
        places = [place for place, other in _SHARED_SCOPE.items() if key in other.model_fields]
        if places or key in UNSUPPORTED:
            yield BadInput(f"closuretest.{key}: this key belongs in {[*places, _TOP][0]}")


def hyperopt_keys(content: dict[str, Any]) -> list[IgnoredKey]:
    """Of any runcard that n3fit takes."""
    return [
        IgnoredKey(path, "hyperopt")
        for path, value in in_scope(content)
        if value and path.rpartition(".")[2] in HYPEROPT
    ]


def require_known(keys: list[str], section: type[Section] | None, any_key: bool) -> None:
    """Refuse to `--set` a key that nothing would read."""
    others = (*IGNORED, *DROPPED, *UNFOLLOWED, *UNSUPPORTED, *_PLACES, *DATA_KEYS, *OF_CUTS)
    for key in keys:
        if section is None or key in others:
            return
        if key.isdecimal() or (section, key) == (schema.Runcard, "sum_rules"):
            continue
        known = [name for name, field in section.model_fields.items() if not field.exclude]
        if key not in known:
            if any_key and not get_close_matches(key, known, cutoff=0.82):
                return
            raise BadInput(f"unknown key '{key}'; {suggest(key, known)}")
        section = subsection(section, key)
