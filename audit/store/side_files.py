"""A record's side files: class scores, and weights at the selected checkpoints."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audit.data.interface import DataIdentity
from audit.schema import Frozen
from audit.store.archives import Arrays, pack_arrays
from audit.store.documents import DamagedError, Document, Kind, T
from audit.store.record import MAX_DETAILED_EXAMPLES
from audit.store.store import Store
from audit.study.trial import Trial
from implementations.interface import Array, Labels
from implementations.models import Description, UserNetworkDescription

SCORES = "scores"

# Lengths lie in [0, 1]. Rounding them to this grid halves the file, and moves none by over 0.0005.
# A user's capsules may be longer, and stop at 64.
SCORE_STEPS = 1024
_MAX_SCORES = 5_000_000


def can_keep_scores(examples: int, classes: int) -> bool:
    """Those of a larger view would outweigh its pixels."""
    return examples <= MAX_DETAILED_EXAMPLES and examples * classes <= _MAX_SCORES


def pack_scores(scores: Mapping[tuple[str, int], Array], labels: Mapping[str, Labels]) -> bytes:
    """`scores` by view and step, each (examples, classes); `labels` by view."""
    arrays: dict[str, NDArray[Any]] = {
        f"{view}.{step}": np.rint(values * SCORE_STEPS).clip(max=2**16 - 1).astype(np.uint16)
        for (view, step), values in sorted(scores.items())
    }
    for view in sorted(labels):
        arrays[f"{view}.labels"] = labels[view].astype(np.min_scalar_type(int(labels[view].max())))
    return pack_arrays(arrays, compress=True)


def score_names(view: str, step: int) -> tuple[str, str]:
    """The arrays that `read_scores` needs."""
    return f"{view}.{step}", f"{view}.labels"


def read_scores(arrays: Arrays, view: str, step: int) -> tuple[Array, Labels] | None:
    """Scores (examples, classes) and labels (examples, objects), if they were kept."""
    values, labels = map(arrays.get, score_names(view, step))
    if values is None or labels is None:
        return None
    return values.astype(np.float32) / SCORE_STEPS, labels.astype(np.int64)


class SavedWeights(Frozen):
    """Packed with the canonical arrays, so that the file stands alone. It may lack the decoder."""

    trial: Trial
    step: int
    data: DataIdentity | None = None
    """What they were trained on, with the names of its classes."""


WEIGHTS = Kind("weights", SavedWeights)


def decoder_tensors(model: Description) -> set[str]:
    classifier = replace(model, decoder="none")
    return {p.name for p in model.parameters()} - {p.name for p in classifier.parameters()}


def stored_model(model: Description, arrays: Arrays) -> Description:
    """A trial's, with the decoder that its stored `arrays` have."""
    if not decoder_tensors(model) & arrays.keys():
        return replace(model, decoder="none")
    kernel = arrays.get("decoder.layer1.kernel", np.empty(()))
    if isinstance(model, UserNetworkDescription) and kernel.ndim == 2:
        # The trial was described before the user's code had shown its capsules' dimension.
        return replace(model, class_dimension=max(1, len(kernel) // model.classes))
    return model


def weights_name(step: int) -> str:
    return f"weights-{step}"


def classifier_name(step: int) -> str:
    """Weights without the decoder's, which are most of them."""
    return f"classifier-{step}"


def model_name(step: int) -> str:
    """The weights that a full-length trial publishes."""
    return f"model-{step}"


def weights_step(name: str) -> int | None:
    """None unless the side file is one of those three kinds."""
    found = re.fullmatch(r"(?:weights|classifier|model)-([0-9]{1,12})", name)
    return int(found[1]) if found else None


def is_whole_weights(name: str) -> bool:
    return name.startswith("weights-")


def is_dispensable(name: str) -> bool:
    """All weights but a model stay unpublished, so deleting them damages nothing."""
    return is_whole_weights(name) or name.startswith("classifier-")


def check_side_files(
    store: Store, kind: Kind[T], key: str, document: Document[T]
) -> dict[str, str | None]:
    """By name, what is wrong with each, if anything. Absent dispensable ones are left out."""
    problems: dict[str, str | None] = {}
    for name, sha256 in document.attachments.items():
        try:
            if not is_dispensable(name) or store.attachment_path(kind, key, name).exists():
                store.attachment_bytes(kind, key, name, sha256)
                problems[name] = None
        except DamagedError as error:
            problems[name] = str(error)
    return problems
