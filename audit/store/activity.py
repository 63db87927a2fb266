"""Which trials are being trained right now, and how they are doing."""

from filelock import FileLock, Timeout
from pydantic import NonNegativeInt

from audit.schema import Frozen
from audit.store.documents import Kind
from audit.store.store import Store


class Heartbeat(Frozen):
    """Rewritten every few seconds by the run that has the trial. A killed run leaves it behind."""

    steps_done: NonNegativeInt = 0
    loss: float | None = None
    error_percent: float | None = None
    seconds_left: float | None = None


HEARTBEAT = Kind("heartbeat", Heartbeat)


def trial_lock(store: Store, trial_id: str) -> FileLock:
    """Its holder is the only writer of that trial. It is freed when the holder dies."""
    return FileLock(store.root / "locks" / f"{trial_id}.lock")


def is_running(store: Store, trial_id: str) -> bool:
    if not store.path(HEARTBEAT, trial_id).exists():
        return False
    try:
        with trial_lock(store, trial_id).acquire(blocking=False):
            return False
    except Timeout:
        return True
    except OSError:
        # Whoever may not write the store cannot try its locks, and has the heartbeat's word.
        return True
