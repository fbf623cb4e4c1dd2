"""`KerasFit`: a user's description of one ordinary training run. It does not import Keras."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from n3check.core.errors import BadInput
from n3check.fits.keras.description import Table, checked_seeds, require_function, whole_number


@dataclass(frozen=True, eq=False)
class KerasFit:
    """One Keras model's training, for the checks `repeat`, `resume` and `accumulate`.

    Args:
        train: `train(seed, folder, watch)` does the whole fit. It saves in `folder`, resumes from
            what is there, and trains with the callbacks that `watch(your_callbacks)` returns.
        seed: Is passed to `train` and `build`.
        build, x, y: For `accumulate`: a function that returns the compiled model, and its data.
        batch_size: The rows of one micro-batch.
        accumulate: `accumulate(model, batches)` trains on a list of micro-batches `(x, y)`. By
            default, `train_on_batch` does, with the optimizer's `gradient_accumulation_steps`.
        window: The number of micro-batches from which your `accumulate` makes one update.
    """

    train: Callable[[int, Path, Any], Any] | None = None
    _: KW_ONLY
    seed: int = 0
    build: Callable[..., Any] | None = None
    x: Any = None
    y: Any = None
    batch_size: int = 32
    accumulate: Callable[[Any, list[tuple[Any, Any]]], Any] | None = None
    window: int | None = None

    def __post_init__(self) -> None:
        checked_seeds([self.seed])
        for name, function in self.functions.items():
            require_function(name, function)
        if not (self.train or self.build):
            raise BadInput("a KerasFit needs `train`, or `build` with `x` and `y`")
        if self.accumulate and not self.build:
            raise BadInput("accumulate: needs `build`, `x` and `y` too")
        if self.accumulate or self.window is not None:
            whole_number("window", self.window, 2)
        if self.build:
            Table.of(self.x, self.y, None, self.batch_size, shuffle=False)

    @property
    def functions(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in ("train", "build", "accumulate")}
        return {name: function for name, function in given.items() if function is not None}
