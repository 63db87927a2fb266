"""Tries a user's code before any trial is begun: on one batch of each size that it will meet."""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

import numpy as np

from audit.data.interface import Pipeline
from audit.errors import AuditError
from audit.runner.trial.building import build_with_user_code
from audit.runner.trial.task import Task
from audit.study.trial import Trial
from implementations.interface import Array, Backend, Batch, Network, State, class_scores
from implementations.models import Description, UserNetworkDescription
from implementations.user_code import UserCodeError, all_explained

LATER = "on a later batch"


def at_the_users_lines(trial: Trial) -> AbstractContextManager[None]:
    return all_explained(trial.user_code.values())


@contextmanager
def put_down_to_the_user(trial: Trial) -> Iterator[None]:
    """Also a failure that passes through no line of theirs, as a `Sequential`'s or a gradient's."""
    try:
        with at_the_users_lines(trial):
            yield
    except (UserCodeError, AuditError):
        raise
    except Exception as error:
        places = " or ".join(f"{code.place} ({code.name})" for code in trial.user_code.values())
        side, _, channels = trial.model.image_shape
        raise UserCodeError(
            f"{places}: {type(error).__name__}: {str(error).strip()}\n"
            f"  the images are {side}×{side}×{channels}, in {trial.model.classes:,} classes"
        ) from error


def try_user_code(backend: Backend, network: Network, task: Task, pipeline: Pipeline) -> list[str]:
    """What the user should know. Raises `UserCodeError`, or whatever the framework does."""
    start = network.state()
    notes = _try_first_batch(network, task.trial, pipeline, start)
    _try_other_sizes(network, task, pipeline)
    return notes + _try_other_seed(backend, task.trial, start)


def _try_first_batch(network: Network, trial: Trial, pipeline: Pipeline, start: State) -> list[str]:
    code = _names(trial)

    def first_batch() -> Batch:
        return next(pipeline.batches(trial.seed, 0, trial.batch_size))

    _check_scores(network, trial, first_batch().images)
    gradients = _checked_step(network, trial, first_batch())
    if not any(gradient.any() for gradient in _of_classifier(gradients)):
        raise UserCodeError(f"{code}: no gradient reaches any of the classifier's parameters")
    notes = _how_it_trains(trial, getattr(network, "description", trial.model), gradients)

    def trained(state: State, steps: int) -> Mapping[str, Array]:
        network.restore(state)
        for _ in range(steps):
            network.train_step(first_batch(), trial.rate(0))
        return network.state().weights

    if trial.optimiser:
        # From the state that it now has, and across an epoch's end, where its scheduler steps.
        ending = replace(network.state(), step=max(1, trial.steps_per_epoch - 1))
        first, second = trained(ending, 2), trained(ending, 2)
    else:
        first, second = network.state().weights, trained(start, 1)
    if not all(np.array_equal(first[name], second[name], equal_nan=True) for name in first):
        notes.append(
            f"{code} gave two results from the same state and batch, so its trials will not "
            "resume or replay exactly"
        )
    return notes


def _how_it_trains(trial: Trial, model: Description, gradients: Mapping[str, Array]) -> list[str]:
    """`model` is as the network was built: only that knows what a user's own returns."""
    notes = []
    decodes = any(name.startswith("decoder.") for name in gradients)
    if isinstance(model, UserNetworkDescription):
        output = "logits" if model.returns_logits else f"capsules of {model.class_dimension}"
        loss = trial.loss or ("cross-entropy" if model.returns_logits else "the margin loss")
        notes.append(
            f"{model.network} has {trainable_parameters(gradients):,} parameters, and returns "
            f"{output}, which train with {loss}{' and the decoder' * decodes}"
        )
    if trial.loss and decodes:
        notes.append(
            f"{trial.loss} replaces the margin loss, and {model.reconstruction_weight:g} × the "
            'decoder\'s error is still added; model.decoder = "none" leaves that out'
        )
    if trial.optimiser:
        when = "after each epoch, unless its framework defines it in batches"
        notes.append(f"{trial.optimiser} sets the rate; any scheduler steps {when}")
    if (augmentation := trial.user_code.get("augmentation")) and decodes and model.objects > 1:
        notes.append(f"the decoder still draws each object as it was before {augmentation}")
    return notes


