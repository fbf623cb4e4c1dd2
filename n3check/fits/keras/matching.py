"""Find each weight of the one-replica model in a stacked model that the user wrote."""

from collections.abc import Sequence
from typing import Any

import keras

from n3check.core.errors import BadInput
from n3check.fits.keras.batches import leaves, mapped
from n3check.fits.keras.member import as_tensor, named_weights, seeded
from n3check.fits.keras.problem import ModelsProblem
from n3check.fits.keras.state import Holder

_REMEDY = "if each replica has variables of its own, give `replica_weights`"


def build_stacked(problem: ModelsProblem, seeds: Sequence[int], member: keras.Model) -> keras.Model:
    assert problem.described.stacked
    model = seeded(seeds[0], problem.described.stacked, list(seeds))
    if not isinstance(model, keras.Model):
        raise BadInput(f"stacked: must return a keras.Model, not a {type(model).__name__}")
    if not isinstance(getattr(model, "optimizer", None), keras.optimizers.Optimizer):
        raise BadInput("stacked: the model must be compiled with a Keras optimizer")
    x = problem.table(seeds[0], problem.training.dtype).sample()[0]
    rows, x = min(3, len(leaves(x)[0])), mapped(lambda array: as_tensor(array[:3]), x)
    wanted = mapped(lambda output: str((rows, len(seeds), *output.shape[1:])), member(x))
    if (found := mapped(lambda output: str(tuple(output.shape)), model(x))) != wanted:
        raise BadInput(
            f"stacked: for {len(seeds)} seeds and {rows} rows the output must have the shape "
            f"{wanted}, not {found}; it must take any list of seeds"
        )
    return model


def holders(
    problem: ModelsProblem, model: keras.Model, seeds: Sequence[int], member: keras.Model
) -> dict[str, Holder]:
    own = named_weights(member)
    if find := problem.described.replica_weights:
        towers = [
            [v for v in find(model, slot) if "float" in v.dtype] for slot in range(len(seeds))
        ]
        shapes = [tuple(weight.shape) for weight in own.values()]
        for tower in towers:
            if (found := [tuple(variable.shape) for variable in tower]) != shapes:
                raise BadInput(f"replica_weights: gives the shapes {found}, not {shapes}")
        return dict(zip(own, map(Holder, zip(*towers, strict=True), shapes), strict=True))

    # The replica axis is the one that grows with the stack, whatever lengths the others have.
    larger = build_stacked(problem, [*seeds, max(seeds) + 1], member)
    stacks = zip(
        own.items(), _counterparts(member, model), _counterparts(member, larger), strict=True
    )
    found_holders = {}
    for (name, weight), stacked, grown in stacks:
        shape = list(stacked.shape)
        axes = [k for k, n in enumerate(grown.shape) if n == len(seeds) + 1 == shape[k] + 1]
        rest = [n for k, n in enumerate(shape) if k not in axes and n != 1]
        if len(axes) != 1 or rest != [n for n in weight.shape if n != 1]:
            raise BadInput(
                f"stacked: '{stacked.path}' has the shape {tuple(shape)}, which is not that of "
                f"{name}, {tuple(weight.shape)}, with one more axis for the replicas; {_REMEDY}"
            )
        found_holders[name] = Holder([stacked], tuple(weight.shape), axes[0])
    return found_holders


def _counterparts(member: keras.Model, model: keras.Model) -> list[Any]:
    """Trainable weights match in order, and so do the others, of which a stack may have more."""
    pairs: dict[int, Any] = {}
    for kind in ("trainable_weights", "non_trainable_weights"):
        ours, theirs = (
            [v for v in getattr(m, kind) if "float" in v.dtype] for m in (member, model)
        )
        if len(theirs) < len(ours) or (kind == "trainable_weights" and len(theirs) > len(ours)):
            raise BadInput(
                f"stacked: the model has {len(theirs)} {kind}, and the one-replica model "
                f"{len(ours)}; {_REMEDY}"
            )
        pairs |= dict(zip(map(id, ours), theirs, strict=False))
    return [pairs[id(weight)] for weight in named_weights(member).values()]
