"""Measures how far tensors are from those expected, and sums that up as a `Check`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from audit.store.crosscheck import Check
from implementations.interface import Array

Shape = tuple[int, ...]

# Some gradients are zero in exact arithmetic, such as that of a bias just before a normalisation.
# They come out as rounding noise of up to 1e-14, which no relative tolerance can hold.
ZERO = 1e-12


@dataclass(frozen=True)
class Criterion:
    name: str
    measure: Literal[
        "absolute", "relative", "of the largest value", "of the norm", "times stock float32's error"
    ]
    """With "of the norm", each tensor is a summary whose largest value is its norm."""
    tolerance: float


@dataclass(frozen=True)
class Unusable:
    """Stands for a tensor that cannot be compared."""

    problem: str


Tensors = dict[str, Array | Unusable]
MISSING = Unusable("is missing")


def as_tensor(value: object, shape: Shape | None = None) -> Array | Unusable:
    """Whatever a backend returned, as numbers of this shape."""
    if value is None:
        return MISSING
    if (tensor := np.asarray(value)).dtype.kind not in "fiu":
        return Unusable("is not an array of numbers")
    if shape is not None and tensor.shape != shape:
        return Unusable(f"has shape {tensor.shape}, not {shape}")
    return tensor


def pick(values: Mapping[str, object], shapes: Mapping[str, Shape]) -> Tensors:
    return {name: as_tensor(values.get(name), shape) for name, shape in shapes.items()}


def deviation(criterion: Criterion, expected: Array, actual: Array) -> float:
    """Not finite if either tensor holds a NaN or an infinity."""
    with np.errstate(all="ignore"):
        difference = actual - expected
        if criterion.measure == "relative":
            return _largest(difference / expected)
        if criterion.measure == "absolute":
            return _largest(difference)
    scale = _largest(expected)
    return _largest(difference) / (scale if scale >= ZERO else ZERO / criterion.tolerance)


def _largest(tensor: Array) -> float:
    return abs(float(np.maximum(tensor.max(initial=0), -tensor.min(initial=0))))


class Tally:
    """Collects one check's deviations. Add tensors in the order of their computation."""

    def __init__(self, criterion: Criterion, backend: str, against: str) -> None:
        self._criterion = criterion
        self._backend, self._against = backend, against
        self._deviations: dict[str, float] = {}
        self._problems: dict[str, str] = {}

    def add(self, expected: Tensors, actual: Tensors) -> None:
        for name in expected | actual:
            self.note(name, self._measure(expected.get(name, MISSING), actual.get(name, MISSING)))

    def note(self, name: str, result: float | Unusable) -> None:
        """For a deviation that was measured elsewhere."""
        if not isinstance(result, Unusable) and not math.isfinite(result):
            result = Unusable("holds a NaN or an infinity")
        if isinstance(result, Unusable):
            self._problems[name] = f"{name} {result.problem}"
        self._deviations[name] = math.inf if isinstance(result, Unusable) else result

    def check(self) -> Check:
        deviations, criterion = self._deviations, self._criterion
        where = max(deviations, key=deviations.__getitem__)
        first = next((name for name, d in deviations.items() if d > criterion.tolerance), None)
        return Check(
            name=criterion.name,
            measure=criterion.measure,
            tolerance=criterion.tolerance,
            worst=None if self._problems else float(f"{deviations[where]:.3g}"),
            where=where,
            first_difference=first,
            problem=self._problems.get(where),
            passed=first is None,
        )

    def _measure(self, expected: Array | Unusable, actual: Array | Unusable) -> float | Unusable:
        if isinstance(expected, Unusable):
            return Unusable(f"{expected.problem} in {self._against}")
        if not isinstance(actual, Unusable):
            actual = as_tensor(actual, expected.shape)
        if isinstance(actual, Unusable):
            return Unusable(f"{actual.problem} in {self._backend}")
        if math.isfinite(result := deviation(self._criterion, expected, actual)):
            return result
        source = self._backend if np.isfinite(expected).all() else self._against
        return Unusable(f"holds a NaN or an infinity in {source}")
