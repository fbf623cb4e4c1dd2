"""Record every epoch of a sequential fit by the real n3fit 4.1.5.

Run it with n3fit's Python; it does not need n3check:

    python benchmarks/record_n3fit.py RUNCARD OUT_DIR --replicas 1-2

It runs vp-setupfit and n3fit with `parallel_models: false`, and only listens to them. OUT_DIR
becomes n3fit's usual output folder, with the runcard as filter.yml, and gains one file
trace/replica_N.npz for each replica:

    replica, nnseed        the replica's number and its network's seed
    tr_loss, vl_loss       (updates + 1,); entry k follows k updates; penalties included
    vl_chi2                (updates + 1,); per point, data only
    tr_terms               (updates + 1, terms); the parts of tr_loss, named by tr_term_names
    {init,step1,last}_{nn,prep}_NN
                           network weights and exponents after 0, 1 and all updates
    pseudodata             (points,), never rotated; ordered by groups, of lengths group_sizes
    tr_mask                (points,), true for the points, or eigenmodes, that count in training
    rotation, eigenvalues  (points, points) and (points,); only in the diagonal basis
    kept, dropped_loss     only with dropout: each update's mask, (updates, x, units), and the
                           training loss under it, (updates,)

Entry k of tr_loss uses the multipliers of the update before it, so it is taken just before they
grow if k is a multiple of 100.

n3fit's dropout follows no seed, so the masks are drawn here and put in place of its own. Their
rows are the tables' distinct x in rising order, the sum rules' grid, and then x = 1.

Both programs get --no-net, but vp-setupfit still tries to fetch a missing eko unless the NNPDF
profile lists no servers.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

_LAYERS = {"nn": "all_NNs", "prep": "preprocessing_factor"}
_SUM_RULE_NODES = 2000


class Trace:
    """The losses and weights of one replica, gathered as it trains."""

    def __init__(self, stopping: Any) -> None:
        self.stopping = stopping
        self.history: dict[str, list[Any]] = {}
        self.arrays: dict[str, Any] = {}

    def observe(self, model: Any, *stages: str) -> None:
        """Append the present losses, and keep the present weights under each of `stages`."""
        training = {name: np.asarray(loss).item() for name, loss in model.compute_losses().items()}
        entries = {
            "tr_loss": training.pop("loss"),
            "tr_terms": list(training.values()),
            "vl_loss": self.stopping._validation.compute_losses()["loss"].item(),
            "vl_chi2": self.stopping.vl_chi2.item(),
        }
        for key, entry in entries.items():
            self.history.setdefault(key, []).append(entry)
        self.arrays["tr_term_names"] = [name.removesuffix("_loss") for name in training]
        weights = model.get_layer("PDFs").get_replica_weights(0)
        for stage in stages:
            for label, layer in _LAYERS.items():
                for index, weight in enumerate(weights[layer]):
                    self.arrays[f"{stage}_{label}_{index:02d}"] = np.array(weight)


class ImposedMasks:
    """Gives Keras's `Dropout` masks that are known. It tells n3fit's grids apart by their sizes."""

    def __init__(self, x: np.ndarray, layer: Any, seed: int) -> None:
        import keras
        from keras import ops

        nodes, rows = np.unique(x, return_inverse=True)
        self._rows = np.concatenate([rows, len(nodes) + np.arange(_SUM_RULE_NODES + 1)])
        self._shape = (len(nodes) + _SUM_RULE_NODES + 1, layer.output.shape[-1])
        self._rate, self._random = layer.rate, np.random.default_rng(seed)
        self._mask = mask = keras.Variable(np.ones((len(self._rows), self._shape[1])))
        self.drawn: list[np.ndarray] = []

        def call(inputs: Any, training: bool = False) -> Any:
            count = ops.shape(inputs)[1]
            first = ops.where(ops.equal(count, _SUM_RULE_NODES), len(x), 0)
            first = ops.where(ops.equal(count, 1), len(self._rows) - 1, first)
            own = ops.take(mask, first + ops.arange(count), axis=0)
            return inputs * own / (1 - layer.rate) if training else inputs

        layer.call = call
        self.draw()

    def draw(self) -> None:
        self.drawn.append(self._random.random(self._shape) >= self._rate)
        self._mask.assign(self.drawn[-1][self._rows].astype(self._mask.dtype))


def describe_data(groups: list[dict[str, Any]]) -> dict[str, Any]:
    """Return a replica's pseudodata and split, from n3fit's description of its groups."""
    drawn = [group["as_drawn"] for group in groups]
    arrays = {key: np.concatenate([group[key] for group in drawn]) for key in drawn[0]}
    arrays["groups"] = np.array([group["name"] for group in groups])
    arrays["group_sizes"] = np.array([len(group["pseudodata"]) for group in drawn])
    if groups[0]["data_transformation"] is not None:
        arrays["rotation"] = groups[0]["data_transformation"]
        arrays["eigenvalues"] = np.diag(groups[0]["covmat"])
    return arrays


def listen_to_data() -> None:
    """Keep each group's pseudodata before rotation, and its mask before one-point padding."""
    from validphys import n3fit_data

    prepare = n3fit_data.fitting_data_dict

    @functools.wraps(prepare)
    def prepare_and_keep(**inputs: Any) -> dict[str, Any]:
        group = prepare(**inputs)
        group["as_drawn"] = {
            "pseudodata": np.array(inputs["make_replica"]),
            "tr_mask": np.concatenate(inputs["masks"].tr_masks),
        }
        return group

    n3fit_data.fitting_data_dict = prepare_and_keep


