"""What a trial leaves behind."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from audit.data.interface import DataIdentity
from audit.schema import Frozen
from audit.store.documents import Kind
from audit.study.settings import Metric
from audit.study.trial import Trial

STOCK_KERNELS = "stock"
# Above this a view keeps counts only: no list of wrong predictions, and no class scores.
MAX_DETAILED_EXAMPLES = 100_000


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

    @property
    def error_percent(self) -> float:
        return 100 * self.errors() / self.examples


class Evaluation(Frozen):
    step: PositiveInt
    views: dict[str, Outcome]
    """Always "test"; "validation" with a holdout; any others only where a rule selects."""


def kernels_of(environment: Mapping[str, str]) -> str:
    """Records that name no kernels were made before there was a choice."""
    return environment.get("kernels", STOCK_KERNELS)


class Provenance(Frozen):
    environments: tuple[dict[str, str], ...] = ()
    """Versions, commit, hardware, device and threads. Several if it resumed somewhere else."""
    training_seconds: float = 0.0
    evaluation_seconds: float = 0.0
    wall_seconds: float = 0.0
    """Both of those, with building, compiling and checkpointing."""
    written: str = ""
    """ISO 8601, UTC."""

    def changes(self, key: str) -> list[str]:
        """The values that a fact of the environment took, in order, if it took several."""
        default = STOCK_KERNELS if key == "kernels" else "unknown"
        values = list(dict.fromkeys(each.get(key, default) for each in self.environments))
        return values if len(values) > 1 else []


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
    epoch_losses: tuple[float, ...] = ()
    """The mean total loss of each whole epoch. Empty in a record that kept none."""
    training_errors: dict[int, Outcome] = Field(default_factory=dict)
    """On the unaugmented training set, by step: where a full-length trial keeps its model."""
    data: DataIdentity | None = None
    """With its name and its classes' names. An old record's is in its manifest alone."""
    parameters: NonNegativeInt | None = None
    """The classifier's trainable ones, where a user's code keeps the description from telling."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        steps = tuple(evaluation.step for evaluation in self.evaluations)
        if self.status == "finished" and steps != self.trial.evaluation_steps:
            raise ValueError("a finished trial lacks some of its evaluations")
        if any("test" not in evaluation.views for evaluation in self.evaluations):
            raise ValueError("an evaluation lacks the test view")
        return self

    def misfit(self, key: str) -> str | None:
        return None if self.trial.id == key else "holds another trial than its name says"

    def differences(self, other: "Record") -> list[str]:
        """The results in which two records of a trial disagree. What only one kept is left out."""
        names = ["status", "steps_done", "losses", "mean_train_loss"]
        names += ["epoch_losses"] if self.epoch_losses and other.epoch_losses else []
        differing = [name for name in names if getattr(self, name) != getattr(other, name)]
        ours, theirs = self.evaluations, other.evaluations
        if len(ours) != len(theirs) or any(
            a.step != b.step or _disagree(a.views, b.views)
            for a, b in zip(ours, theirs, strict=True)
        ):
            differing.append("evaluations")
        if _disagree(self.training_errors, other.training_errors):
            differing.append("training_errors")
        return differing


def _disagree(ours: Mapping[Any, Outcome], theirs: Mapping[Any, Outcome]) -> bool:
    return any(ours[key] != theirs[key] for key in ours.keys() & theirs.keys())


class Failure(Frozen):
    """A trial lost to an error or to the machine. Running again retries it, and removes this."""

    trial: Trial
    message: str
    log_tail: str
    written: str


RECORD = Kind("record", Record, misfit=Record.misfit)
FAILURE = Kind("failure", Failure)
