"""Refuses percentages beside fractions, which would otherwise be averaged."""

from collections.abc import Sequence

import numpy as np

from audit.errors import InputError
from audit.logs.columns import Better
from audit.logs.numbers import Values
from audit.logs.runs import Run, finite_tests

# Of one run's typical error to another's: no seed does that, unless it never learns.
_APART = 30
# Of the value after a change of unit to that before. An error moves more than an accuracy does.
_JUMPS: dict[Better, tuple[float, float]] = {"higher": (90, 110), "lower": (60, 160)}
_REMEDY = "percent beside fractions; write all in one unit"


def check_one_unit(runs: Sequence[Run], better: Better) -> None:
    """For a metric that is a rate."""
    finite = finite_tests(runs)
    for run, values in finite:
        if (at := _jump(values, better)) is not None:
            change = f"{values[at]:g} to {values[at + 1]:g}"
            raise InputError(f"{run.name}: it jumps from {change}, which looks like {_REMEDY}")
    fractions = [(run, own) for run, own in finite if own.max() <= 1 and not run.in_percent]
    if not fractions:
        return
    typical = min if better == "lower" else max
    low, fraction = typical(fractions, key=lambda pair: float(np.median(pair[1])))
    for run, values in finite:
        percent = run.in_percent or values.max() > 1
        if better == "lower" and not run.in_percent:
            # Errors under 1 % are fractions in looks only, and one that never learns is no percent.
            apart = all(of(values) >= _APART * of(fraction) for of in (np.median, np.min))
            apart = apart and float(np.median(fraction)) > 0
            percent = apart and (values.max() > 1 or values[-1] < 0.9 * values.max())
        if percent:
            ends = f"{run.name} ends at {values[-1]:g} and {low.name} at {fraction[-1]:g}"
            raise InputError(f"{ends}, which looks like {_REMEDY}")


def far_apart(runs: Sequence[Run]) -> list[str]:
    """A note, where neither the metric's name nor its values prove two units."""
    typical = sorted((float(np.median(own)), run.name) for run, own in finite_tests(runs))
    if not typical or not typical[-1][0] >= _APART * typical[0][0] > 0:
        return []
    ends = " and ".join(f"{value:g} in {name}" for value, name in (typical[0], typical[-1]))
    return [f"typical scores are {ends}; check that all runs are in one unit"]


def check_claim(claim: float, mean: float, column: str) -> None:
    """For a rate: a claim in the other unit, or of the complement, is a slip and no refutation."""
    gap = abs(claim - mean)
    others = (100 * claim, claim / 100, 1 - claim, 100 - claim, 1 - claim / 100, 100 - 100 * claim)
    meant = min(others, key=lambda other: abs(other - mean))
    if gap > 0.7 * max(claim, mean) and abs(meant - mean) < min(gap / 10, mean):
        raise InputError(
            f"--claim: {claim:g} does not seem to be in the unit of {column!r}, whose best is "
            f"about {mean:.3g}; for that, write {meant:.10g}, and the margin likewise"
        )


def _jump(values: Values, better: Better) -> int | None:
    """An error that leaps may have diverged, so of errors only a fall counts."""
    before, after, (least, most) = values[:-1], values[1:], _JUMPS[better]
    found = (after > 0) & (before >= least * after) & (before <= most * after)
    if better == "higher":
        found &= after > 0.5
        found |= (before > 0.5) & (after >= least * before) & (after <= most * before)
    else:
        # So does the first epoch's of a model that learns at once.
        found[:1] = False
    return int(found.argmax()) if found.any() else None
