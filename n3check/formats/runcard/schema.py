"""The keys of a runcard that n3check reads, with their types, ranges and defaults."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from n3check.core import limits
from n3check.core.errors import BadInput
from n3check.formats.runcard.choices import one_of, refuse_if_only_n3fit
from n3check.formats.runcard.options import Options
from n3check.formats.runcard.parameters import (
    Parameters,
    SharedParameters,
    TrialSpecs,
)
from n3check.formats.runcard.section import Positive, Section, Seed, Whole, within

SEEDS = ("trvlseed", "nnseed", "mcseed")

_EVOLUTION = ("sng", "g", "v", "v3", "v8", "t3", "t8")
#: The flavours that each fit basis needs.
BASES = {
    "EVOL": (*_EVOLUTION, "t15"),
    "evolution": (*_EVOLUTION, "t15"),
    "NN31IC": (*_EVOLUTION, "cp"),
    "NN31PC": _EVOLUTION,
    "FLAVOUR": ("u", "ubar", "d", "dbar", "s", "sbar", "c", "g"),
    "CCBAR_ASYMM": (*_EVOLUTION, "t15", "v15"),
    "CCBAR_ASYMM_FLAVOUR": ("u", "ubar", "d", "dbar", "s", "sbar", "c", "cbar", "g"),
}
_SUM_RULES = ("ALL", "MSR", "VSR", "ALLBUTCSR")


def _ordered(bounds: list[float]) -> list[float]:
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError(f"must be [lowest, highest], not {bounds}")
    return bounds


def _sum_rules(value: Any) -> Any:
    if isinstance(value, bool):
        return "ALL" if value else "NONE"
    if not isinstance(value, str) or value.upper() not in _SUM_RULES:
        refuse_if_only_n3fit(str(value).upper())
        choices = ", ".join(("true", "false", *_SUM_RULES))
        raise ValueError(f"{value!r} is not supported; choose from: {choices}")
    return value.upper()


def _name_or_off(value: Any) -> Any:
    if value is not False and not (isinstance(value, str) and value.isprintable()):
        raise ValueError(f"must be a name or false, not {value!r:.60}")
    return value or False


def _none_if_off(value: Any) -> Any:
    return None if value is False or value == {} else value


Fraction = Annotated[float, Field(ge=0, le=1)]
Bounds = Annotated[list[float], AfterValidator(_ordered)]
NameOrOff = Annotated[str | Literal[False], BeforeValidator(_name_or_off)]


class DatasetInput(Section):
    dataset: str
    variant: str | None = None
    cfac: list[str] = []
    frac: Fraction = 1.0
    weight: Positive = 1.0


class DataCuts(Section):
    t0pdfset: str | None = None
    q2min: float = 3.49
    w2min: float = 12.5


class Theory(Section):
    theoryid: Any = None


class Flavour(Section):
    fl: str
    smallx: Bounds
    largex: Bounds | None = None  # only feature scaling does without
    trainable: bool = True


class Fitting(Section):
    fitbasis: Annotated[str, one_of("fit basis", BASES)]
    basis: list[Flavour]
    sum_rules: Annotated[
        Literal["ALL", "MSR", "VSR", "ALLBUTCSR", "NONE"], BeforeValidator(_sum_rules)
    ] = "ALL"

    @property
    def own_v15(self) -> bool:
        """Whether V15 can differ from V."""
        return self.fitbasis.startswith("CCBAR_ASYMM") or self.sum_rules == "ALLBUTCSR"

    def require_layers_of(self, parameters: Parameters) -> None:
        layers = parameters.nodes_per_layer
        if len(parameters.activation_per_layer) != len(layers):
            raise BadInput(
                f"parameters.activation_per_layer: needs {len(layers)} entries, "
                "one for each of parameters.nodes_per_layer"
            )
        if layers[-1] != len(self.basis):
            raise BadInput(
                f"parameters.nodes_per_layer: the last width is {layers[-1]}, "
                f"but fitting.basis has {len(self.basis)} flavours"
            )


class PenaltySet(Section):
    dataset: str
    maxlambda: Positive


class Positivity(Section):
    posdatasets: list[PenaltySet] = []


class Integrability(Section):
    integdatasets: list[PenaltySet] = []


class Runcard(Section):
    dataset_inputs: Annotated[list[DatasetInput], Field(min_length=1)]
    datacuts: DataCuts = DataCuts()
    theory: Theory = Theory()
    added_filter_rules: list[dict[str, Any]] = []
    drop_internal_rules: list[str] = []
    trvlseed: Seed
    nnseed: Seed
    mcseed: Seed
    genrep: bool
    diagonal_basis: bool = True
    diagonal_frac: Fraction = 0.75
    threshold: float = 0.0
    same_trvl_per_replica: bool = False
    separate_multiplicative: bool = False
    resample_negative_pseudodata: bool = False
    use_t0_sampling: bool = True
    double_precision: bool = False
    load: NameOrOff = False
    load_weights_from_fit: NameOrOff = False
    trial_specs: Annotated[TrialSpecs | None, BeforeValidator(_none_if_off)] = None
    parameters: Parameters | SharedParameters  # the second beside `trial_specs`
    fitting: Fitting
    positivity: Positivity = Positivity()
    integrability: Integrability = Integrability()
    n3check: Options = Options()
    #: What validphys prepares the data by, by path. The reader gathers it from the other keys.
    data_keys: Annotated[dict[str, Any], Field(exclude=True)] = {}
    #: Derived. An older commit's worker would take dropout or a new name of a basis or sum rule
    #: and train another fit; since it lacks this field, it refuses them.
    nnpdf41_model: Annotated[bool, Field(exclude=True)] = False
    #: Derived, once the scan of `trial_specs` has been read: each kept trial's, the best first.
    kept_trials: Annotated[tuple[Parameters, ...], Field(exclude=True)] = ()

    @field_validator("parameters", mode="before")
    @classmethod
    def _those_that_no_trial_sets(cls, content: Any, so_far: ValidationInfo) -> SharedParameters:
        if "trial_specs" in so_far.data:  # else it was refused, and either kind may be meant
            plain = so_far.data["trial_specs"] is None
        else:
            plain = isinstance(content, dict) and "optimizer" in content
        return (Parameters if plain else SharedParameters).model_validate(content)

    @model_validator(mode="before")
    @classmethod
    def _sum_rules_from_the_top_level(cls, content: Any) -> Any:
        """n3fit looks there if `fitting` lacks the key."""
        if isinstance(content, dict) and isinstance(fitting := content.get("fitting"), dict):
            above = {key: content[key] for key in content.keys() & {"sum_rules"}}
            return content | {"fitting": above | fitting}
        return content

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        fitting = self.fitting
        vars(self)["nnpdf41_model"] = fitting.own_v15 or any(p.dropout for p in self.networks)
        if self.load and self.load_weights_from_fit:
            raise ValueError("load: cannot be used together with load_weights_from_fit")
        for index, flavour in enumerate(fitting.basis):
            key = f"fitting.basis[{index}].largex"
            if self.scales_x and flavour.largex not in (None, [0, 0]):
                raise ValueError(f"{key}: must be left out with parameters.feature_scaling_points")
            if not self.scales_x and flavour.largex is None:
                raise ValueError(f"{key}: is missing")
        needed, given = BASES[fitting.fitbasis], [flavour.fl for flavour in fitting.basis]
        if sorted(given) != sorted(needed):
            raise ValueError(
                f"fitting.basis: {fitting.fitbasis} needs one entry for each of "
                f"{', '.join(needed)}; found {', '.join(given) or 'none'}"
            )
        for network in self.networks:
            fitting.require_layers_of(network)
        for key, names in self.set_names.items():
            for name in names:
                if names.count(name) > 1:
                    raise ValueError(f"{key}: {name} is listed twice")
        if type(self.theory.theoryid) not in (int, str, type(None)):
            raise ValueError("theory.theoryid: must be a whole number")
        if self.n3check.data is None and None in (self.theory.theoryid, self.datacuts.t0pdfset):
            key = "theory.theoryid" if self.theory.theoryid is None else "datacuts.t0pdfset"
            raise ValueError(f"{key}: is missing; it is needed unless n3check.data names a bundle")
        return self

    @property
    def networks(self) -> tuple[Parameters, ...]:
        """All that a replica may get. There are none while a scan has yet to be read."""
        own = self.parameters
        return (own,) if isinstance(own, Parameters) else self.kept_trials

    def parameters_of(self, replica: int) -> Parameters:
        """Trials count from 0, so replica 1 gets the second best, as in n3fit."""
        return self.networks[replica % len(self.networks)]

    @property
    def scales_x(self) -> bool:
        return self.parameters.feature_scaling_points is not None

    @property
    def set_names(self) -> dict[str, list[str]]:
        return {
            "dataset_inputs": [entry.dataset for entry in self.dataset_inputs],
            "positivity.posdatasets": [entry.dataset for entry in self.positivity.posdatasets],
            "integrability.integdatasets": [e.dataset for e in self.integrability.integdatasets],
        }


class MinibatchParameters(Section):
    model_config = ConfigDict(extra="forbid")

    epochs: Annotated[Whole, Field(ge=1), within(limits.MINIBATCH_EPOCHS)] = 8
    batch_size: Annotated[Whole, Field(ge=1, le=10_000)] = 16
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    dropout_seed: Seed = 0


class MinibatchCard(Section):
    model_config = ConfigDict(extra="forbid")

    description: str = ""
    trvlseed: Seed = 1  # the order of the rows
    nnseed: Seed = 2  # the initial weights
    mcseed: Seed = 3  # the data
    parameters: MinibatchParameters = MinibatchParameters()
    n3check: Options = Options()


def subsection(section: type[Section], key: str) -> type[Section] | None:
    """The section that a key holds, alone or in a list."""
    annotation = section.model_fields[key].annotation
    for kind in (annotation, *get_args(annotation)):
        if isinstance(kind, type) and issubclass(kind, Section):
            return kind
    return None
