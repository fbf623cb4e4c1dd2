"""Time `n3check.Ensemble` against one `model.fit` for each member, on the first example.

    python benchmarks/keras_ensemble.py [--members 100]

Both times include building and compiling, and both sides stop each member by the same rule.
"""

import argparse
import sys
import time
from importlib import import_module
from pathlib import Path

import keras

import n3check


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--members", type=int, default=100)
    seeds = range(parser.parse_args().members)
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    example = import_module("deep_ensemble")
    options = dict(example.TRAINING)

    began = time.perf_counter()
    histories = n3check.Ensemble(example.build, seeds).fit(example.X, example.Y, **options)
    stacked = time.perf_counter() - began
    print(f"stacked:   {stacked:6.1f} s, {sum(len(h['loss']) for h in histories)} member epochs")

    patience, epochs, began = options.pop("patience"), 0, time.perf_counter()
    for seed in seeds:
        keras.utils.set_random_seed(seed)
        stopper = keras.callbacks.EarlyStopping(patience=patience, restore_best_weights=True)
        fit = example.build().fit(example.X, example.Y, callbacks=[stopper], verbose=0, **options)
        epochs += len(fit.epoch)
    alone = time.perf_counter() - began
    print(f"model.fit: {alone:6.1f} s, {epochs} member epochs\nratio:     {alone / stacked:6.1f}")


if __name__ == "__main__":
    main()
