"""How each class's capsule is distributed over the examples of that class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from implementations.interface import Array, Labels

RAW_BINS = 48
STANDARD_BINS = 24
STANDARD_LIMIT = 4.0


def class_statistics(true: Array, labels: Labels) -> dict[str, NDArray[Any]]:
    """The fields of `CapsuleViews` from `counts` to `standard_histograms`. No class is empty.

    `true` (examples, objects, dimension) has the capsule of each of the `labels`.
    """
    groups = [true[labels == label].astype(np.float64) for label in range(labels.max() + 1)]
    counts = np.array([len(group) for group in groups])
    means = np.array([group.mean(axis=0) for group in groups])
    deviations = np.array([group.std(axis=0, ddof=_ddof(group)) for group in groups])
    standardised = [
        (group - mean) / np.where(deviation > 0, deviation, 1)
        for group, mean, deviation in zip(groups, means, deviations, strict=True)
    ]
    limit = max(1, np.ceil(10 * max(np.abs(group).max() for group in groups))) / 10
    raw_edges = np.linspace(-limit, limit, RAW_BINS + 1)
    standard_edges = np.linspace(-STANDARD_LIMIT, STANDARD_LIMIT, STANDARD_BINS + 1)
    return {
        "counts": counts,
        "means": means.astype(np.float32),
        "deviations": deviations.astype(np.float32),
        "components": np.array([principal_axes(group) for group in groups], np.float32),
        "raw_edges": raw_edges,
        "raw_histograms": _histograms(groups, raw_edges),
        "standard_edges": standard_edges,
        "standard_histograms": _histograms(standardised, standard_edges),
    }


def principal_axes(vectors: Array) -> Array:
    """One axis a row, widest first, each as long as the standard deviation along it."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(vectors.T, ddof=_ddof(vectors))))
    axes = axes.T[::-1]
    # An axis's sign is arbitrary. Fix it, so that it does not depend on the LAPACK build.
    signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])
    scaled: Array = axes * (signs * np.sqrt(variances[::-1].clip(min=0)))[:, None]
    return scaled


def _ddof(vectors: Array) -> int:
    """A lone example has no spread."""
    return min(1, len(vectors) - 1)


def _histograms(groups: list[NDArray[np.float64]], edges: NDArray[np.float64]) -> NDArray[Any]:
    """Values beyond the edges count in the outermost bins."""
    clipped = (group.clip(edges[0], edges[-1]) for group in groups)
    return np.array([[np.histogram(x, edges)[0] for x in group.T] for group in clipped], np.uint32)
