"""How much work a trial takes, from its description alone."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from audit.data.interface import DataIdentity
from audit.store.checkpoint import Position
from audit.study.trial import Trial
from implementations.models import Description, sized_like
from implementations.parameters import operation_count

# Adam and the dense layers are bound by memory: each step, a parameter costs about this much.
_OPERATIONS_PER_PARAMETER = 100


@lru_cache
def inference_work(model: Description) -> int:
    """Operations for one image."""
    return operation_count(sized_like(model).classifier_layers())


@lru_cache
def step_work(model: Description, batch_size: int) -> int:
    """Operations, or their equal in time, for one step. The backward pass is twice the forward."""
    forward = inference_work(model) + model.objects * operation_count(model.decoder_layers())
    parameters = sum(parameter.size for parameter in model.parameters())
    return 3 * forward * batch_size + _OPERATIONS_PER_PARAMETER * parameters


@dataclass(frozen=True)
class Workload:
    steps: int
    scored_images: int
    work_per_step: int
    work_per_image: int

    @classmethod
    def of(cls, trial: Trial, data: DataIdentity, models: int = 0) -> Self:
        """`models` is at how many checkpoints the training set is scored."""
        sizes = trial.data_settings.view_sizes(data)
        each_point = sizes.pop("test") + sizes.pop("validation", 0)
        points = len(trial.evaluation_steps)
        scored = points * each_point + most_selected(trial) * sum(sizes.values())
        scored += models * trial.data_settings.training_view_size(data)
        model = trial.model
        return cls(trial.steps, scored, step_work(model, trial.batch_size), inference_work(model))

    def work_at(self, position: Position) -> int:
        return position.steps * self.work_per_step + position.scored_images * self.work_per_image

    @property
    def work(self) -> int:
        return self.work_at(Position(self.steps, self.scored_images))


def most_selected(trial: Trial) -> int:
    """How many checkpoints the selection rules can pick."""
    return min(len(trial.evaluation_steps), 3 if trial.data_settings.holdout else 2)
