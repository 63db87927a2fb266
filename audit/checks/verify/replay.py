"""Trains a sample of stored trials again."""

import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from audit.analysis.selection import RULES, select
from audit.checks.verify.comparison import (
    beyond_seed_spread,
    exact_difference,
    same_environment,
    score_difference,
)
from audit.checks.verify.prerequisites import Prerequisites
from audit.errors import InputError
from audit.runner.scheduling.executors import Executor
from audit.runner.scheduling.jobs import Job
from audit.runner.scheduling.run import train_unstored
from audit.runner.trial.keeping import Keeping
from audit.runner.trial.task import Computation
from audit.store.archives import Arrays
from audit.store.evidence import Evidence
from audit.store.record import RECORD, STOCK_KERNELS, Record, kernels_of
from audit.store.side_files import SCORES
from audit.study import limits
from audit.study.trial import Trial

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
        self, evidence: Evidence, executor: Executor, prerequisites: Prerequisites
    ) -> None:
        self._evidence = evidence
        self._executor = executor
        self._prerequisites = prerequisites

    def sample(
        self, size: int, chosen: Sequence[str] = (), among: Collection[str] | None = None
    ) -> tuple[list[Record], dict[str, int]]:
        """Records to replay, and how many could not be drawn for each reason."""
        able: list[str] = []
        obstacles = Counter[str]()
        for found in self._evidence.all(RECORD):
            if (chosen and found.key not in chosen) or (
                among is not None and found.key not in among
            ):
                continue
            if obstacle := self._prerequisites.obstacle(found.value):
                obstacles[obstacle] += 1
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
            # A trial's beginning may be another stored trial, whose scores are not this one's.
            found = self._evidence.record(stored.trial.id) if replay.trial == stored.trial else None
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
        """Trials can share their beginning. A run takes a trial once, so one that is wanted on
        other kernels or threads, or with other results, goes into a further run."""
        ways: dict[str, list[tuple[Computation, Keeping]]] = defaultdict(list)
        runs: dict[tuple[Path | None, int], list[Job]] = defaultdict(list)
        for trial, computation, keep in trials:
            earlier = ways[trial.id]
            if (computation, keep) not in earlier and (
                data := self._prerequisites.data(trial.dataset)
            ):
                job = Job.of(f"replay on {data.label}, seed {trial.seed}", trial, data)
                jobs = runs[self._prerequisites.place(trial.dataset), len(earlier)]
                jobs.append(replace(job, keep=keep, computation=computation))
                earlier.append((computation, keep))
        trained = {
            (job.id, job.computation, job.keep): result
            for (place, _), jobs in runs.items()
            for job, result in zip(jobs, train_unstored(jobs, self._executor, place), strict=True)
        }
        return [trained[trial.id, computation, keep] for trial, computation, keep in trials]


def _computation(record: Record) -> Computation:
    """The kernels and threads that the trial began on."""
    began = next(iter(record.provenance.environments), {})
    threads = began.get("threads", "")
    return Computation(
        kernels="stock" if kernels_of(began) == STOCK_KERNELS else "auto",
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
