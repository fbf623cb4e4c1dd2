"""The file from which a fit goes on.

It is HDF5. `about` has the `fit`, with its settings, mode, replicas, backend and a hash of its
data, and the names of the datasets under `arrays/`:

- In both modes, `replicas/N/history/*` and `digests` are as in a trace, so far.
- In parallel, `weights/*`, `optimizer/*`, `epoch` and `stopper/*` are the loop's variables, and
  `replicas/N/last pass/*` are the records of the epoch whose validation is still to come.
- In sequence, each replica that has begun has `replicas/N/state`, `best_weights` and `twin_noise`.
"""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from n3check.core.arrays import Arrays
from n3check.core.errors import BadInput
from n3check.formats.hdf5 import read_about, read_arrays, reading_hdf5, write_hdf5

#: A fit trains this many times as long as its last write took, and then writes again.
_WORK_PER_WRITE = 20


@dataclass
class Checkpoint:
    path: Path
    fit: dict[str, Any]  # all that must be the same to go on from the file, as JSON values
    _next_write: float = field(default=0.0, init=False)

    def exists(self) -> bool:
        """Whether there is a file to go on from. One of another fit is refused."""
        if not self.path.exists():
            return False
        with reading_hdf5(self.path, "checkpoint") as file:
            about = read_about(file)
            ours, theirs = json.loads(json.dumps(self.fit)), about["fit"]
            if keys := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
                raise BadInput(
                    f"is the checkpoint of another fit, which differs in {', '.join(keys)}; "
                    "name another file"
                )
            return bool(list(about["arrays"]))

    def load(self) -> Arrays:
        """Nothing if there is no file yet. One of another fit is refused."""
        if not self.exists():
            return {}
        with reading_hdf5(self.path, "checkpoint") as file:
            return read_arrays(file, "arrays", read_about(file)["arrays"])

    def save(self, arrays: Mapping[str, np.ndarray]) -> None:
        # HDF5 gives a checksum only to an array that has an axis.
        content = {f"arrays/{name}": np.atleast_1d(array) for name, array in arrays.items()}
        write_hdf5(self.path, "checkpoint", {"fit": self.fit, "arrays": list(arrays)}, content)

    def save_if_due(self, arrays: Callable[[], Mapping[str, np.ndarray]]) -> None:
        if (began := time.monotonic()) >= self._next_write:
            self.save(arrays())
            self._next_write = began + (time.monotonic() - began) * (1 + _WORK_PER_WRITE)
