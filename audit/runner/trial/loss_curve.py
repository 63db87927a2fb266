"""A trial's loss curve, kept small however long the trial is."""

import math
from dataclasses import dataclass, field
from typing import Self

from audit.store.checkpoint import Checkpoint

_MOST_POINTS = 200
_LEAST_WINDOW = 10


@dataclass
class LossCurve:
    window: int
    steps: int = 0
    total: float = 0.0
    window_total: float = 0.0
    window_means: list[float] = field(default_factory=list)

    @classmethod
    def for_steps(cls, steps: int) -> Self:
        return cls(max(_LEAST_WINDOW, math.ceil(steps / _MOST_POINTS)))

    @classmethod
    def resumed(cls, checkpoint: Checkpoint) -> Self:
        record = checkpoint.record
        means = list(record.losses[: record.steps_done // record.loss_window])
        totals = checkpoint.loss_total, checkpoint.window_total
        return cls(record.loss_window, record.steps_done, *totals, means)

    def add(self, loss: float) -> None:
        self.steps += 1
        self.total += loss
        self.window_total += loss
        if self.steps % self.window == 0:
            self.window_means.append(self.window_total / self.window)
            self.window_total = 0.0

    @property
    def mean(self) -> float | None:
        return self.total / self.steps if self.steps else None

    @property
    def points(self) -> tuple[float, ...]:
        rest = self.steps % self.window
        means = [*self.window_means, self.window_total / rest] if rest else self.window_means
        return tuple(float(f"{mean:.7g}") for mean in means)
