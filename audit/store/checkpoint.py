"""A trial part-way through: one `.npz` file from which it goes on as if never stopped."""

from pathlib import Path

from audit.schema import Frozen
from audit.store.documents import Kind
from audit.store.record import Outcome, Record
from audit.store.store import Store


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


CHECKPOINT = Kind("checkpoint", Checkpoint)


def checkpoint_path(store: Store, trial_id: str) -> Path:
    return store.root / CHECKPOINT.folder / f"{trial_id}.npz"
