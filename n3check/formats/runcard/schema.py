"""The keys of a runcard that n3check reads, with their types, ranges and defaults."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from n3check.core import limits
from n3check.core.errors import suggest
from n3check.formats.runcard.options import Options
from n3check.formats.runcard.section import Section, Seed, Whole, within
from n3check.probe.training import StoppingRule, Training

SEEDS = ("trvlseed", "nnseed", "mcseed")
#: The penalties' multipliers grow after every so many epochs.
GROWTH_PERIOD = 100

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
#: n3fit's default learning rates.
OPTIMIZERS = {
    "RMSprop": 0.01, "Adam": 0.01, "Amsgrad": 0.01, "SGD": 0.01,
    "Nadam": 0.001, "Adadelta": 1.0, "Adagrad": 0.001, "Adamax": 0.001,
}  # fmt: skip
ACTIVATIONS = (
    "linear", "tanh", "sigmoid", "relu", "leaky_relu", "elu", "selu", "gelu", "silu", "swish",
    "softplus", "softsign", "exponential", "square", "square_singlet", "modified_tanh",
)  # fmt: skip
INITIALIZERS = ("glorot_normal", "glorot_uniform", "random_uniform")
#: Ends the refusal of anything that n3fit can train and n3check's own fits cannot.
ONLY_N3FIT = "not supported by n3check's own fit and reference; use --subject n3fit"
#: Values of several keys that ask for such a fit.
_N3FIT_NAMES = {
    **dict.fromkeys(
        ("POLARIZED_EVOL", "POLARIZED_EVOL_CMP", "POLARIZED_FLAVOURPC", "TSR"), "polarised fits are"
    ),
    "dense_per_flavour": "a network for each flavour is",
}


def _refuse_if_only_n3fit(name: str) -> None:
    if name in _N3FIT_NAMES:
        raise ValueError(f"is '{name}', and {_N3FIT_NAMES[name]} {ONLY_N3FIT}")


def _one_of(what: str, names: Any) -> AfterValidator:
    def validate(name: str) -> str:
        if name not in names:
            _refuse_if_only_n3fit(name)
            raise ValueError(
                f"the {what} '{name}' is unknown or unsupported; {suggest(name, names)}"
            )
        return name

    return AfterValidator(validate)


def _ordered(bounds: list[float]) -> list[float]:
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError(f"must be [lowest, highest], not {bounds}")
    return bounds


def _sum_rules(value: Any) -> Any:
    if isinstance(value, bool):
        return "ALL" if value else "NONE"
    if not isinstance(value, str) or value.upper() not in _SUM_RULES:
        _refuse_if_only_n3fit(str(value).upper())
        choices = ", ".join(("true", "false", *_SUM_RULES))
        raise ValueError(f"{value!r} is not supported; choose from: {choices}")
    return value.upper()


def _name_or_off(value: Any) -> Any:
    if value is not False and not (isinstance(value, str) and value.isprintable()):
        raise ValueError(f"must be a name or false, not {value!r:.60}")
    return value or False


Positive = Annotated[float, Field(gt=0, le=1e38)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Threshold = Annotated[float, Field(allow_inf_nan=True, ge=float("-inf"))]
Bounds = Annotated[list[float], AfterValidator(_ordered)]
NameOrOff = Annotated[str | Literal[False], BeforeValidator(_name_or_off)]
Knots = Annotated[
    Annotated[Whole, Field(ge=2, le=100_000)] | None,
    BeforeValidator(lambda value: None if value is False else value),
]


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


class Optimizer(Section):
    optimizer_name: Annotated[str, _one_of("optimizer", OPTIMIZERS)]
    learning_rate: Annotated[float, Field(ge=0, le=1e38)] | None = None
    clipnorm: Positive = 1.0

    @property
    def rate(self) -> float:
        return OPTIMIZERS[self.optimizer_name] if self.learning_rate is None else self.learning_rate

    @model_validator(mode="after")
    def _rate_is_allowed(self) -> Self:
        if self.optimizer_name in ("Adagrad", "Adamax") and self.learning_rate is not None:
            raise ValueError(
                f"{self.optimizer_name} takes no learning_rate in n3fit; set it to null"
            )
        return self


class Multiplier(Section):
    initial: Positive | None = None
    multiplier: Positive | None = None


class PositivityMultiplier(Multiplier):
    threshold: Threshold = 1e-6


class Parameters(Section):
    optimizer: Optimizer
    epochs: Annotated[Whole, Field(ge=1), within(limits.EPOCHS)]
    stopping_patience: Annotated[float, Field(ge=0, le=1e6)]
    threshold_chi2: Threshold = 10.0
    stopping_delta: Annotated[float, Field(ge=0, le=1e38)] = 0.0
    positivity: PositivityMultiplier = PositivityMultiplier()
    nodes_per_layer: Annotated[list[Annotated[Whole, Field(ge=1, le=10_000)]], Field(min_length=1)]
    activation_per_layer: list[Annotated[str, _one_of("activation", ACTIVATIONS)]]
    initializer: Annotated[str, _one_of("initializer", INITIALIZERS)]
    layer_type: Annotated[str, _one_of("layer type", ["dense"])] = "dense"
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    integrability: Multiplier = Multiplier()
    feature_scaling_points: Knots = None

    @property
    def dropout_after(self) -> int | None:
        """The layer that dropout follows, if any: the last hidden one but one."""
        layers = len(self.nodes_per_layer)
        return layers - 3 if self.dropout and layers >= 3 else None

    def training(self, double_precision: bool) -> Training:
        name, config = self.optimizer.optimizer_name, {"learning_rate": self.optimizer.rate}
        if name == "Amsgrad":
            name, config["amsgrad"] = "Adam", True
        rule = StoppingRule(
            epochs=self.epochs,
            patience=int(self.epochs * self.stopping_patience),
            delta=self.stopping_delta,
            score_threshold=self.threshold_chi2,
            penalty_threshold=self.positivity.threshold,
        )
        return Training(
            dtype="float64" if double_precision else "float32",
            optimizer={"class_name": name, "config": config},
            clipnorm=self.optimizer.clipnorm,
            rule=rule,
            schedule=tuple(range(GROWTH_PERIOD, self.epochs, GROWTH_PERIOD)),
        )


class Flavour(Section):
    fl: str
    smallx: Bounds
    largex: Bounds | None = None  # only feature scaling does without
    trainable: bool = True


class Fitting(Section):
    fitbasis: Annotated[str, _one_of("fit basis", BASES)]
    basis: list[Flavour]
    sum_rules: Annotated[
        Literal["ALL", "MSR", "VSR", "ALLBUTCSR", "NONE"], BeforeValidator(_sum_rules)
    ] = "ALL"

    @property
    def own_v15(self) -> bool:
        """Whether V15 can differ from V."""
        return self.fitbasis.startswith("CCBAR_ASYMM") or self.sum_rules == "ALLBUTCSR"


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
    parameters: Parameters
    fitting: Fitting
    positivity: Positivity = Positivity()
    integrability: Integrability = Integrability()
    n3check: Options = Options()
    #: Derived. An older commit's worker would take dropout or a new name of a basis or sum rule
    #: and train another fit; since it lacks this field, it refuses them.
    nnpdf41_model: Annotated[bool, Field(exclude=True)] = False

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
        layers, fitting = self.parameters.nodes_per_layer, self.fitting
        vars(self)["nnpdf41_model"] = fitting.own_v15 or bool(self.parameters.dropout)
        if self.load and self.load_weights_from_fit:
            raise ValueError("load: cannot be used together with load_weights_from_fit")
        for index, flavour in enumerate(fitting.basis):
            key = f"fitting.basis[{index}].largex"
            if self.scales_x and flavour.largex not in (None, [0, 0]):
                raise ValueError(f"{key}: must be left out with parameters.feature_scaling_points")
            if not self.scales_x and flavour.largex is None:
                raise ValueError(f"{key}: is missing")
        if len(self.parameters.activation_per_layer) != len(layers):
            raise ValueError(
                f"parameters.activation_per_layer: needs {len(layers)} entries, "
                "one for each of parameters.nodes_per_layer"
            )
        needed, given = BASES[fitting.fitbasis], [flavour.fl for flavour in fitting.basis]
        if sorted(given) != sorted(needed):
            raise ValueError(
                f"fitting.basis: {fitting.fitbasis} needs one entry for each of "
                f"{', '.join(needed)}; found {', '.join(given) or 'none'}"
            )
        if layers[-1] != len(given):
            raise ValueError(
                f"parameters.nodes_per_layer: the last width is {layers[-1]}, "
                f"but fitting.basis has {len(given)} flavours"
            )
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
