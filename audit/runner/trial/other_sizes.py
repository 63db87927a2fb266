"""Tries a user's code on each size of batch that its trial will meet after the first."""

from collections.abc import Iterator
from contextlib import contextmanager

from audit.data.interface import Pipeline
from audit.runner.trial.first_batch import (
    at_the_users_lines,
    check_scores,
    checked_step,
    put_down_to_the_user,
)
from audit.runner.trial.task import Task
from audit.study.trial import Trial
from implementations.interface import Network
from implementations.user_code import UserCodeError

LATER = "on a later batch"


def try_other_sizes(network: Network, task: Task, pipeline: Pipeline) -> None:
    """The network has taken a step, as it will have by then. Raises `UserCodeError`."""
    trial, model = task.trial, task.trial.model
    if trial.steps >= trial.steps_per_epoch > 1:
        last = next(pipeline.batches(trial.seed, 0, trial.batch_size, trial.steps_per_epoch - 1))
        if (size := len(last.images)) != trial.batch_size:
            even = (trial.steps_per_epoch - 1) * trial.batch_size
            remedy = f"change training.batch_size, or set data.train_examples = {even}"
            with _explained(trial, f"each epoch ends with a batch of {size}", remedy):
                checked_step(network, trial, last)

    views = dict(pipeline.views)
    if task.keep.models:
        views["train"] = pipeline.training_view()
    tried = set()
    for name, view in views.items():
        for index in sorted({0, view.chunks - 1}):
            images = view.chunk(index)[0].reshape(-1, *model.image_shape)
            if len(images) not in tried:
                tried.add(len(images))
                cause = f"scoring cuts {len(images):,} {name} images into batches of other sizes"
                remedy = f"change data.{name if name in ('train', 'validation') else 'test'}"
                with _explained(trial, cause, f"{remedy}_examples"):
                    check_scores(network, trial, images)


@contextmanager
def _explained(trial: Trial, cause: str, remedy: str) -> Iterator[None]:
    try:
        with put_down_to_the_user(trial), at_the_users_lines(trial):
            yield
    except UserCodeError as error:
        raise UserCodeError(
            f"{LATER}: {error}\n  {cause}; make the code take any batch size, or {remedy}"
        ) from error