def listen_to_training(folder: Path) -> None:
    """Make n3fit's trainer write a trace into `folder` after each replica."""
    import keras
    from n3fit import model_trainer
    from n3fit.backends.keras_backend.callbacks import CallbackStep

    class Listener(CallbackStep):
        def __init__(self, trace: Trace, masks: ImposedMasks | None) -> None:
            super().__init__()
            self.trace, self.masks = trace, masks

        def on_step_end(self, epoch: int, logs: Any = None) -> None:
            self.trace.observe(self.model, *(("last",) if epoch else ("step1", "last")))
            if self.masks:
                self.trace.history.setdefault("dropped_loss", []).append(logs["loss"])
                self.trace.history["kept"] = self.masks.drawn.copy()
                self.masks.draw()

    class RecordingTrainer(model_trainer.ModelTrainer):
        def _train_and_fit(self, model: Any, stopping: Any, **options: Any) -> None:
            trace = Trace(stopping)
            trace.observe(model, "init")
            masks, x = None, self._xgrid_generation().input.tensor_content[0, :, -1]
            for layer in model.get_layer("PDFs").get_layer("all_NNs").get_layer("NN_0").layers:
                if isinstance(layer, keras.layers.Dropout):
                    masks = ImposedMasks(np.array(x), layer, self.replicas[0])
            self.callbacks.append(Listener(trace, masks))
            super()._train_and_fit(model, stopping, **options)
            (replica,), (seed,), (groups,) = self.replicas, self._nn_seeds, self.exp_info
            arrays: dict[str, Any] = trace.history | trace.arrays | describe_data(groups)
            folder.mkdir(exist_ok=True)
            np.savez(folder / f"replica_{replica}.npz", replica=replica, nnseed=seed, **arrays)

    model_trainer.ModelTrainer = RecordingTrainer


def record(runcard: Path, output: Path, first: int, last: int) -> None:
    from n3fit.scripts import n3fit_exec

    yaml = YAML()
    settings = yaml.load(runcard)
    settings["parallel_models"] = False
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        sequential = Path(scratch) / f"{output.name}.yml"
        yaml.dump(settings, sequential)
        options = [str(sequential), "--output", str(output), "--no-net"]
        setup = [str(Path(sys.executable).with_name("vp-setupfit")), *options]
        if subprocess.run(setup, check=False).returncode:
            sys.exit(f"{runcard}: vp-setupfit failed")
        listen_to_data()
        listen_to_training(output / "trace")
        sys.argv = ["n3fit", options[0], str(first), "--replica_range", str(last), *options[1:]]
        n3fit_exec.main()


def replica_range(text: str) -> tuple[int, int]:
    first, _, last = text.partition("-")
    bounds = int(first), int(last or first)
    if not 1 <= bounds[0] <= bounds[1]:
        raise argparse.ArgumentTypeError(f"'{text}' is not a range such as 1-3")
    return bounds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runcard", type=Path, metavar="RUNCARD")
    parser.add_argument("output", type=Path, metavar="OUT_DIR")
    parser.add_argument("--replicas", type=replica_range, default="1", help="N or FIRST-LAST")
    arguments = parser.parse_args()
    if not arguments.runcard.is_file():
        parser.error(f"{arguments.runcard}: no such runcard")
    if arguments.output.is_file() or any(arguments.output.glob("*")):
        parser.error(f"{arguments.output}: already in use; choose a new folder")
    record(arguments.runcard, arguments.output.resolve(), *arguments.replicas)


if __name__ == "__main__":
    main()
