"""Calls the function that makes a user's optimiser, for a trial or for the check of a port."""

from collections.abc import Callable, Sequence
from typing import Any

from implementations.port import required_arguments
from implementations.user_code import UserCodeError


def make_optimiser(make: Callable[..., Any], model: Any, label: str) -> Sequence[Any]:
    """The optimiser, then its `LearningRateScheduler`s. `make` gets the model if it asks."""
    made = make(*[model for _ in required_arguments(make)[:1]])
    optimiser, *callbacks = made if isinstance(made, tuple | list) and made else (made,)
    if not hasattr(optimiser, "apply_gradients"):
        raise UserCodeError(f"{label} returned {type(optimiser).__name__}, not a Keras optimiser")
    for callback in callbacks:
        if not hasattr(callback, "schedule"):
            raise UserCodeError(
                f"{label} returned {type(callback).__name__}, not a LearningRateScheduler"
            )
    return optimiser, *callbacks


def scheduled_rate(callbacks: Sequence[Any], epoch: int, rate: float) -> float:
    """For an epoch counted from 0, given the rate before it."""
    for schedule in (callback.schedule for callback in callbacks):
        rate = float(schedule(*(epoch, rate)[: len(required_arguments(schedule))]))
    return rate