def _check_scores(network: Network, trial: Trial, images: Array) -> None:
    code, scores = _names(trial), class_scores(network, images)
    if scores.shape != (expected := (len(images), trial.model.classes)):
        raise UserCodeError(f"{code}: the output's shape begins {scores.shape}, not {expected}")
    if not np.isfinite(scores).all():
        raise UserCodeError(f"{code}: the network's output is NaN or infinite")


def step_and_gradients(
    network: Network, trial: Trial, batch: Batch
) -> tuple[float, Mapping[str, Array]]:
    """The loss, and the gradients or, after Adam's first step, a multiple of them."""
    gradients = network.gradients(batch) if trial.optimiser else None
    return network.train_step(batch, trial.rate(0)), gradients or network.state().first_moments


def _checked_step(network: Network, trial: Trial, batch: Batch) -> Mapping[str, Array]:
    """Returns the gradients."""
    code, (loss, gradients) = _names(trial), step_and_gradients(network, trial, batch)
    if not math.isfinite(loss):
        raise UserCodeError(f"{code}: the loss is NaN or infinite")
    if unsound := _not_finite(gradients):
        raise UserCodeError(
            f"{code}: the output is finite, but the gradient of {unsound[-1]} is NaN or infinite "
            "(as that of a root is at zero)"
        )
    if trial.optimiser:
        weights = network.state().weights
        if unsound := _not_finite({name: weights[name] for name in gradients}):
            raise UserCodeError(f"{trial.optimiser}: its step makes {unsound[-1]} NaN or infinite")
    return gradients


def _try_other_sizes(network: Network, task: Task, pipeline: Pipeline) -> None:
    """The network has taken a step, as it will have by then."""
    trial, full_batches = task.trial, task.trial.steps_per_epoch - 1
    if trial.steps > full_batches > 0:
        even = full_batches * trial.batch_size
        remedy = f"change training.batch_size, or set data.train_examples = {even}"
        with _on_a_later_batch(trial, "an epoch's last batch may be smaller", remedy):
            last = next(pipeline.batches(trial.seed, 0, trial.batch_size, full_batches))
        if (size := len(last.images)) != trial.batch_size:
            with _on_a_later_batch(trial, f"each epoch ends with a batch of {size}", remedy):
                _checked_step(network, trial, last)

    views = dict(pipeline.views)
    if task.keep.models:
        views["train"] = pipeline.training_view()
    tried = set()
    for name, view in views.items():
        for index in sorted({0, view.chunks - 1}):
            images = view.chunk(index)[0].reshape(-1, *trial.model.image_shape)
            if len(images) not in tried:
                tried.add(len(images))
                cause = f"scoring cuts {len(images):,} {name} images into batches of other sizes"
                remedy = f"change data.{name if name in ('train', 'validation') else 'test'}"
                with _on_a_later_batch(trial, cause, f"{remedy}_examples"):
                    _check_scores(network, trial, images)


@contextmanager
def _on_a_later_batch(trial: Trial, cause: str, remedy: str) -> Iterator[None]:
    try:
        with put_down_to_the_user(trial):
            yield
    except UserCodeError as error:
        raise UserCodeError(
            f"{LATER}: {error}\n  {cause}; make the code take any batch size, or {remedy}"
        ) from error


def _try_other_seed(backend: Backend, trial: Trial, start: State) -> list[str]:
    """A note if the user's network ignores the seed, which would hide part of the spread."""
    if not isinstance(trial.model, UserNetworkDescription):
        return []
    other = build_with_user_code(backend, trial.with_seed(trial.seed + 1)).state().weights
    own = (name for name in other if name.startswith("user.") and other[name].dtype.kind == "f")
    if all(np.array_equal(other[name], start.weights.get(name, ())) for name in own):
        return [f"{trial.model.network} starts from the same weights under every seed"]
    return []


def trainable_parameters(gradients: Mapping[str, Array]) -> int:
    """The classifier's."""
    return sum(gradient.size for gradient in _of_classifier(gradients))


def _of_classifier(tensors: Mapping[str, Array]) -> list[Array]:
    return [tensor for name, tensor in tensors.items() if not name.startswith("decoder.")]


def _not_finite(tensors: Mapping[str, Array]) -> list[str]:
    return [name for name, tensor in tensors.items() if not np.isfinite(tensor).all()]


def _names(trial: Trial) -> str:
    return ", ".join(map(str, trial.user_code.values()))
