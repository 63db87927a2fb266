"""Each rule's figure over the runs, by the estimators and the verdict rule of the audit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from audit.analysis.verdicts import RerunRange, Verdict, verdict
from audit.counts import counted
from audit.errors import InputError
from audit.logs import units
from audit.logs.columns import Better, Columns, better_by_name, is_rate
from audit.logs.numbers import Values
from audit.logs.reading import named, read_runs
from audit.logs.runs import Run, finite_tests
from audit.stats.estimators import Estimate, Interval, differences, estimate
from audit.stats.selection import LAST_EPOCHS, expected_best, rising_counts

BEST_TEST, BEST_VALIDATION, LAST = "best-test", "best-validation", "last"
LAST_FEW = f"mean-of-last-{LAST_EPOCHS}"

_SIGNS: dict[Better, int] = {"lower": 1, "higher": -1}


@dataclass(frozen=True)
class Question:
    """The options of `audit logs`, with the same names."""

    test: str | None = None
    validation: str | None = None
    better: Better | None = None
    validation_better: Better | None = None
    seed: str | None = None
    step: str | None = None
    claim: float | None = None
    margin: float | None = None

    def __post_init__(self) -> None:
        if (self.claim is None) != (self.margin is None):
            raise InputError("give --claim and --margin together")
        if not (
            math.isfinite(self.claim or 0) and (self.margin is None or 0 < self.margin < math.inf)
        ):
            raise InputError("--claim must be a number, and --margin one above 0")
        if self.validation_better and not self.validation:
            raise InputError("--validation-better acts only with --validation")


@dataclass(frozen=True)
class Figure:
    """In the log's own unit, with the 95 % interval over runs."""

    n: int
    mean: float
    interval: Interval | None
    standard_error: float | None
    deviation: float | None

    @classmethod
    def of(cls, found: Estimate) -> "Figure":
        return cls(interval=found.interval(), **vars(found))


@dataclass(frozen=True)
class Claim:
    value: float
    margin: float
    verdicts: Mapping[str, Verdict]
    """By rule."""
    one_run: Mapping[str, RerunRange | None]
    """Where one more run would fall, since a published figure is often one run's."""
    preregistered: bool = False


@dataclass(frozen=True)
class BestOf:
    """What the best of so many runs' last so many checkpoints is, on average."""

    checkpoints: int
    seeds: int
    mean: float


@dataclass(frozen=True)
class RunFigures:
    name: str
    checkpoints: int
    values: Mapping[str, float]
    """By rule."""


@dataclass(frozen=True)
class LogFindings:
    test: str
    validation: str | None
    better: Better
    runs: int
    rules: Mapping[str, Figure]
    gaps: Mapping[str, Figure]
    """Each other rule's figure minus that of `best-test`, run by run."""
    best_of: list[BestOf]
    claim: Claim | None
    by_run: list[RunFigures]
    notes: list[str]
    read: Sequence[Run] = field(repr=False, compare=False)

    @property
    def decimals(self) -> int:
        """To print: two figures of the interval's reach, or else five of the mean."""
        best = self.rules[BEST_TEST]
        reach = best.interval and best.interval.high - best.mean
        return min(12, max(0, 1 - math.floor(math.log10(reach or abs(best.mean) / 1000 or 1))))

    @property
    def best_of_rows(self) -> dict[int, list[BestOf]]:
        """By the number of checkpoints."""
        return {n: list(row) for n, row in groupby(self.best_of, lambda each: each.checkpoints)}

    def fields(self) -> dict[str, Any]:
        """Those of `audit logs --json`."""
        values = asdict(replace(self, read=()))
        return {name: value for name, value in values.items() if name != "read"}

    def curves(self) -> pd.DataFrame:
        """A row for each run and checkpoint, with its `position` in epochs or steps."""
        sizes = [len(run.test) for run in self.read]
        columns = {"position": "positions", "test": "test"}
        columns |= {"validation": "validation"} if self.validation else {}
        values = {
            column: np.concatenate([getattr(run, name) for run in self.read])
            for column, name in columns.items()
        }
        names = np.repeat(np.array([run.name for run in self.read], object), sizes)
        return pd.DataFrame({"run": names, **values}).replace([np.inf, -np.inf], np.nan)


