"""Faults in what the replicas start from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from n3check.fits.faults.swap import Planted, swap
from n3check.fits.pdf import stacked_pdf
from n3check.fits.pdf.replica import Sample, draw_sample
from n3check.fits.pdf.stacked_model import StackedPdfModel
from n3check.fits.stacked import fit, multidense

_GLOBAL_STREAM = np.random.default_rng(0)


def one_seed_for_stack() -> Planted:
    def draw_per_replica(right: Any, initializer: Any, seeds: Sequence[int]) -> Any:
        stream = np.random.default_rng(seeds[0])
        return right(initializer, stream.integers(2**31, size=len(seeds)).tolist())

    return swap(multidense, "draw_per_replica", draw_per_replica)


def replica_axis_in_fan() -> Planted:
    def draw_per_replica(right: Any, initializer: Any, seeds: Sequence[int]) -> Any:
        if not isinstance(initializer, keras.initializers.VarianceScaling):
            return right(initializer, seeds)
        scale = initializer.scale / len(seeds)
        narrow = keras.initializers.VarianceScaling(
            scale, initializer.mode, initializer.distribution
        )
        return right(narrow, seeds)

    return swap(multidense, "draw_per_replica", draw_per_replica)


def constant_from_global_stream() -> Planted:
    def draw_per_replica(right: Any, initializer: Any, seeds: Sequence[int]) -> Any:
        limits = initializer.minval, initializer.maxval
        return lambda shape, dtype: ops.cast(_GLOBAL_STREAM.uniform(*limits, shape), dtype)

    return swap(stacked_pdf, "draw_per_replica", draw_per_replica)


def loaded_into_first_slot() -> Planted:
    return swap(
        StackedPdfModel,
        "set_replica_weights",
        lambda right, model, slot, weights: right(model, 0, weights),
    )


def first_replica_settings() -> Planted:
    def build(right: Any, own: fit.StackedFit, replicas: tuple[int, ...]) -> Any:
        first = right(own, replicas[:1]).training_of(0)
        with swap(fit, "TrainingLoop", lambda loop, model, _, *rest: loop(model, first, *rest)):
            return right(own, replicas)

    return swap(fit.StackedFit, "_build", build)


def shared_mask() -> Planted:
    return _mixed_with_first(lambda own, first: replace(first, pseudodata=own.pseudodata))


def shared_pseudodata() -> Planted:
    return _mixed_with_first(lambda own, first: replace(own, pseudodata=first.pseudodata))


def _mixed_with_first(mix: Any) -> Planted:
    def samples(right: Any, model: Any, replicas: Sequence[int]) -> list[list[Sample]]:
        drawn = list(right(model, replicas))
        return [list(map(mix, own, drawn[0])) for own in drawn]

    return swap(StackedPdfModel, "_samples", samples)


def one_point_set_always_trained() -> Planted:
    def samples(right: Any, model: Any, replicas: Sequence[int]) -> Iterator[list[Sample]]:
        problem, groups = model.problem, []
        for group in problem.groups:
            lone = [len(dataset.central) == 1 for dataset in group.datasets]
            groups.append(replace(group, fractions=tuple(np.where(lone, 1, group.fractions))))
        for replica in replicas:
            yield [draw_sample(problem.card, group, replica) for group in groups]

    return swap(StackedPdfModel, "_samples", samples)
