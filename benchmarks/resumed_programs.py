"""Kill and resume each of `examples/keras_programs.py`, trained by `model.fit` with `Resume`.

    python benchmarks/resumed_programs.py [NAME ...] [--stock] [--jobs N]

Each has its own epochs, callbacks and shuffling. With --stock, Keras's `BackupAndRestore` takes
the place of `Resume`. The exit status is 1 if any program does not pass.
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from harness import Task, run_tasks

import n3check
from n3check.core.environment import available_cores
from n3check.launch.pool import Pool

sys.path.append(str(Path(__file__).parents[1] / "examples"))


def __getattr__(name: str) -> n3check.KerasFit:
    """The subject `with_resume__NAME`, or `with_stock__NAME`."""
    way, _, program = name.partition("__")
    if way not in ("with_resume", "with_stock"):
        raise AttributeError(name)

    def train(seed: int, folder: Path, watch: Any) -> None:
        import keras
        from ordinary_programs import fit_alone, options_of

        def around(callbacks: list[Any]) -> list[Any]:
            if way == "with_stock":
                return [keras.callbacks.BackupAndRestore(str(folder / "backup")), *callbacks]
            return [n3check.Resume(folder, callbacks)]

        models = import_module("keras_programs").PROGRAMS[program]()
        options = options_of(models) | {"epochs": models.epochs, "shuffle": models.shuffle}
        fit_alone(models, seed, options, around)

    return n3check.KerasFit(train, seed=7)


def resumes(pool: Pool, subject: str) -> dict[str, Any]:
    (result,) = n3check.check(subject=f"{__file__}:{subject}", checks="resume").checks
    return {"status": result.status, "summary": result.summary}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--stock", action="store_true")
    parser.add_argument("--jobs", type=int, default=available_cores())
    options = parser.parse_args()
    way = "with_stock" if options.stock else "with_resume"
    names = options.names or import_module("keras_programs").PROGRAMS
    rows = run_tasks((Task(resumes, (f"{way}__{name}",)) for name in names), options.jobs)
    passed = sum(row["status"] == "pass" for row in rows)
    print(f"{passed} of {len(rows)} resume bit for bit")
    sys.exit(passed < len(rows))


if __name__ == "__main__":
    main()