def analyse_logs(paths: Sequence[Path], asked: Question) -> LogFindings:
    runs, notes = read_runs(paths, Columns(asked.test, asked.validation, asked.seed, asked.step))
    assert asked.test is not None
    better = _better(asked.test, asked.better, None, "--better")
    if is_rate(asked.test):
        units.check_one_unit(runs, better)
    notes += units.far_apart(runs)
    on_validation = asked.validation and _better(
        asked.validation, asked.validation_better, asked.better, "--validation-better"
    )
    each = [_under_rules(run, better, on_validation or None) for run in runs]
    rules = [BEST_TEST, *[BEST_VALIDATION] * bool(asked.validation), LAST]
    if min(len(run.test) for run in runs) >= LAST_EPOCHS:
        rules.append(LAST_FEW)
    else:
        notes.append(f"no mean of the last {LAST_EPOCHS} is given, as not every run has so many")
    values = {rule: {n: own[rule] for n, own in enumerate(each) if rule in own} for rule in rules}
    if not values[BEST_TEST]:
        raise InputError(f"{asked.test!r} is NaN or infinite throughout")
    if asked.validation and not values[BEST_VALIDATION]:
        raise InputError(
            f"--validation: {asked.validation!r} and {asked.test!r} have no value at the same "
            "checkpoint, so the test score of a checkpoint picked on validation is not known"
        )
    for rule, own in values.items():
        if lacking := [run.name for n, run in enumerate(runs) if n not in own]:
            leaves_out = f"{rule} leaves out {counted(len(lacking), 'run')} with no value there"
            notes.append(f"{leaves_out}, and so gets no verdict: {named(lacking)}")
    found = {rule: mean for rule in rules if (mean := estimate(values[rule].values()))}
    gaps = {rule: estimate(differences(values[rule], values[BEST_TEST]).values()) for rule in found}
    return LogFindings(
        test=asked.test,
        validation=asked.validation,
        better=better,
        runs=len(runs),
        rules={rule: Figure.of(own) for rule, own in found.items()},
        gaps={rule: Figure.of(gap) for rule, gap in gaps.items() if gap and rule != BEST_TEST},
        best_of=_best_of(runs, better),
        claim=_claim(asked, found, len(runs)),
        by_run=[
            RunFigures(run.name, len(run.test), {rule: own[rule] for rule in rules if rule in own})
            for run, own in zip(runs, each, strict=True)
        ],
        notes=notes + ["one run gives no interval"] * (len(runs) == 1),
        read=runs,
    )


def _better(column: str, given: Better | None, otherwise: Better | None, flag: str) -> Better:
    if not (found := given or better_by_name(column) or otherwise):
        raise InputError(
            f"the name {column!r} does not say which way is better; add {flag} higher or lower"
        )
    return found


def _losses(values: Values, better: Better) -> Values:
    """The lowest is best, and what is not finite is worst."""
    return np.where(np.isfinite(values), _SIGNS[better] * values, np.inf)


def _under_rules(run: Run, better: Better, on_validation: Better | None) -> dict[str, float]:
    """The earliest checkpoint wins ties, as in the audit. A rule without a value is left out."""
    last_few = run.test[-LAST_EPOCHS:]
    found = {
        BEST_TEST: run.test[_losses(run.test, better).argmin()],
        LAST: run.test[-1],
        LAST_FEW: fmean(last_few) if np.isfinite(last_few).all() else math.nan,
    }
    if on_validation and run.validation is not None and np.isfinite(run.validation).any():
        found[BEST_VALIDATION] = run.test[_losses(run.validation, on_validation).argmin()]
    return {rule: float(value) for rule, value in found.items() if math.isfinite(value)}


def _best_of(runs: Sequence[Run], better: Better) -> list[BestOf]:
    """From a run's last finite checkpoint backwards, so that it goes from `last` to `best-test`."""
    so_far = [np.minimum.accumulate(_losses(own, better)[::-1]) for _, own in finite_tests(runs)]
    found = []
    for checkpoints in rising_counts(max(map(len, so_far))):
        best = [float(own[:checkpoints][-1]) for own in so_far]
        found += [
            BestOf(checkpoints, seeds, _SIGNS[better] * expected_best(best, seeds))
            for seeds in rising_counts(len(best))
        ]
    return found


def _claim(asked: Question, found: Mapping[str, Estimate], runs: int) -> Claim | None:
    if (value := asked.claim) is None or asked.margin is None:
        return None
    if is_rate(str(asked.test)):
        units.check_claim(value, found[BEST_TEST].mean, str(asked.test))
    # Without the runs that failed, a mean would flatter.
    verdicts: dict[str, Verdict] = {
        rule: verdict(own, value, asked.margin) if own.n == runs else "not tested"
        for rule, own in found.items()
    }
    one_run = {r: RerunRange.around(own.single_value_interval(), value) for r, own in found.items()}
    return Claim(value, asked.margin, verdicts, one_run)
