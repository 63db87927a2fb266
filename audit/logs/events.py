"""TensorBoard's event files, as one table for each folder that a run wrote to."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from audit.data.files import BadFileError
from audit.logs.columns import Columns
from audit.logs.tables import Table


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name


def read_events(root: Path, files: Sequence[Path], columns: Columns) -> Table:
    """A tag in a folder under `root` is the column `folder/tag`. Each value gets its own row."""
    if find_spec("tensorboard") is None:
        raise BadFileError(
            "event files need TensorBoard; install this project with its [logs] extra"
        )
    table, steps, sources = Table([], {}), list[int](), list[str]()
    found: dict[str, dict[int, float]] = defaultdict(dict)
    wanted: dict[str, bool] = {}
    # Their names begin with the time.
    for file in sorted(files, key=lambda file: file.name):
        folder = "".join(f"{part}/" for part in file.parent.relative_to(root).parts)
        for step, tag, value in _scalars(file, table.notes):
            if (name := folder + tag) not in wanted:
                wanted[name] = columns.wants(name)
            if wanted[name]:
                found[name][len(steps)] = value if math.isfinite(value) else math.inf
                steps.append(step)
                sources.append(str(file))
    table.columns = list(wanted)
    for name, values in found.items():
        table.cells[name] = np.full(len(steps), np.nan)
        table.cells[name][list(values)] = list(values.values())
    table.cells["step"], table.sources = np.array(steps), sources
    return table


def _scalars(file: Path, notes: list[str]) -> Iterator[tuple[int, str, float]]:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    # The reader that TensorBoard uses without TensorFlow. Its usual one would import that.
    from tensorboard.compat.tensorflow_stub import errors, pywrap_tensorflow

    # As a relative name, it could be taken for an address.
    reader = pywrap_tensorflow.PyRecordReader_New(str(file.absolute()))
    try:
        while True:
            reader.GetNext()
            event = Event.FromString(reader.record())
            for value in event.summary.value:
                if (kind := value.WhichOneof("value")) == "simple_value":
                    yield event.step, value.tag, _as_written(value.simple_value)
                elif kind == "tensor" and (number := _of_tensor(value.tensor)) is not None:
                    yield event.step, value.tag, number
    except errors.OutOfRangeError:
        return
    except (errors.DataLossError, DecodeError) as error:
        if "truncated" not in str(error):
            raise BadFileError(f"{file.name} is damaged, or is no event file") from None
        notes.append(f"{file.name} is cut short, and its last event is left out")


@lru_cache(maxsize=2**16)
def _as_written(single: float) -> float:
    """By its digits, so that 0.9968 in single precision stays that."""
    return float(str(np.float32(single)))


def _of_tensor(tensor: Any) -> float | None:
    from tensorboard.util.tensor_util import make_ndarray

    number = None if tensor.tensor_shape.dim else make_ndarray(tensor)[()]
    return float(str(number)) if isinstance(number, np.number) else None
