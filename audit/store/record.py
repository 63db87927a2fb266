"""What a trial leaves behind."""

from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from audit.schema import Frozen
from audit.store.documents import Kind
from audit.study.settings import Metric
from audit.study.trial import Trial


class Outcome(Frozen):
    """One checkpoint's predictions on one view."""

    examples: PositiveInt
    objects: PositiveInt
    missed: NonNegativeInt
    """Objects whose class was not among the predictions."""
    failed: NonNegativeInt
    """Examples with at least one such object."""
    wrong: tuple[int, ...] | None
    """For each missed object, its example's position in the view. None for very large views."""
    predicted: tuple[int, ...] | None
    """For each missed object, the class predicted in its place."""

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        if self.wrong is not None:
            if (len(self.wrong), len(set(self.wrong))) != (self.missed, self.failed):
                raise ValueError("the counts disagree with the list of wrong predictions")
            if self.wrong and not 0 <= min(self.wrong) <= max(self.wrong) < self.examples:
                raise ValueError("a wrong prediction lies outside the view")
        return self

    def errors(self, metric: Metric = "per-object") -> float:
        """In examples. Per object, one wrong digit of two is half an error."""
        return self.missed / self.objects if metric == "per-object" else self.failed


class Evaluation(Frozen):
    step: PositiveInt
    views: dict[str, Outcome]
    """Always "test"; "validation" with a holdout; any others only where a rule selects."""


class Provenance(Frozen):
    environments: tuple[dict[str, str], ...] = ()
    """Versions, commit, hardware, device and threads. Several if it resumed somewhere else."""
    training_seconds: float = 0.0
    evaluation_seconds: float = 0.0
    wall_seconds: float = 0.0
    """Both of those, with building, compiling and checkpointing."""
    written: str = ""
    """ISO 8601, UTC."""


class Record(Frozen):
    trial: Trial
    status: Literal["finished", "diverged", "unfinished"]
    """Unfinished records exist only inside checkpoints."""
    steps_done: NonNegativeInt
    """Steps with a finite loss."""
    mean_train_loss: float | None
    loss_window: PositiveInt
    losses: tuple[float, ...]
    """The mean total loss over each `loss_window` steps; the last window may be shorter."""
    evaluations: tuple[Evaluation, ...]
    provenance: Provenance

    @model_validator(mode="after")
    def _complete(self) -> Self:
        steps = tuple(evaluation.step for evaluation in self.evaluations)
        if self.status == "finished" and steps != self.trial.evaluation_steps:
            raise ValueError("a finished trial lacks some of its evaluations")
        if any("test" not in evaluation.views for evaluation in self.evaluations):
            raise ValueError("an evaluation lacks the test view")
        return self


class Failure(Frozen):
    """A trial lost to an error or to the machine. Running again retries it, and removes this."""

    trial: Trial
    message: str
    log_tail: str
    written: str


RECORD = Kind("record", Record)
FAILURE = Kind("failure", Failure)
