"""A trial's loss curve, kept small however long the trial is."""

import math
from array import array
from dataclasses import dataclass, field
from typing import Self

from audit.store.checkpoint import Checkpoint
from audit.study.trial import Trial

_MOST_POINTS = 200
_LEAST_WINDOW = 10


@dataclass
class LossCurve:
    window: int
    steps_per_epoch: int
    steps: int = 0
    total: float = 0.0
    window_total: float = 0.0
    window_means: list[float] = field(default_factory=list)
    epoch_total: float | None = 0.0
    """None after a checkpoint that kept no losses by epoch."""
    epoch_means: list[float] = field(default_factory=list)
    each_step: "array[float] | None" = None
    """Kept for an end state, since a longer trial has other windows."""

    @classmethod
    def of(cls, trial: Trial) -> Self:
        return cls(max(_LEAST_WINDOW, math.ceil(trial.steps / _MOST_POINTS)), trial.steps_per_epoch)

    @classmethod
    def resumed(cls, checkpoint: Checkpoint) -> Self:
        record = checkpoint.record
        return cls(
            window=record.loss_window,
            steps_per_epoch=record.trial.steps_per_epoch,
            steps=record.steps_done,
            total=checkpoint.loss_total,
            window_total=checkpoint.window_total,
            window_means=list(record.losses[: record.steps_done // record.loss_window]),
            epoch_total=checkpoint.epoch_total,
            epoch_means=list(record.epoch_losses),
        )

    def add(self, loss: float) -> None:
        self.steps += 1
        if self.each_step is not None:
            self.each_step.append(loss)
        self.total += loss
        self.window_total += loss
        if self.steps % self.window == 0:
            self.window_means.append(self.window_total / self.window)
            self.window_total = 0.0
        if self.epoch_total is not None:
            self.epoch_total += loss
            if self.steps % self.steps_per_epoch == 0:
                self.epoch_means.append(_rounded(self.epoch_total / self.steps_per_epoch))
                self.epoch_total = 0.0

    @property
    def mean(self) -> float | None:
        return self.total / self.steps if self.steps else None

    @property
    def points(self) -> tuple[float, ...]:
        rest = self.steps % self.window
        means = [*self.window_means, self.window_total / rest] if rest else self.window_means
        return tuple(map(_rounded, means))


def _rounded(loss: float) -> float:
    return float(f"{loss:.7g}")
