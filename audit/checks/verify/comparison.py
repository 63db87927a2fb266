"""Judges a stored record by a replay of its trial, or of its beginning."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, stdev

import numpy as np
from scipy import stats

from audit.store.archives import Arrays
from audit.store.record import Record, kernels_of

# How often an honest record may fail one comparison with the spread between seeds.
FALSE_ALARM_RATE = 0.005

# Which code ran is not part of the environment: the numerics version answers for that.
_NOT_ENVIRONMENT = ("release", "commit")

# Loss curves are stored to seven digits.
_CURVE_PRECISION = 2e-6


def same_environment(stored: Record, replay: Record) -> bool:
    first, *others = (
        {key: value for key, value in found.items() if key not in _NOT_ENVIRONMENT}
        | {"kernels": kernels_of(found)}
        for found in (*stored.provenance.environments, *replay.provenance.environments)
    )
    return all(other == first for other in others)


def exact_difference(stored: Record, replay: Record) -> str | None:
    """The first thing that is not the same, bit for bit."""
    if replay.trial == stored.trial:
        differing = stored.differences(replay)
        return f"the replay has other {', '.join(differing)}" if differing else None
    steps = replay.trial.steps
    if not math.isclose(_loss(stored, steps), _loss(replay, steps), rel_tol=_CURVE_PRECISION):
        return f"the replay has another mean loss over the first {steps:,} steps"
    replayed = {evaluation.step: evaluation for evaluation in replay.evaluations}
    for evaluation in stored.evaluations:
        again = replayed.get(evaluation.step)
        if again and again.views["test"] != evaluation.views["test"]:
            return f"the replay has other test predictions at step {evaluation.step:,}"
    return None


def score_difference(stored: Arrays, replayed: Arrays) -> str | None:
    """A file may hold further checkpoints, which nothing reads."""
    same = stored.keys() >= replayed.keys() and all(
        np.array_equal(stored[name], replayed[name]) for name in replayed
    )
    return None if same else "the replay has other class scores"


def beyond_seed_spread(stored: Record, replay: Record, other_seeds: Sequence[Record]) -> str | None:
    """Elsewhere, rounding sends a run its own way, though no further than another seed would."""
    steps = replay.trial.steps
    diverged = [r.status == "diverged" and r.steps_done <= steps for r in (stored, replay)]
    if any(diverged):
        return None if all(diverged) else "only one of the record and the replay diverged"
    measures: dict[str, Callable[[Record], float]] = {"mean loss": lambda r: _loss(r, steps)}
    if steps in stored.trial.evaluation_steps:
        measures["test errors"] = lambda record: _errors(record, steps)
    finished = [record for record in other_seeds if record.status == "finished"]
    if len(finished) < 2:
        return "too few other seeds finish to judge it by"
    quantile = float(stats.t.ppf(1 - FALSE_ALARM_RATE / 2, len(finished) - 1))
    for name, measure in measures.items():
        spread = stdev(map(measure, finished))
        # Error counts can tie by chance, and one example either way is no evidence.
        limit = quantile * math.sqrt(2) * (max(spread, 1) if name == "test errors" else spread)
        if not abs(measure(stored) - measure(replay)) <= limit:
            return (
                f"{name} {measure(stored):.4g} in the record and {measure(replay):.4g} in the "
                f"replay; {len(finished)} other seeds allow a gap of {limit:.2g}"
            )
    return None


def _loss(record: Record, steps: int) -> float:
    """The mean over the first `steps`, which are all of them or whole windows."""
    if steps >= record.steps_done:
        return record.mean_train_loss or 0.0
    return fmean(record.losses[: steps // record.loss_window])


def _errors(record: Record, step: int) -> float:
    return next(e.views["test"].errors() for e in record.evaluations if e.step == step)
