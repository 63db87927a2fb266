"""Trains a sample of stored trials again."""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from audit.analysis.selection import RULES, select
from audit.data.interface import DataIdentity
from audit.data.registry import DATASETS
from audit.errors import InputError
from audit.runner.scheduling.executors import Executor
from audit.runner.scheduling.jobs import Job
from audit.runner.scheduling.run import train_aside
from audit.runner.trial.keeping import Keeping
from audit.runner.trial.kernels import STOCK, kernels_of
from audit.runner.trial.task import Computation
from audit.store.archives import Arrays
from audit.store.evidence import Evidence
from audit.store.record import RECORD, Record
from audit.store.side_files import SCORES
from audit.study import limits
from audit.study.trial import Trial
from audit.verify.comparison import (
    beyond_seed_spread,
    exact_difference,
    same_environment,
    score_difference,
)
from audit.version import NUMERICS_VERSION
from implementations.registry import is_installed, plug_in_sha256

DEFAULT_SAMPLE = 2
DEFAULT_MAX_STEPS = 2_000

# With fewer, the spread is too uncertain to catch anything; the missing ones are trained.
_LEAST_OTHER_SEEDS = 5
_MOST_OTHER_SEEDS = 100


@dataclass(frozen=True)
class Replay:
    trial: str
    steps_replayed: int
    steps: int
    comparison: Literal["exact", "seed spread"]
    problem: str | None


class Replayer:
    def __init__(
        self,
        evidence: Evidence,
        executor: Executor,
        data_dir: Path | None,
        *,
        run_code: bool = False,
    ) -> None:
        self._run_code = run_code
        self._plug_in_sha256 = cache(plug_in_sha256)
        self._evidence = evidence
        self._executor = executor
        self._data_dir = data_dir
        self._data: dict[str, DataIdentity | None] = {}

    def obstacle(self, trial: Trial) -> str | None:
        """Why this trial cannot be trained here, if it cannot."""
        if trial.numerics != NUMERICS_VERSION:
            return "they have another numerics version"
        if trial.model.user_code and not self._run_code:
            return "they hold a user's code, which only --run-code runs"
        if not is_installed(trial.backend):
            return f"{trial.backend} is not installed"
        if trial.backend_sha256 not in (None, self._plug_in_sha256(trial.backend)):
            return f"they used another version of the backend {trial.backend}"
        data = self._identity(trial.dataset)
        if data is None or data.sha256 != trial.data_sha256:
            return f"they used another copy of {trial.dataset}; see --data-dir"
        return None

    def sample(self, size: int, chosen: Sequence[str] = ()) -> tuple[list[Record], dict[str, int]]:
        """Records to replay, and how many could not be drawn for each reason."""
        able: list[str] = []
        obstacles: dict[str, int] = {}
        for found in self._evidence.all(RECORD):
            if chosen and found.key not in chosen:
                continue
            if obstacle := self.obstacle(found.value.trial):
                obstacles[obstacle] = obstacles.get(obstacle, 0) + 1
            else:
                able.append(found.key)
        if missing := sorted(set(chosen) - set(able)):
            reason = "; ".join(obstacles) or "no sound record has that identity"
            raise InputError(f"--trial: cannot replay {missing[0]}: {reason}")
        # Unseeded, so that nobody can know which records will be looked at.
        keys = able if chosen else random.sample(able, min(size, len(able)))
        return [kept.value for key in keys if (kept := self._evidence.record(key))], obstacles

    def replay(self, records: Sequence[Record], max_steps: int) -> list[Replay]:
        trials = [_beginning(record, max_steps) for record in records]
        again = self._train(
            [
                (trial, _computation(record), _keeping(record, trial))
                for record, trial in zip(records, trials, strict=True)
            ]
        )
        return [self._compare(old, *new) for old, new in zip(records, again, strict=True)]

    def _compare(self, stored: Record, replay: Record, scores: Arrays | None) -> Replay:
        identity = (stored.trial.id, replay.trial.steps, stored.trial.steps)
        if same_environment(stored, replay):
            problem = exact_difference(stored, replay)
            found = self._evidence.record(replay.trial.id)
            if not problem and found and (kept := self._evidence.attachment(found, SCORES)):
                problem = score_difference(kept, scores or {})
            return Replay(*identity, "exact", problem)
        others = self._other_seeds(stored.trial, replay.trial)
        return Replay(*identity, "seed spread", beyond_seed_spread(stored, replay, others))

    def _other_seeds(self, trial: Trial, replayed: Trial) -> list[Record]:
        seeds = (seed for seed in range(_MOST_OTHER_SEEDS) if seed != trial.seed)
        stored = {seed: self._evidence.record(trial.with_seed(seed).id) for seed in seeds}
        records = [found.value for found in stored.values() if found]
        absent = (replayed.with_seed(seed) for seed, found in stored.items() if not found)
        wanted = max(0, _LEAST_OTHER_SEEDS - len(records))
        missing = itertools.islice(absent, wanted)
        trained = self._train([(seed, Computation(), Keeping()) for seed in missing])
        return records + [new for new, _ in trained]

    def _train(
        self, trials: Sequence[tuple[Trial, Computation, Keeping]]
    ) -> list[tuple[Record, Arrays | None]]:
        jobs = [
            replace(
                Job.of(f"replay on {trial.dataset}, seed {trial.seed}", trial, data),
                keep=keep,
                computation=computation,
            )
            for trial, computation, keep in trials
            if (data := self._identity(trial.dataset))
        ]
        return train_aside(jobs, self._executor, self._data_dir)

    def _identity(self, dataset: str) -> DataIdentity | None:
        if dataset not in self._data:
            try:
                self._data[dataset] = DATASETS[dataset].identify(self._data_dir)
            except InputError:
                # One --data-dir cannot hold every data set that a store has used.
                self._data[dataset] = None
        return self._data[dataset]


def _computation(record: Record) -> Computation:
    """The kernels and threads that the trial began on."""
    began = next(iter(record.provenance.environments), {})
    threads = began.get("threads", "")
    return Computation(
        kernels="stock" if kernels_of(began) == STOCK else "auto",
        threads=min(max(1, int(threads)), limits.THREADS) if threads.isdecimal() else 1,
    )


def _keeping(record: Record, replayed: Trial) -> Keeping:
    """A whole replay scores the training set where the record did."""
    steps = record.training_errors if replayed == record.trial else {}
    rules = (r for r in RULES if (found := select(record.evaluations, r)) and found.step in steps)
    return Keeping(scores=True, models=frozenset(rules))


def _beginning(record: Record, max_steps: int) -> Trial:
    """The trial, cut to whole windows of its loss curve if it is longer than `max_steps`."""
    trial, window = record.trial, record.loss_window
    steps = max(window, max_steps // window * window)
    if trial.steps <= max(steps, max_steps):
        return trial
    return trial.model_copy(
        update={
            "steps": steps,
            "data": trial.data_settings.with_small_extra_views().model_dump(mode="json"),
            "rates": trial.rates[: math.ceil(steps / trial.steps_per_epoch)],
            "evaluation_steps": (*(s for s in trial.evaluation_steps if s < steps), steps),
        }
    )
