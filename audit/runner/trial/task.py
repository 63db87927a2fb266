"""What a driver asks of a worker, and what it gets back."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from audit.schema import Frozen
from audit.store.record import Record
from audit.study.protocol import Keep
from audit.study.trial import Trial
from implementations.interface import Kernels


class Computation(Frozen):
    """How a trial is computed. It changes the rounding, and is no part of the trial's identity."""

    kernels: Kernels = "auto"
    threads: int = 1


class Task(Frozen):
    """Advance a trial for about `seconds`."""

    trial: Trial
    keep: tuple[Keep, ...]
    data_dir: str | None
    seconds: float
    computation: Computation = Computation()


class Position(NamedTuple):
    """How far a trial has come."""

    steps: int
    scored_images: int


@dataclass(frozen=True)
class Advance:
    """An unfinished record comes with a checkpoint, and a finished one with its side files."""

    record: Record
    position: Position
    checkpoint: bytes | None = None
    side_files: dict[str, bytes] = field(default_factory=dict)
    notice: str | None = None
    """For the user, once in a run."""

    def to_message(self) -> dict[str, Any]:
        return vars(self) | {"record": self.record.model_dump(mode="json")}

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Self:
        record, position = Record.model_validate(message["record"]), Position(*message["position"])
        return cls(
            record, position, message["checkpoint"], message["side_files"], message["notice"]
        )
