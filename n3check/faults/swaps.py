"""The faulty parts. Each function has its fault's name, and returns the swap as a context."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from keras import ops

from n3check.core.model import Tensor
from n3check.core.trace import Losses
from n3check.stacked import optimizer, stopper


def shared_clip_norm() -> AbstractContextManager[Any]:
    right = optimizer.clip

    def clip(gradient: Tensor, clipnorm: float) -> Tensor:
        return right(gradient[None], clipnorm)[0]  # the whole stack, as if it were one replica

    return patch.object(optimizer, "clip", clip)


def nan_stops_all() -> AbstractContextManager[Any]:
    right = stopper.broken

    def broken(losses: Losses) -> Tensor:
        own = right(losses)
        return own | ops.any(own)

    return patch.object(stopper, "broken", broken)
