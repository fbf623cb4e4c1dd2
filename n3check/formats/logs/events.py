"""Read the scalars of a TensorBoard event file.

TensorBoard's loaders import TensorFlow where it is installed, which takes seconds. This uses the
record reader that they fall back on without it.
"""

import os
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from n3check.core import limits
from n3check.core.errors import BadInput
from n3check.formats.logs import names
from n3check.formats.logs.log import Log, Reading, Series

EVENTS = "TensorBoard events"
_PLUGINS = ("scalars", "")  # only a tag's first value need name its plugin


def is_event_file(start: bytes) -> bool:
    """It begins with a record that holds a time, and then the version of the format."""
    return b"brain.Event:" in start[:64] and struct.unpack("<Q", start[:8])[0] < 1024


def read_events(path: Path, reading: Reading, folder: str = "") -> Log:
    """`folder` is that of the file within its run, and becomes part of each metric's name."""
    scalars: dict[str, list[tuple[int, float]]] = defaultdict(list)
    notes: list[str] = []
    others: dict[str, list[int]] = defaultdict(list)
    for event in _events(path, notes):
        for value in event.summary.value:
            if (scalar := _scalar(value)) is None:
                others[names.canonical(value.tag)].append(hash(value.SerializeToString()))
            else:
                scalars[names.canonical(value.tag)].append((event.step, scalar))
        limits.METRICS.require(len(scalars))
    scalars.pop("hp_metric", None)  # Lightning's placeholder, at step 0 of every start

    series, unit = {}, "step"
    for tag, pairs in scalars.items():
        if folder in names.KERAS_FOLDERS and tag.endswith("_vs_iterations"):
            continue  # the same values again, on another axis
        name = f"{folder}/{tag}" if folder else tag
        if folder in names.KERAS_FOLDERS and tag.startswith("epoch_"):
            name, unit = names.KERAS_FOLDERS[folder] + tag.removeprefix("epoch_"), "epoch"
        series[name] = Series(*map(np.array, zip(*pairs, strict=True)))
    kept = {name: one for name, one in series.items() if reading.keeps(name)}
    ignored = tuple(name for name in series if name not in kept)
    texts = {tag: np.array(hashes) for tag, hashes in others.items() if reading.keeps(tag)}
    cut = dict[str, str]() if notes else None
    return Log(path, EVENTS, unit, kept, tuple(notes), ignored, cut=cut, texts=texts)


def _events(path: Path, notes: list[str]) -> Iterator[Any]:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.tensorflow_stub import errors, pywrap_tensorflow

    reader = pywrap_tensorflow.PyRecordReader_New(str(path.absolute()))
    try:
        with path.open("rb") as file:
            while True:
                # The reader would allocate whatever length a record declares.
                length = int.from_bytes((header := file.read(12))[:8], "little")
                if length > limits.EVENT_SIZE.most and header[8:] == struct.pack(
                    "<I", pywrap_tensorflow.masked_crc32c(header[:8])
                ):
                    raise limits.EVENT_SIZE.passed(f"the record at byte {file.tell() - 12:,}")
                reader.GetNext()
                file.seek(length + 4, os.SEEK_CUR)
                yield Event.FromString(reader.record())
    except DecodeError:
        raise BadInput("the event file is damaged: a record is not an event") from None
    except errors.OutOfRangeError:
        return
    except errors.DataLossError as error:
        if "truncated record" not in error.message:
            raise BadInput("the event file is damaged: a record fails its checksum") from None
        notes.append("warning: the last record is cut off, and is left out")


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    plugin = value.metadata.plugin_data.plugin_name
    if not value.HasField("tensor") or value.tensor.tensor_shape.dim or plugin not in _PLUGINS:
        return None
    from tensorboard.util.tensor_util import make_ndarray

    try:
        scalar = make_ndarray(value.tensor)
    except (TypeError, ValueError, LookupError):
        raise BadInput(f"the event file is damaged: '{value.tag}' holds no valid tensor") from None
    return float(scalar) if scalar.dtype.kind in "fiu" else None
