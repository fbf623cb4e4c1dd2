"""Run n3fit's commands, and step in where it would train. Nothing is replaced, only wrapped."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from n3check.core.errors import CouldNotRun, N3CheckError
from n3check.core.git import commit_of

TRAIN = "n3fit.model_trainer:ModelTrainer._train_and_fit"


def location() -> Path:
    return Path(inspect.getfile(import_module("n3fit"))).resolve().parent


@cache
def version() -> str:
    """A checkout's own number is a placeholder, or that of its last installation."""
    commit, dirty = commit_of(location() / "__init__.py")
    if commit:
        return commit[:9] + " with changes" * bool(dirty)
    number = getattr(sys.modules["n3fit"], "__version__", "0.0.0")
    return "of unknown version" if number == "0.0.0" else str(number)


def missing_package(error: BaseException) -> CouldNotRun | None:
    """If n3fit cannot import what is not its own, its environment is at fault, and not a hook."""
    name = error.name or "" if isinstance(error, ImportError) else ""
    if not name or name.partition(".")[0] == "n3fit":
        return None
    absent = isinstance(error, ModuleNotFoundError)
    need = f"the package {name}" if absent else f"another release of {name} ({error})"
    files = (frame.filename for frame in reversed(traceback.extract_tb(error.__traceback__)))
    importers = (f"; {file} imports it" for file in files if "importlib" not in file)
    return CouldNotRun(
        f"this n3fit needs {need}, which {sys.executable} lacks{next(importers, '')}"
    )


@contextmanager
def hook(name: str) -> Iterator[None]:
    try:
        yield
    except N3CheckError:
        raise
    except (ImportError, AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"{type(error).__name__}: {str(error).strip()[:200]}"
        raise missing_package(error) or CouldNotRun(
            f"in n3fit {version()}, the hook {name} has moved ({problem})"
        ) from None


def find(name: str) -> Any:
    with hook(name):
        return resolve_name(name)


def is_refusal(error: BaseException) -> bool:
    return isinstance(error, find("reportengine.baseexceptions:ErrorWithAlternatives")) or (
        type(error).__name__ in ("ResourceError", "CheckError")
    )


def set_up_fit(options: list[str]) -> None:
    """It would download an evolution operator even with `--no-net`, and no fit needs one."""
    app, loader = find("n3fit.scripts.vp_setupfit:SetupFitApp")(), find("validphys.loader")
    with (
        patch("sys.argv", ["vp-setupfit", *options]),
        patch.object(loader.FallbackLoader, "download_eko", lambda *_: True, create=True),
        patch.object(loader.FallbackLoader, "check_eko", lambda *_: None, create=True),
    ):
        app.main()


class Leave(BaseException):
    """Leaves n3fit's command, past its handlers."""


class Pending(NamedTuple):
    """What n3fit has made when it is about to train."""

    trainer: Any
    train: Callable[..., Any]
    call: dict[str, Any]  # the arguments of `train`
    stopping_class: Any
    stopper: dict[str, Any]  # the arguments of `stopping_class`
    models: dict[str, Any]  # training, validation and experimental


class Listening:
    """The validation model, and the losses that it last gave to the stopper."""

    def __init__(self, model: Any) -> None:
        self._model, self.latest = model, dict[str, np.ndarray]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def compute_losses(self) -> dict[str, np.ndarray]:
        self.latest = self._model.compute_losses()
        return self.latest


#: Given the trainer, a fit's or a trial's parameters, and what builds and trains with them.
Around = Callable[[Any, dict[str, Any], Callable[[dict[str, Any]], Any]], Any]


def run_fit(
    options: list[str], replicas: Sequence[int], train: Callable[[Pending], Any], around: Around
) -> None:
    """Run `n3fit` on these replicas, with `train` in place of its training."""
    base, stopping = (find(f"n3fit.model_trainer:{name}") for name in ("ModelTrainer", "Stopping"))
    train_and_fit, numbers = find(TRAIN), find("n3fit.scripts.n3fit_exec:NSList")
    find("n3fit.model_trainer:ModelTrainer.hyperparametrizable")
    latest: dict[str, Any] = {"models": {}}

    def listened_stopping(*arguments: Any, **keywords: Any) -> Any:
        bound = inspect.signature(stopping).bind(*arguments, **keywords)
        bound.apply_defaults()
        latest["stopper"] = given = bound.arguments
        with hook("n3fit.stopping:Stopping(validation_model)"):
            given["validation_model"] = Listening(given["validation_model"])
        return stopping(**given)

    class Trainer(base):  # type: ignore[misc, valid-type]
        def _model_generation(self, *arguments: Any, **keywords: Any) -> Any:
            latest["models"] = super()._model_generation(*arguments, **keywords)
            return latest["models"]

        def _train_and_fit(self, *arguments: Any, **keywords: Any) -> Any:
            call = inspect.signature(train_and_fit).bind(self, *arguments, **keywords).arguments
            with hook("ModelTrainer.replicas and its Stopping"):
                own = self.replicas if hasattr(self, "replicas") else self.replica_idxs
                if tuple(own) != tuple(replicas):
                    raise LookupError("they are not the replicas that were asked for")
                pending = Pending(
                    self, train_and_fit, call, stopping, latest["stopper"], latest["models"]
                )
            latest["trained"] = True
            return train(pending)

        def hyperparametrizable(self, params: dict[str, Any]) -> Any:
            return around(self, params, super().hyperparametrizable)

    with (
        patch.multiple("n3fit.model_trainer", ModelTrainer=Trainer, Stopping=listened_stopping),
        # Its command line takes only a range of replicas.
        patch("n3fit.scripts.n3fit_exec.NSList", lambda _, **key: numbers(list(replicas), **key)),
        patch("sys.argv", ["n3fit", options[0], str(replicas[0]), *options[1:]]),
        suppress(Leave),
    ):
        find("n3fit.scripts.n3fit_exec:main")()
    with hook(TRAIN):
        if "trained" not in latest:
            raise LookupError("it was never called")
