"""What a driver asks of a worker, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from audit.runner.trial.keeping import Keeping
from audit.schema import Frozen
from audit.store.checkpoint import Position
from audit.store.record import Evaluation, Record
from audit.study.trial import Trial
from implementations.interface import Kernels


class Computation(Frozen):
    """How a trial is computed. It changes the rounding, and is no part of the trial's identity."""

    kernels: Kernels = "auto"
    threads: int = 1


class Task(Frozen):
    """Advance a trial for about `seconds`."""

    trial: Trial
    keep: Keeping
    data_dir: str | None
    seconds: float
    computation: Computation = Computation()
    preflight: bool = False
    """Only try the user's code on one batch."""
    with_end_state: bool = False


class Reading(NamedTuple):
    """A running trial's position, and its latest loss and test error, if it has any yet."""

    steps: int
    scored_images: int
    loss: float | None
    error_percent: float | None

    @classmethod
    def of(
        cls, steps: int, images: int, losses: Sequence[float], evaluations: Sequence[Evaluation]
    ) -> Self:
        error = evaluations[-1].views["test"].error_percent if evaluations else None
        return cls(steps, images, losses[-1] if losses else None, error)

    @property
    def position(self) -> Position:
        return Position(self.steps, self.scored_images)


@dataclass(frozen=True)
class Advance:
    """An unfinished record comes with a checkpoint, and a finished one with its side files."""

    record: Record
    reading: Reading
    checkpoint: bytes | None = None
    side_files: dict[str, bytes] = field(default_factory=dict)
    notice: str | None = None
    """For the user, once in a run."""
    end_state: bytes | None = None
    """From the advance in which training ends."""

    def to_message(self) -> dict[str, Any]:
        return vars(self) | {"record": self.record.model_dump(mode="json")}

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Self:
        record, reading = Record.model_validate(message["record"]), Reading(*message["reading"])
        others = (message[key] for key in ("checkpoint", "side_files", "notice", "end_state"))
        return cls(record, reading, *others)
