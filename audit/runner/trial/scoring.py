"""Turns a network's class scores into an outcome, a chunk at a time."""

import numpy as np

from audit.data.interface import View
from audit.store.record import MAX_DETAILED_EXAMPLES, Outcome
from implementations.interface import Array, Labels, Network, capsule_lengths


def is_detailed(view: View) -> bool:
    return view.examples <= MAX_DETAILED_EXAMPLES


def score_patches(network: Network, images: Array) -> Array:
    """Capsule lengths (examples, classes) for a view's chunk, averaged over the patches."""
    lengths = capsule_lengths(network.predict(images.reshape(-1, *images.shape[2:])))
    scores: Array = lengths.reshape(*images.shape[:2], -1).mean(axis=1)
    return scores


def outcome_of(scores: Array, labels: Labels, *, detailed: bool = True) -> Outcome:
    """The prediction is the longest capsules, one for each object. Labels in a row differ."""
    predicted = np.argsort(-scores, axis=1, kind="stable")[:, : labels.shape[1]]
    matches = labels[:, :, None] == predicted[:, None, :]  # (examples, label, prediction)
    missed, spurious = ~matches.any(axis=2), ~matches.any(axis=1)
    return Outcome(
        examples=len(labels),
        objects=labels.shape[1],
        missed=int(missed.sum()),
        failed=int(missed.any(axis=1).sum()),
        wrong=tuple(np.nonzero(missed)[0].tolist()) if detailed else None,
        predicted=tuple(predicted[spurious].tolist()) if detailed else None,
    )


def joined(first: Outcome | None, second: Outcome) -> Outcome:
    """The outcome on `first`'s examples followed by `second`'s."""
    if first is None:
        return second
    wrong = predicted = None
    if first.wrong is not None and second.wrong is not None:
        wrong = (*first.wrong, *(first.examples + position for position in second.wrong))
        predicted = (*(first.predicted or ()), *(second.predicted or ()))
    return Outcome(
        examples=first.examples + second.examples,
        objects=first.objects,
        missed=first.missed + second.missed,
        failed=first.failed + second.failed,
        wrong=wrong,
        predicted=predicted,
    )
