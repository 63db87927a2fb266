"""A record's side files: class scores for ensembles, and weights at the selected checkpoints."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audit.schema import Frozen
from audit.store.archives import Arrays, pack_arrays
from audit.store.documents import Kind
from audit.study.trial import Trial
from implementations.interface import Array, Labels

SCORES = "scores"

# Lengths lie in [0, 1]. Rounding them to this grid halves the file, and moves none by over 0.0005.
_SCORE_STEPS = 1024


def pack_scores(scores: Mapping[tuple[str, int], Array], labels: Mapping[str, Labels]) -> bytes:
    """`scores` by view and step, each (examples, classes); `labels` by view."""
    arrays: dict[str, NDArray[Any]] = {
        f"{view}.{step}": np.rint(values * _SCORE_STEPS).astype(np.uint16)
        for (view, step), values in sorted(scores.items())
    }
    arrays |= {f"{view}.labels": labels[view].astype(np.uint8) for view in sorted(labels)}
    return pack_arrays(arrays, compress=True)


def read_scores(arrays: Arrays, view: str, step: int) -> tuple[Array, Labels] | None:
    """Scores (examples, classes) and labels (examples, objects), if they were kept."""
    if (values := arrays.get(f"{view}.{step}")) is None:
        return None
    return values.astype(np.float32) / _SCORE_STEPS, arrays[f"{view}.labels"].astype(np.int64)


class SavedWeights(Frozen):
    """Packed with the canonical arrays, so that the file stands alone."""

    trial: Trial
    step: int


WEIGHTS = Kind("weights", SavedWeights)


def weights_name(step: int) -> str:
    return f"weights-{step}"


def is_dispensable(name: str) -> bool:
    """Weights are large and no report reads them, so deleting them damages nothing."""
    return name.startswith("weights-")
