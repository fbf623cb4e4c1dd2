"""Read the weights that `load` and `load_weights_from_fit` name, as n3fit saved them."""

import re
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np

from n3check.core.errors import BadInput
from n3check.core.words import ranges
from n3check.fits.pdf.installation import stored_folder
from n3check.formats.hdf5 import read_array, require_within_limits
from n3check.formats.runcard.reader import blaming, read_content
from n3check.formats.runcard.schema import Runcard

Weights = dict[str, np.ndarray]

_LAYERS = "layers/meta_model/layers/meta_model/layers"
_EXPONENTS = "layers/preprocessing/vars"


def saved_weights(card: Runcard) -> dict[int | None, Weights]:
    """By replica. Under None are those that every replica starts from."""
    if card.load:
        with blaming("load"):
            firsts = {
                tuple(card.parameters_of(n).nodes_per_layer): n for n in card.n3check.replicas
            }
            weights, *_ = [_read(Path(card.load), card, n) for n in firsts.values()]  # all must fit
            return {None: weights}
    if card.load_weights_from_fit:
        with blaming("load_weights_from_fit"):
            files = _files_of(stored_folder("results_path", card.load_weights_from_fit))
            if lacking := sorted(set(card.n3check.replicas) - set(files)):
                raise BadInput(f"that fit has saved no weights of replica {ranges(lacking)}")
            return {replica: _read(files[replica], card, replica) for replica in sorted(files)}
    return {}


def exponent_order(card: Runcard) -> list[str]:
    """Keras lists a layer's trainable weights first, and a file does not name them."""
    trains = {
        f"{kind}/{flavour.fl}": flavour.trainable and not (kind == "beta" and card.scales_x)
        for flavour in card.fitting.basis
        for kind in ("alpha", "beta")
    }
    return sorted(trains, key=lambda name: not trains[name])


def _files_of(fit: Path) -> dict[int, Path]:
    with blaming(fit / "filter.yml"):
        saved = read_content(fit / "filter.yml").get("save")
        if not saved or not isinstance(saved, str):
            raise BadInput("has no `save`, so that fit kept no weights")
    name = f"{saved.removesuffix('.h5')}.weights.h5"
    return {
        int(number[1]): folder / name
        for folder in (fit / "nnfit").glob("replica_*")
        if (number := re.fullmatch(r"replica_([0-9]+)", folder.name)) and (folder / name).exists()
    }


def _read(path: Path, card: Runcard, replica: int) -> Weights:
    with blaming(path):
        try:
            if not path.is_file():
                raise BadInput("no such file here or beside the runcard")
            with h5py.File(path, "r") as file:
                require_within_limits(file)
                return _weights(file, card, card.parameters_of(replica).nodes_per_layer)
        except (OSError, LookupError, ValueError, TypeError, RuntimeError) as error:
            if isinstance(error, BadInput):
                raise
            raise BadInput(f"is damaged, or not a file of n3fit's weights: {error}") from None


def _weights(file: h5py.File, card: Runcard, widths: list[int]) -> Weights:
    def read(key: str, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if (array := read_array(file, key)).shape != shape:
            raise BadInput(f"its {name} has shape {array.shape}, and the runcard's has {shape}")
        if array.dtype.kind != "f" or not np.isfinite(array).all():
            raise BadInput(f"its {name} does not hold finite real numbers")
        return array

    exponents = exponent_order(card)
    layers = sum(str(name).startswith("dense") for name in file[_LAYERS])
    if (layers, len(file[_EXPONENTS])) != (len(widths), len(exponents)):
        raise BadInput(
            f"holds {layers} layers and {len(file[_EXPONENTS])} exponents, and the runcard has "
            f"{len(widths)} and {len(exponents)}"
        )
    weights = {}
    for index, shape in enumerate(pairwise([1 if card.scales_x else 2, *widths])):
        group = f"{_LAYERS}/dense{f'_{index}' if index else ''}/vars"
        for place, kind in enumerate(("kernel", "bias")):
            name = f"dense_{index}/{kind}"
            weights[name] = read(f"{group}/{place}", name, shape[place:])
    for place, name in enumerate(exponents):
        weights[name] = read(f"{_EXPONENTS}/{place}", name, (1, 1))[0]
    return weights
