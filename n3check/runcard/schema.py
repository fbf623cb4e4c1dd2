"""The keys of a runcard that n3check reads, with their types, ranges and defaults."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from n3check.core.errors import suggest
from n3check.core.job import Backend, Device, StoppingRule, Training

DEFAULT_CHECKS = ("inputs", "losses", "stopping", "nan", "trajectory")
#: These compare a fit with itself, and need no reference.
RUN_CHECKS = ("repeat", "resume", "accumulate")
CHECKS = (*DEFAULT_CHECKS, "ensemble", *RUN_CHECKS)
CONDITIONS = ("threads", "onednn", "xla", "determinism", "tf32", "device", "backend")
SEEDS = ("trvlseed", "nnseed", "mcseed")
MAX_REPLICA = 100_000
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
}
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


def _one_of(what: str, names: Any) -> AfterValidator:
    def validate(name: str) -> str:
        if name not in names:
            raise ValueError(
                f"the {what} '{name}' is unknown or unsupported; {suggest(name, names)}"
            )
        return name

    return AfterValidator(validate)


def _whole(value: Any) -> Any:
    """Let `1e3` stand for 1000."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _ordered(bounds: list[float]) -> list[float]:
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError(f"must be [lowest, highest], not {bounds}")
    return bounds


def _sum_rules(value: Any) -> Any:
    if isinstance(value, bool):
        return "ALL" if value else "NONE"
    if not isinstance(value, str) or value.upper() not in ("ALL", "MSR", "VSR"):
        raise ValueError(f"{value!r} is not supported; choose from: true, false, ALL, MSR, VSR")
    return value.upper()


def _parts(value: Any) -> list[str]:
    """Split a list, or one text with commas."""
    items = value if isinstance(value, list | tuple | range) else [value]
    parts = [part.strip() for item in items for part in str(item).split(",")]
    if not any(parts):
        raise ValueError("must not be empty")
    return [part for part in parts if part]


def parse_replicas(value: Any) -> list[int]:
    """Read replica numbers such as `3`, `1-8` or `1,4-6`."""
    numbers: list[int] = []
    for part in _parts(value):
        match = re.fullmatch(r"([0-9]{1,9})(?:\s*[-–]\s*([0-9]{1,9}))?", part)
        if not match:
            raise ValueError(f"'{part}' is not a replica number or a range such as 1-8")
        first, last = int(match[1]), int(match[2] or match[1])
        if not 1 <= first <= last <= MAX_REPLICA:
            raise ValueError(f"'{part}': replicas count upwards, from 1 to at most {MAX_REPLICA}")
        numbers += range(first, last + 1)
        if len(set(numbers)) < len(numbers):
            raise ValueError(f"'{part}' names a replica twice")
    return numbers


def parse_checks(value: Any) -> list[str]:
    """Read names of checks, and put them in the order in which they run."""
    names = _parts(value)
    for name in names:
        if name not in CHECKS:
            raise ValueError(f"there is no check '{name}'; {suggest(name, CHECKS)}")
    return [name for name in CHECKS if name in names]


def parse_conditions(value: Any) -> list[str]:
    names = [] if value == [] else [name.lower() for name in _parts(value)]
    for name in names:
        if name not in (*CONDITIONS, "all"):
            raise ValueError(
                f"there is no condition '{name}'; {suggest(name, (*CONDITIONS, 'all'))}"
            )
    return [name for name in CONDITIONS if name in names or "all" in names]


def parse_causes(value: Any) -> list[str]:
    return [] if value == [] else list(dict.fromkeys(_parts(value)))


Whole = Annotated[int, BeforeValidator(_whole)]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0, le=1e38)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Threshold = Annotated[float, Field(allow_inf_nan=True, ge=float("-inf"))]
Bounds = Annotated[list[float], AfterValidator(_ordered)]


class Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, content: Any) -> Any:
        """n3fit reads a null switch as false, not as its default, so those are refused."""
        if not isinstance(content, dict):
            return content
        optional = {
            name
            for name, field in cls.model_fields.items()
            if not field.is_required() and field.annotation is not bool
        }
        return {k: v for k, v in content.items() if v is not None or k not in optional}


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


class TrainingKeys(Section):
    """The keys under `parameters` that say how any model is trained and stopped."""

    optimizer: Optimizer
    epochs: Annotated[Whole, Field(ge=1, le=10_000_000)]
    stopping_patience: Annotated[float, Field(ge=0, le=1e6)]
    threshold_chi2: Threshold = 10.0
    stopping_delta: Annotated[float, Field(ge=0, le=1e38)] = 0.0
    positivity: PositivityMultiplier = PositivityMultiplier()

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


class Parameters(TrainingKeys):
    nodes_per_layer: Annotated[list[Annotated[Whole, Field(ge=1, le=10_000)]], Field(min_length=1)]
    activation_per_layer: list[Annotated[str, _one_of("activation", ACTIVATIONS)]]
    initializer: Annotated[str, _one_of("initializer", INITIALIZERS)]
    layer_type: Annotated[str, _one_of("layer type", ["dense"])] = "dense"
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    integrability: Multiplier = Multiplier()


class Flavour(Section):
    fl: str
    smallx: Bounds
    largex: Bounds
    trainable: bool = True


class Fitting(Section):
    fitbasis: Annotated[str, _one_of("fit basis", BASES)]
    basis: list[Flavour]
    sum_rules: Annotated[Literal["ALL", "MSR", "VSR", "NONE"], BeforeValidator(_sum_rules)] = "ALL"


class PenaltySet(Section):
    dataset: str
    maxlambda: Positive


class Positivity(Section):
    posdatasets: list[PenaltySet] = []


class Integrability(Section):
    integdatasets: list[PenaltySet] = []


class Tolerances(Section):
    rtol: Annotated[float, Field(ge=0, lt=1)] = 0.0
    atol: Annotated[float, Field(ge=0)] = 0.0

    @model_validator(mode="after")
    def _allows_rounding(self) -> Self:
        if not (self.rtol or self.atol):
            raise ValueError("needs a positive rtol or atol; leave it out to have them measured")
        return self


class Options(Section):
    """The `n3check` section."""

    data: str | None = None
    replicas: Annotated[list[int], BeforeValidator(parse_replicas)] = [1, 2, 3, 4]
    checks: Annotated[list[str], BeforeValidator(parse_checks)] = list(DEFAULT_CHECKS)
    tolerances: Tolerances | None = None
    device: Device = "auto"
    backend: Backend | None = None
    audit_steps: Annotated[Whole, Field(ge=1)] = 12_000
    diagnose: bool = True
    xfail: Annotated[list[str], BeforeValidator(parse_causes)] = []
    fit: Literal["pdf", "minibatch"] = "pdf"
    conditions: Annotated[list[str], BeforeValidator(parse_conditions)] = []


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
    parameters: Parameters
    fitting: Fitting
    positivity: Positivity = Positivity()
    integrability: Integrability = Integrability()
    n3check: Options = Options()

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        layers, fitting = self.parameters.nodes_per_layer, self.fitting
        if self.parameters.dropout:
            raise ValueError("parameters.dropout: dropout is not supported; set it to 0")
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
    def set_names(self) -> dict[str, list[str]]:
        return {
            "dataset_inputs": [entry.dataset for entry in self.dataset_inputs],
            "positivity.posdatasets": [entry.dataset for entry in self.positivity.posdatasets],
            "integrability.integdatasets": [e.dataset for e in self.integrability.integdatasets],
        }


def subsection(section: type[Section], key: str) -> type[Section] | None:
    """The section that a key holds, alone or in a list."""
    annotation = section.model_fields[key].annotation
    for kind in (annotation, *get_args(annotation)):
        if isinstance(kind, type) and issubclass(kind, Section):
            return kind
    return None
