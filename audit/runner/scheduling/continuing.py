"""Finds the stored shorter trials from which a run's trials can go on, or says why they cannot."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from audit.analysis.selection import selected_steps
from audit.counts import counted
from audit.data.interface import DataIdentity
from audit.durations import format_duration
from audit.errors import AuditError
from audit.runner.scheduling.jobs import Continuation, Job, JobState
from audit.runner.trial.continuation import continued_position, shared_steps, taken_over
from audit.store.archives import unpack
from audit.store.end_states import END_STATE, StoredEndState, stored_end_states
from audit.store.evidence import Evidence
from audit.store.record import RECORD
from audit.store.store import Store
from audit.study.trial import Trial

_NAMED_ARMS = 6


def with_continuations(
    jobs: Sequence[Job], states: Mapping[str, JobState], store: Store, data: DataIdentity
) -> tuple[list[Job], list[str]]:
    """The jobs, each told where it can go on from; and what to tell the user."""
    fresh = [job for job in jobs if not states[job.id].record]
    end_states, continued = stored_end_states(store), dict[str, Job]()
    obstacles: dict[str, list[str]] = defaultdict(list)
    for job, shorter in _beginnings(fresh, store, data):
        # A checkpoint of its own that is further on needs no word.
        ahead = [(key, t) for key, t in shorter if t.steps > states[job.id].position.steps]
        options = [_continuation(job, trial, end_states.get(key)) for key, trial in ahead]
        if found := next((each for each in options if isinstance(each, Continuation)), None):
            continued[job.id] = replace(job, continuation=found)
        elif options and not states[job.id].checkpoint:
            obstacles[str(options[0])].append(job.arm)
    notes = [
        f"{counted(len(arms), 'training')} of {_named(arms)} must start again: {why}"
        for why, arms in obstacles.items()
    ]
    if saved := [job.continuation for job in continued.values() if job.continuation]:
        steps, seconds = sum(c.position.steps for c in saved), sum(c.seconds for c in saved)
        notes.append(
            f"{counted(len(saved), 'training')} can continue from stored shorter ones, which saves "
            f"{counted(steps, 'step')} ({format_duration(seconds)})"
        )
    return [continued.get(job.id, job) for job in jobs], notes


def _beginnings(
    jobs: Sequence[Job], store: Store, data: DataIdentity
) -> Iterator[tuple[Job, list[tuple[str, Trial]]]]:
    """For each job, the stored trials that train as its first steps do, from the longest."""
    if not jobs or not (stored := set(store.keys(RECORD))):
        return
    arms: dict[tuple[int, str], list[tuple[Trial, dict[int, str]]]] = defaultdict(list)
    for manifest in Evidence([store.root]).manifests():
        for name, trials in manifest.trials.items() if manifest.study.data == data else ():
            trial = manifest.study.arms[name].trial
            arms[trial.steps, trial.beginning_id(trial.steps, data)].append((trial, trials))
    stops = sorted({steps for steps, _ in arms}, reverse=True)
    alike = {
        arm: [
            each
            for steps in stops
            if steps <= own.steps
            for each in arms.get((steps, own.beginning_id(steps, data)), ())
        ]
        for arm, own in {job.arm: job.trial for job in jobs}.items()
    }
    for job in jobs:
        keys = {trials.get(job.trial.seed, ""): trial for trial, trials in alike[job.arm]}
        yield job, [(key, trial) for key, trial in keys.items() if key in stored and key != job.id]


def _continuation(job: Job, shorter: Trial, stored: StoredEndState | None) -> Continuation | str:
    """Or why there is none."""
    name, longer = f"the stored trial of {counted(shorter.steps, 'step')}", job.trial
    earlier = {step for step in longer.evaluation_steps if step < shorter.steps}
    if lacking := earlier.difference(shared_steps(shorter, longer)):
        other = " on these examples" if min(lacking) in shorter.evaluation_steps else ""
        return f"{name} took no score at step {min(lacking):,}{other}"
    if stored is None:
        return f"{name} has no end state here"
    try:
        end, _ = unpack(END_STATE, stored.path, stored.path, with_arrays=False)
    except (AuditError, OSError):
        return f"the end state of {name} cannot be read"
    record = end.record
    if record.trial.id != shorter.with_seed(longer.seed).id:
        return f"the end state of {name} is another trial's"
    if end.computation != dict(job.computation):
        return f"{name} ran with other --kernels or --threads, which round differently"
    kept = {*selected_steps(record.evaluations[:-1]), shorter.steps}
    if lacking := set(selected_steps(taken_over(record, longer))) - kept:
        return f"{name} did not keep its weights at step {min(lacking):,}, which may be selected"
    position = continued_position(record, longer)
    return Continuation(stored.path, position, record.provenance.training_seconds)


def _named(arms: Sequence[str]) -> str:
    names = list(dict.fromkeys(arms))
    return ", ".join(names[:_NAMED_ARMS]) + (" and others" if names[_NAMED_ARMS:] else "")
