"""Tries a network that has a user's code in it on one batch, before any trial is begun."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from audit.errors import AuditError
from implementations.interface import Array, Batch, Network, State, UserCodeBackend
from implementations.models import Description, UserNetworkDescription
from implementations.user_code import UserCodeError


@contextmanager
def at_the_users_lines(model: Description) -> Iterator[None]:
    with ExitStack() as explaining:
        for code in model.user_code.values():
            explaining.enter_context(code.explained())
        yield


@contextmanager
def put_down_to_the_user(model: Description) -> Iterator[None]:
    """For failures that pass through no line of theirs, as a `Sequential`'s or a gradient's."""
    try:
        yield
    except (UserCodeError, AuditError):
        raise
    except Exception as error:
        places = " or ".join(f"{code.place} ({code.name})" for code in model.user_code.values())
        side, _, channels = model.image_shape
        raise UserCodeError(
            f"{places}: {type(error).__name__}: {str(error).strip()}\n"
            f"  the images are {side}×{side}×{channels}, in {model.classes:,} classes"
        ) from error


def try_first_batch(network: Network, model: Description, batch: Batch, rate: float) -> list[str]:
    """What the user should know. Raises `UserCodeError`, or whatever the framework does."""
    code, start = _names(model), network.state()
    capsules = checked_output(network, model, batch.images)
    after = checked_step(network, model, batch, rate)
    if not any(moment.any() for moment in _classifier_moments(after)):
        raise UserCodeError(f"{code}: no gradient reaches any of the classifier's parameters")

    notes = []
    if isinstance(model, UserNetworkDescription):
        decoder = "" if model.decoder == "none" else " and the decoder"
        output = "logits, which train with cross-entropy"
        if (dimension := capsules.shape[2]) > 1:
            output = f"capsules of {dimension}, which train with the margin loss{decoder}"
        notes.append(f"{code} has {trainable_parameters(after):,} parameters, and returns {output}")
    network.restore(start)
    network.train_step(batch, rate)
    if not all(map(np.array_equal, after.weights.values(), network.state().weights.values())):
        notes.append(
            f"{code} gave two results from the same state and batch, so its trials will not "
            "resume or replay exactly"
        )
    return notes


def checked_output(network: Network, model: Description, images: Array) -> Array:
    code, capsules = _names(model), network.predict(images)
    if capsules.shape[:2] != (expected := (len(images), model.classes)):
        raise UserCodeError(
            f"{code}: the output's shape begins {capsules.shape[:2]}, not {expected}"
        )
    if not np.isfinite(capsules).all():
        raise UserCodeError(f"{code}: the network's output is NaN or infinite")
    return capsules


def checked_step(network: Network, model: Description, batch: Batch, rate: float) -> State:
    code = _names(model)
    if not math.isfinite(network.train_step(batch, rate)):
        raise UserCodeError(f"{code}: the loss is NaN or infinite")
    after = network.state()
    # After one step, the first moments are a multiple of the gradients.
    if unsound := [name for name, m in after.first_moments.items() if not np.isfinite(m).all()]:
        raise UserCodeError(
            f"{code}: the output is finite, but the gradient of {unsound[-1]} is NaN or infinite "
            "(as that of a root is at zero)"
        )
    return after


def try_other_seed(
    backend: UserCodeBackend, model: Description, seed: int, start: State
) -> list[str]:
    """A note if the user's network ignores the seed, which would hide part of the spread."""
    if not isinstance(model, UserNetworkDescription):
        return []
    other = backend.build_with_user_code(model, seed + 1).state().weights
    own = (name for name in other if name.startswith("user.") and other[name].dtype.kind == "f")
    if all(np.array_equal(other[name], start.weights.get(name, ())) for name in own):
        return [f"{model.network} starts from the same weights under every seed"]
    return []


def trainable_parameters(state: State) -> int:
    """The classifier's. Known once it has taken a step."""
    return sum(moment.size for moment in _classifier_moments(state))


def _classifier_moments(state: State) -> list[Array]:
    return [m for name, m in state.first_moments.items() if not name.startswith("decoder.")]


def _names(model: Description) -> str:
    return ", ".join(map(str, model.user_code.values()))
