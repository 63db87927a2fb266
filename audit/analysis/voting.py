"""The errors of ensembles that average their members' capsule lengths."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from audit.analysis.resampling import Indices, halves
from audit.study.settings import Metric
from implementations.interface import Array, Labels


def example_errors(scores: Array, labels: Labels, metric: Metric) -> NDArray[np.float64]:
    """For each example, from 0 to 1. The longest capsules are the prediction, one an object."""
    remaining, rows = scores.copy(), np.arange(len(scores))
    found = np.zeros(labels.shape, bool)
    for _ in range(labels.shape[1]):
        longest = remaining.argmax(axis=1)
        found |= labels == longest[:, None]
        remaining[rows, longest] = -np.inf
    credit = found.mean(axis=1) if metric == "per-object" else found.all(axis=1)
    return 1 - np.asarray(credit, np.float64)


class Voters:
    """Candidate members, scored on the same examples. Errors are percentages."""

    def __init__(self, scores: Sequence[Array], labels: Labels, metric: Metric) -> None:
        self.size, self.examples = len(scores), len(labels)
        # Where every candidate is strictly right, so is every average: only the rest is kept.
        contested = np.zeros(self.examples, bool)
        for own in scores:
            weakest = np.take_along_axis(own, labels, axis=1).min(axis=1, keepdims=True)
            contested |= (own >= weakest).sum(axis=1) > labels.shape[1]
        self._contested = np.flatnonzero(contested)
        self._scores = np.stack([own[self._contested] for own in scores])
        self._labels, self._metric = labels[self._contested], metric

    def error(self, members: Indices) -> float:
        """A member that is named twice counts twice."""
        return 100 * float(self._errors(members).sum()) / self.examples

    def split_half_error(self, size: int) -> float:
        """Choose the best members on half of the examples and score on the others, both ways."""
        own = np.stack([example_errors(s, self._labels, self._metric) for s in self._scores])
        first = halves(self.examples)[self._contested].T
        total = 0.0
        for choosing in (*first, *~first):
            members = np.argsort(own @ choosing, kind="stable")[:size]
            total += float(self._errors(members)[~choosing].sum())
        return 100 * total / len(first) / self.examples

    def _errors(self, members: Indices) -> NDArray[np.float64]:
        # Stored lengths lie on a binary grid, so these sums are exact in any order.
        votes = np.bincount(members, minlength=self.size).astype(self._scores.dtype)
        return example_errors(np.tensordot(votes, self._scores, 1), self._labels, self._metric)
