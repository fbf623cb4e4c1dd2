"""Read a user's `Models` in a worker, and refuse at once what no check could finish."""

import pickle
from contextlib import suppress
from dataclasses import replace

import keras
import numpy as np

from n3check.core.errors import BadInput
from n3check.core.job import Abilities
from n3check.fits.keras.batches import leaves
from n3check.fits.keras.data import Data, is_stream
from n3check.fits.keras.member import generators_of, member_for, prepare
from n3check.fits.keras.problem import ModelsProblem
from n3check.fits.keras.rates import LearningRates, rule_of
from n3check.fits.keras.settings import (
    optimizer_settings,
    require_checkable,
    require_stackable_by_hand,
)


def describe_models(problem: ModelsProblem) -> ModelsProblem:
    """The problem with its real settings."""
    own, seeds = problem.described, tuple(problem.described.seeds)
    tables = [problem.table(seed, keras.config.floatx()) for seed in seeds]
    if own.data.by_seed:
        _require_repeatable(own.data, seeds[0])
    member, rule = member_for(own.build, seeds[0], tables[0].sample()), rule_of(own, seeds[0])
    for seed in seeds[1:]:
        if rule_of(own, seed) != rule:
            raise BadInput(f"callbacks: the seed {seed} has its own EarlyStopping; check it apart")
    training = optimizer_settings(member, rule, tables[0].batches)
    require_checkable(member)
    prepare(member, tables[0].sample())
    if own.stacked:
        require_stackable_by_hand(member)
    elif own.callbacks:
        rate = keras.ops.convert_to_numpy(member.optimizer.learning_rate)
        rates = LearningRates(own.callbacks, seeds[0], member, rate, training)
        with suppress(KeyError):  # it may read a log that only a real epoch has
            rates.after([{"loss": 1.0, "val_loss": 1.0}])
    # A dataset may shuffle anew in each worker, so all of them get the batches of this one.
    recorded = {name: list(batches) for name, batches in own.data.recorded().items()}
    return replace(
        problem,
        training=training,
        abilities=Abilities(scripts=own.stacked is None, draws=bool(generators_of(member))),
        zero_seed=0 in seeds,
        batches=pickle.dumps(recorded) if recorded else b"",
    )


def _require_repeatable(data: Data, seed: int) -> None:
    """Each worker calls the functions that give a seed's data."""
    for name in data.by_seed:
        first, second = (getattr(data, name)(seed) for _ in range(2))
        if is_stream(name, first):
            raise BadInput(
                f"{name}: a dataset that follows the seed cannot be checked; give arrays"
            )
        if not all(map(np.array_equal, leaves(first), leaves(second))):
            raise BadInput(f"{name}: two calls with the seed {seed} differ; draw from that seed")
