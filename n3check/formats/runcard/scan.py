"""Choose the trials of a hyperopt scan that `trial_specs` asks for."""

import json
import math
from pathlib import Path
from typing import Any

from n3check.core.errors import BadInput
from n3check.formats.runcard.parameters import FIXED_RATES, Parameters, Trial
from n3check.formats.runcard.reader import blaming
from n3check.formats.runcard.schema import Runcard

_FINISHED = 2  # hyperopt's state of a trial
#: Without these, a trial gets the defaults of a runcard.
_OPTIONAL = ("learning_rate", "clipnorm", "initial")


def kept_trials(card: Runcard, scan: Path) -> tuple[Parameters, ...]:
    """The best first. Of equal losses the earlier trial wins, and NaN comes last."""
    specs, path = card.trial_specs, scan / "nnfit" / "replica_1" / "tries.json"
    assert specs
    with blaming(path):
        finished = _finished(path)
        candidates = sorted(finished[specs.thermalization :], key=lambda own: own[:2])
        if len(candidates) < specs.number_of_trials:
            raise BadInput(
                f"holds {len(finished)} finished trials, which is too few to drop "
                f"{specs.thermalization} (thermalization) and keep {specs.number_of_trials} "
                "(number_of_trials)"
            )
        trials, override = [], specs.override.model_dump(exclude_unset=True)
        for _, index, values in candidates[: specs.number_of_trials]:
            with blaming(f"trial {index}"):
                trials.append(_parameters(card, Trial.model_validate(values | override)))
    return tuple(trials)


def _finished(path: Path) -> list[tuple[float, int, dict[str, Any]]]:
    """Each one's loss, its place in the file, and its values by the names of a `Trial`."""
    try:
        found = []
        for index, trial in enumerate(json.loads(path.read_bytes())):
            if trial["state"] == _FINISHED:
                values, loss = trial["misc"]["space_vals"], trial["result"]["loss"]
                if isinstance(optimizer := values["optimizer"], dict):
                    values = values | optimizer | {"optimizer": optimizer["optimizer_name"]}
                values["initial"] = values["positivity"].get("initial")
                found.append(
                    (math.inf if loss is None or math.isnan(loss) else loss, index, values)
                )
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}") from None
    except KeyError as error:
        raise BadInput(f"trial {index} has no {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise BadInput(f"is damaged, or not the list of a scan's trials: {error}") from None
    return found


def _parameters(card: Runcard, trial: Trial) -> Parameters:
    values = dict(trial)
    if lacking := [key for key, value in values.items() if value is None and key not in _OPTIONAL]:
        raise BadInput(f"has no {lacking[0]}")
    name, rate, clipnorm, initial = map(values.pop, ("optimizer", *_OPTIONAL))
    hidden = [values["activation_per_layer"]] * (len(values["nodes_per_layer"]) - 1)
    values |= {
        "optimizer": {
            "optimizer_name": name,
            "learning_rate": None if name in FIXED_RATES else rate,
            "clipnorm": clipnorm,
        },
        "activation_per_layer": [*hidden, "linear"],
        "positivity": card.parameters.positivity.model_copy(update={"initial": initial}),
    }
    parameters = Parameters.model_validate(dict(card.parameters) | values)
    card.fitting.require_layers_of(parameters)
    return parameters


def trial_summary(parameters: Parameters) -> dict[str, Any]:
    """As a replica's results in a fit folder name it."""
    optimizer, layers = parameters.optimizer, parameters.nodes_per_layer
    return {
        "optimizer": optimizer.optimizer_name,
        "learning_rate": optimizer.learning_rate,
        "clipnorm": optimizer.clipnorm if "clipnorm" in optimizer.model_fields_set else None,
        "epochs": parameters.epochs,
        "stopping_patience": parameters.stopping_patience,
        "initial": parameters.positivity.initial,
        "nodes_per_layer": layers,
        "number_of_layers": len(layers) - 1,
        "activation": parameters.activation_per_layer[0],
        "layer_type": parameters.layer_type,
        "initializer": parameters.initializer,
        "dropout": parameters.dropout,
    }
