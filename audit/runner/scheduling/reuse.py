"""Takes trials from the published evidence instead of training them again."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import Timeout

from audit.errors import AuditError
from audit.runner.scheduling.jobs import Job, JobState, job_state
from audit.store.activity import trial_lock
from audit.store.locations import is_published, published_store
from audit.store.record import RECORD
from audit.store.side_files import SCORES
from audit.store.store import Store
from audit.study.study import Study


def reusable(
    jobs: Sequence[Job], states: Mapping[str, JobState], store: Store
) -> dict[str, JobState]:
    """What is published of the jobs that `store` has not begun, if it has all that they keep."""
    fresh = [job for job in jobs if states[job.id] == JobState()]
    found = _published(fresh, store)
    return {key: state for key, state in found.items() if state.complete and not state.lacking}


def retrain_copied(jobs: Sequence[Job], store: Store) -> list[Job]:
    """The jobs, told to train again wherever an earlier run took the published record."""
    hashes = {
        key: state.record.sha256 for key, state in _published(jobs, store).items() if state.record
    }
    return [replace(job, retrain_copy=hashes.get(job.id)) for job in jobs]


def waive_scores(jobs: Sequence[Job], study: Study, store: Store) -> list[Job]:
    """The jobs, content with a baseline that is published without class scores if no other arm
    keeps them: its ensemble would have none to be compared with."""
    others = [arm for arm in study.arms.values() if arm.baseline is not None]
    if not others or any("scores" in arm.keep for arm in others):
        return list(jobs)
    bare = {
        key
        for key, state in _published(jobs, store).items()
        if state.record and SCORES not in state.record.attachments
    }
    return [
        replace(job, keep=job.keep.model_copy(update={"scores": False})) if job.id in bare else job
        for job in jobs
    ]


def copy_published(reused: Mapping[str, JobState], store: Store) -> None:
    """So that the store can be reported on its own, anywhere."""
    source = Store(published_store())
    for key, state in reused.items():
        assert state.record is not None
        side_files = (
            source.attachment_path(RECORD, key, name) for name in state.record.attachments
        )
        # Another run may have begun or finished the trial since this one was planned.
        with suppress(Timeout), trial_lock(store, key).acquire(blocking=False):
            if not store.path(RECORD, key).exists():
                # The record goes last: it is what makes the others count.
                for path in (*filter(Path.exists, side_files), source.path(RECORD, key)):
                    source.copy_to(store, path)


def _published(jobs: Sequence[Job], store: Store) -> dict[str, JobState]:
    source = Store(published_store())
    if is_published(store.root):
        return {}
    keys, found = set(source.keys(RECORD)), {}
    for job in (job for job in jobs if job.id in keys):
        try:
            found[job.id] = job_state(source, job)
        except AuditError:
            continue  # One that cannot be read is trained, as if it were not there.
    return found
