"""A runcard's `parameters`, and the `trial_specs` that give each replica its own."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from n3check.core import limits
from n3check.formats.runcard.choices import one_of
from n3check.formats.runcard.section import Positive, Section, Whole, within
from n3check.probe.training import StoppingRule, Training

#: The penalties' multipliers grow after every so many epochs.
GROWTH_PERIOD = 100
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
#: n3fit gives these optimizers no learning rate.
FIXED_RATES = ("Adagrad", "Adamax")

NotNegative = Annotated[float, Field(ge=0, le=1e38)]
Threshold = Annotated[float, Field(allow_inf_nan=True, ge=float("-inf"))]
OptimizerName = Annotated[str, one_of("optimizer", OPTIMIZERS)]
Epochs = Annotated[Whole, Field(ge=1), within(limits.EPOCHS)]
Patience = Annotated[float, Field(ge=0, le=1e6)]
Widths = Annotated[list[Annotated[Whole, Field(ge=1, le=10_000)]], Field(min_length=1)]
Activation = Annotated[str, one_of("activation", ACTIVATIONS)]
Initializer = Annotated[str, one_of("initializer", INITIALIZERS)]
LayerType = Annotated[str, one_of("layer type", ["dense"])]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Knots = Annotated[
    Annotated[Whole, Field(ge=2, le=100_000)] | None,
    BeforeValidator(lambda value: None if value is False else value),
]


class Optimizer(Section):
    optimizer_name: OptimizerName
    learning_rate: NotNegative | None = None
    clipnorm: Positive = 1.0

    @property
    def rate(self) -> float:
        return OPTIMIZERS[self.optimizer_name] if self.learning_rate is None else self.learning_rate

    @model_validator(mode="after")
    def _rate_is_allowed(self) -> Self:
        if self.optimizer_name in FIXED_RATES and self.learning_rate is not None:
            raise ValueError(
                f"{self.optimizer_name} takes no learning_rate in n3fit; set it to null"
            )
        return self


class Multiplier(Section):
    initial: Positive | None = None
    multiplier: Positive | None = None


class PositivityMultiplier(Multiplier):
    threshold: Threshold = 1e-6


class SharedParameters(Section):
    """Those that no trial sets."""

    threshold_chi2: Threshold = 10.0
    stopping_delta: NotNegative = 0.0
    positivity: PositivityMultiplier = PositivityMultiplier()
    integrability: Multiplier = Multiplier()
    feature_scaling_points: Knots = None


class Parameters(SharedParameters):
    optimizer: Optimizer
    epochs: Epochs
    stopping_patience: Patience
    nodes_per_layer: Widths
    activation_per_layer: list[Activation]
    initializer: Initializer
    layer_type: LayerType = "dense"
    dropout: Dropout = 0.0

    @property
    def dropout_after(self) -> int | None:
        """The layer that dropout follows, if any: the last hidden one but one."""
        layers = len(self.nodes_per_layer)
        return layers - 3 if self.dropout and layers >= 3 else None

    @property
    def patience(self) -> int:
        """In epochs."""
        return int(self.epochs * self.stopping_patience)

    def training(self, double_precision: bool) -> Training:
        name, config = self.optimizer.optimizer_name, {"learning_rate": self.optimizer.rate}
        if name == "Amsgrad":
            name, config["amsgrad"] = "Adam", True
        rule = StoppingRule(
            epochs=self.epochs,
            patience=self.patience,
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


class Trial(Section):
    """What a trial of a scan sets, under the names that `trial_specs.override` takes."""

    optimizer: OptimizerName | None = None
    learning_rate: NotNegative | None = None
    clipnorm: Positive | None = None
    epochs: Epochs | None = None
    stopping_patience: Patience | None = None
    initial: Positive | None = None  # the first positivity multiplier
    nodes_per_layer: Widths | None = None
    activation_per_layer: Activation | None = None  # of all hidden layers
    initializer: Initializer | None = None
    layer_type: LayerType | None = None
    dropout: Dropout | None = None

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, content: Any) -> Any:
        """Here a null is kept, since it takes the trial's value away."""
        return content


class TrialSpecs(Section):
    hyperscan: Annotated[str, Field(min_length=1)]
    thermalization: Annotated[Whole, Field(ge=0)]
    number_of_trials: Annotated[Whole, Field(ge=1), within(limits.REPLICAS)]
    override: Trial = Trial()


#: The keys of `parameters` that a runcard with `trial_specs` must leave out.
OF_TRIALS = Parameters.model_fields.keys() - SharedParameters.model_fields.keys()
