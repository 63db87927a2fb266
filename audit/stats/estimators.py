"""Means, t intervals, tests and power. Nothing here knows about trials."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from statistics import fmean, stdev
from typing import Literal

from scipy import optimize, special

ALPHA = 0.05
POWER = 0.8

# Error rates are ratios of counts, so a spread this small is the rounding of equal values.
_ROUNDING = 1e-12

Size = Literal["within", "beyond", "undetermined"]


@dataclass(frozen=True)
class Interval:
    low: float
    high: float


@dataclass(frozen=True)
class Levels:
    """Of the interval that must lie inside a margin, and of the one that must lie outside it."""

    within: float
    beyond: float

    @property
    def alpha(self) -> float:
        """Of a two-sided test."""
        return round(1 - self.beyond, 12)


# The first is two one-sided tests at ALPHA.
ONE_LOOK = Levels(1 - 2 * ALPHA, 1 - ALPHA)


@dataclass(frozen=True)
class Estimate:
    n: int
    mean: float
    standard_error: float | None
    """None for a single value."""
    deviation: float | None = None

    @property
    def freedom(self) -> int:
        return self.n - 1

    def interval(self, level: float = 1 - ALPHA) -> Interval | None:
        if self.standard_error is None:
            return None
        reach = _t_quantile(self.freedom, (1 + level) / 2) * self.standard_error
        return Interval(self.mean - reach, self.mean + reach)

    def prediction_interval(self) -> Interval | None:
        """For one more estimate made in the same way, which errs as much as this one."""
        if self.standard_error is None:
            return None
        return Estimate(self.n, self.mean, math.sqrt(2) * self.standard_error).interval()

    def single_value_interval(self) -> Interval | None:
        """The prediction interval for one more of the values that this is the mean of."""
        if self.deviation is None:
            return None
        return Estimate(self.n, self.mean, self.deviation * math.sqrt(1 + 1 / self.n)).interval()

    def p_value(self) -> float | None:
        """Two-sided, against a mean of zero."""
        if self.standard_error is None:
            return None
        if self.standard_error == 0:
            return float(self.mean == 0)
        return float(2 * special.stdtr(self.freedom, -abs(self.mean) / self.standard_error))


@dataclass(frozen=True)
class Fitted(Estimate):
    """A coefficient from least squares on `n` values, with the deviation of their residuals."""

    degrees_of_freedom: int = 1

    @property
    def freedom(self) -> int:
        return self.degrees_of_freedom


def estimate(values: Iterable[float]) -> Estimate | None:
    """The mean of independent values. None if there are none."""
    sample = list(values)
    if not sample:
        return None
    mean = snapped(fmean(sample))
    if len(sample) == 1:
        return Estimate(1, mean, None)
    deviation = snapped(stdev(sample))
    return Estimate(len(sample), mean, deviation / math.sqrt(len(sample)), deviation)


def differences(values: Mapping[int, float], baseline: Mapping[int, float]) -> dict[int, float]:
    """By seed, for the seeds that both have."""
    return {seed: value - baseline[seed] for seed, value in values.items() if seed in baseline}


def size_against(found: Estimate, centre: float, margin: float, levels: Levels = ONE_LOOK) -> Size:
    """Whether the narrower interval is inside the margin, or the wider one wholly outside it."""
    narrow, wide = found.interval(levels.within), found.interval(levels.beyond)
    if narrow is None or wide is None:
        return "undetermined"
    low, high = centre - margin - _ROUNDING, centre + margin + _ROUNDING
    if low <= narrow.low and narrow.high <= high:
        return "within"
    return "beyond" if wide.low > high or wide.high < low else "undetermined"


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Adjusted so that the chance of any false alarm in the whole list is at most the level."""
    adjusted, floor = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[name]))
        adjusted[name] = floor
    return adjusted


def smallest_detectable(found: Estimate, alpha: float) -> float | None:
    """The true mean that a two-sided t test at `alpha` finds with probability `POWER`."""
    if not found.standard_error:
        return None
    return detectable_shift(found.freedom, alpha) * found.standard_error


@cache
def detectable_shift(freedom: int, alpha: float) -> float:
    """The same in standard errors."""
    critical = _t_quantile(freedom, 1 - alpha / 2)

    def shortfall(shift: float) -> float:
        return 1 - float(special.nctdtr(freedom, shift, critical)) - POWER

    return float(optimize.brentq(shortfall, 0, 2 * critical + 2))


def _t_quantile(freedom: int, probability: float) -> float:
    return float(special.stdtrit(freedom, probability))


def snapped(value: float) -> float:
    return 0.0 if abs(value) < _ROUNDING else value
