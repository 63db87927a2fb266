"""A trial part-way through: `.npz` files from which it goes on as if never stopped."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from audit.atomic import write_atomically
from audit.schema import Frozen
from audit.store.archives import unpack
from audit.store.documents import DamagedError, Kind, NewerFormatError
from audit.store.record import Outcome, Record
from audit.store.store import Store

_POSITION_IN_NAME = re.compile(r"\.(\d+)-(\d+)\.npz$")


class Position(NamedTuple):
    """How far a trial has come. Neither count ever falls."""

    steps: int
    scored_images: int


class Scoring(Frozen):
    """How far the scoring of one view has come. The largest takes hours."""

    chunks_done: int
    so_far: Outcome


class Checkpoint(Frozen):
    record: Record
    loss_total: float
    window_total: float
    """The sum of the losses since the last whole window."""
    partial_views: dict[str, Outcome]
    """The views already scored at an evaluation point that is not complete."""
    scoring: Scoring | None
    scored_images: int
    epoch_total: float | None = None
    """The sum of the losses since the last whole epoch. Unknown if the checkpoint lacks it."""
    diverged: bool = False
    """Training has ended so, and the checkpoints from before are still being scored."""

    @property
    def position(self) -> Position:
        return Position(self.record.steps_done, self.scored_images)


CHECKPOINT = Kind("checkpoint", Checkpoint)


class FoundCheckpoint(NamedTuple):
    path: Path
    checkpoint: Checkpoint


def checkpoint_path(store: Store, trial_id: str, position: Position) -> Path:
    """Named by position, so that an older copy of a store cannot overwrite a newer checkpoint."""
    name = f"{trial_id}.{position.steps}-{position.scored_images}.npz"
    return store.root / CHECKPOINT.folder / name


def checkpoint_paths(store: Store, trial_id: str = "[!.]") -> list[Path]:
    """Those of one trial, or of all."""
    return sorted((store.root / CHECKPOINT.folder).glob(f"{trial_id}*.npz"))


def read_checkpoint(path: Path, *, whole: bool) -> Checkpoint | None:
    """None if a run has just removed it. Unless `whole`, its arrays are not checked."""
    try:
        checkpoint, _ = unpack(CHECKPOINT, path, path, with_arrays=whole)
    except FileNotFoundError:
        return None
    if not path.name.startswith(checkpoint.record.trial.id):
        raise DamagedError(f"{path}: holds another trial than its name says")
    return checkpoint


def furthest_checkpoint(
    paths: list[Path],
    on_unreadable: Callable[[Path, DamagedError | NewerFormatError], None],
    *,
    whole: bool = False,
) -> FoundCheckpoint | None:
    sound = []
    for path in paths:
        try:
            if checkpoint := read_checkpoint(path, whole=whole):
                sound.append(FoundCheckpoint(path, checkpoint))
        except (DamagedError, NewerFormatError) as error:
            on_unreadable(path, error)
    return max(sound, key=lambda found: found.checkpoint.position, default=None)


def write_checkpoint(
    store: Store, trial_id: str, position: Position, content: bytes, previous: Path | None
) -> Path:
    """Leaves this one and `previous`, and any further one that was copied in meanwhile."""
    for path in checkpoint_paths(store, trial_id):
        named = _POSITION_IN_NAME.search(path.name)
        if path != previous and (not named or tuple(map(int, named.groups())) < position):
            # If the folder is at fault, the write will say so.
            with contextlib.suppress(OSError):
                path.unlink()
    path = checkpoint_path(store, trial_id, position)
    write_atomically(path, content)
    return path
