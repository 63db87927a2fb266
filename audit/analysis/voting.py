"""The errors of ensembles that average their members' class scores."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from audit.stats.ranking import top_classes
from audit.stats.resampling import Indices, halves
from audit.study.settings import Metric
from implementations.interface import Array, Labels

# Ensembles that share one pass over the scores.
_AT_ONCE = 25


def example_errors(scores: Array, labels: Labels, metric: Metric) -> NDArray[np.float64]:
    """For each example, from 0 to 1. The highest scores are the prediction, one an object."""
    found = np.zeros(labels.shape, bool)
    for predicted in top_classes(scores, labels.shape[1]).T:
        found |= labels == predicted[:, None]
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
        return self.errors([members])[0]

    def errors(self, ensembles: Iterable[Indices]) -> list[float]:
        return [100 * float(own.sum()) / self.examples for own in self._errors(list(ensembles))]

    def split_half_error(self, size: int) -> float:
        """Choose the best members on half of the examples and score on the others, both ways."""
        own = np.stack([example_errors(s, self._labels, self._metric) for s in self._scores])
        first = halves(self.examples)[self._contested].T
        choosing = [*first, *~first]
        chosen = [np.argsort(own @ half, kind="stable")[:size] for half in choosing]
        scored = zip(self._errors(chosen), choosing, strict=True)
        total = sum(float(errors[~half].sum()) for errors, half in scored)
        return 100 * total / len(first) / self.examples

    def _errors(self, ensembles: Sequence[Indices]) -> Iterator[NDArray[np.float64]]:
        # Stored scores lie on a binary grid, so these sums are exact in any order.
        for start in range(0, len(ensembles), _AT_ONCE):
            votes = [np.bincount(own, minlength=self.size) for own in ensembles[start:][:_AT_ONCE]]
            # A product for each example: one large one would wait on BLAS's threads for busy cores.
            sums = np.array(votes, self._scores.dtype) @ self._scores.swapaxes(0, 1)
            for scores in sums.swapaxes(0, 1):
                yield example_errors(scores, self._labels, self._metric)
