"""Turns a network's class scores into an outcome, a chunk at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from audit.data.interface import View
from audit.stats.ranking import top_classes
from audit.store.checkpoint import Scoring
from audit.store.record import MAX_DETAILED_EXAMPLES, Outcome
from implementations.interface import Array, Labels, Network, class_scores


class ScoredChunk(NamedTuple):
    scores: Array
    """(examples, classes), each the mean over an example's patches."""
    labels: Labels
    images: int
    progress: Scoring
    """Of the whole view, this chunk included."""

    @property
    def positions(self) -> slice:
        end = self.progress.so_far.examples
        return slice(end - len(self.labels), end)


def score_view(network: Network, view: View, done: Scoring | None = None) -> Iterator[ScoredChunk]:
    """The chunks after those that are `done`. All of a view's scores need not fit in memory."""
    for index in range(done.chunks_done if done else 0, view.chunks):
        patches, labels = view.chunk(index)
        images = patches.reshape(-1, *patches.shape[2:])
        scores = class_scores(network, images).reshape(*patches.shape[:2], -1).mean(axis=1)
        outcome = outcome_of(scores, labels, detailed=view.examples <= MAX_DETAILED_EXAMPLES)
        so_far = _joined(done.so_far, outcome) if done else outcome
        done = Scoring(chunks_done=index + 1, so_far=so_far)
        yield ScoredChunk(scores, labels, len(images), done)


def outcome_of(scores: Array, labels: Labels, *, detailed: bool = True) -> Outcome:
    """The prediction is the highest scores, one for each object. Labels in a row differ."""
    predicted = top_classes(scores, labels.shape[1])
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


def _joined(first: Outcome, second: Outcome) -> Outcome:
    """The outcome on `first`'s examples followed by `second`'s."""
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
