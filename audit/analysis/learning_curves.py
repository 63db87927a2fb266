"""Losses and errors as training goes on, in one table."""

from collections.abc import Iterable, Iterator

import pandas as pd

from audit.analysis.named_trials import NamedTrials
from audit.analysis.results import percent
from audit.store.record import Record

_COLUMNS = ["arm", "seed", "step", "epoch", "train_loss", "test_error", "validation_error"]
_COLUMNS += ["status", "steps", "budget", "backend", "data_name", "trial"]


def loss_by_step(record: Record) -> dict[float, float]:
    window, done = record.loss_window, record.steps_done
    return {min(window * n, done): loss for n, loss in enumerate(record.losses, start=1)}


def curves_table(arms: Iterable[NamedTrials]) -> pd.DataFrame:
    """A row for each step at which a trial has a loss or a score. The other is then NaN."""
    # An arm at a time, since its rows as dictionaries are far larger than its table.
    tables = (pd.DataFrame(_rows(trials), columns=_COLUMNS) for trials in arms)
    types = {"step": int} | dict.fromkeys(_COLUMNS[3:7], float)
    return pd.concat((table.astype(types) for table in tables), ignore_index=True)


def _rows(trials: NamedTrials) -> Iterator[dict[str, object]]:
    records = {seed: found.value for seed, found in trials.ended.items()} | dict(trials.unfinished)
    metric = trials.study.arms[trials.arm].settings.analysis.metric
    for seed, record in sorted(records.items()):
        trial, losses = record.trial, loss_by_step(record)
        errors = {
            evaluation.step: {f"{k}_error": percent(v, metric) for k, v in evaluation.views.items()}
            for evaluation in record.evaluations
        }
        shared = {
            "arm": trials.arm,
            "seed": seed,
            "status": record.status,
            "steps": trial.steps,
            "budget": trials.study.budget_name,
            "backend": trial.backend,
            "data_name": trials.study.data.label,
            "trial": trial.id,
        }
        for step in sorted(map(int, losses.keys() | errors.keys())):
            point = {"step": step, "epoch": step / trial.steps_per_epoch}
            yield shared | point | {"train_loss": losses.get(step)} | errors.get(step, {})
