"""Where trials stopped, so that longer ones can go on from there. Deleting one only costs time."""

import contextlib
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from audit.atomic import WriteError, write_atomically
from audit.schema import Frozen
from audit.store.documents import Kind
from audit.store.record import Record
from audit.store.store import Store

END_STATE_BYTES = 1_000_000_000
"""For all of one store's. As much again stays free on the disk, for records and checkpoints."""

# With the milliseconds of training that it holds, so that choosing among them opens none.
_NAME = re.compile(r"(\w+)\.(\d+)\.npz")


class EndState(Frozen):
    """Packed with a checkpoint's arrays, and the loss of every step."""

    record: Record
    """After its last evaluation."""
    computation: dict[str, JsonValue]
    """The kernels and threads that were asked for."""


END_STATE = Kind("end-state", EndState)


class StoredEndState(NamedTuple):
    milliseconds: int
    size: int
    path: Path


def stored_end_states(store: Store) -> dict[str, StoredEndState]:
    """By trial."""
    found = {}
    for path in (store.root / END_STATE.folder).glob("*.npz"):
        if named := _NAME.fullmatch(path.name):
            with contextlib.suppress(FileNotFoundError):
                found[named[1]] = StoredEndState(int(named[2]), path.stat().st_size, path)
    return found


def keep_end_state(store: Store, record: Record, content: bytes, continued: Path | None) -> None:
    """Past the limit, the one that it `continued` goes first, and then the cheapest to train."""
    key, cost = record.trial.id, round(1000 * record.provenance.training_seconds)
    path = store.root / END_STATE.folder / f"{key}.{cost}.npz"
    new = StoredEndState(cost, len(content), path)
    with contextlib.suppress(OSError, WriteError):
        earlier = stored_end_states(store)
        fits = new not in _excess([*earlier.values(), new], continued)
        if fits and key not in earlier:
            if shutil.disk_usage(store.root).free < new.size + END_STATE_BYTES:
                return
            write_atomically(path, content)
            # Listed again, as another run may have added one meanwhile.
            for state in _excess(list(stored_end_states(store).values()), continued):
                state.path.unlink(missing_ok=True)


def _excess(states: list[StoredEndState], continued: Path | None) -> list[StoredEndState]:
    dropped, total = [], sum(state.size for state in states)
    for state in sorted(states, key=lambda state: (state.path != continued, state)):
        if total > END_STATE_BYTES:
            dropped.append(state)
            total -= state.size
    return dropped
