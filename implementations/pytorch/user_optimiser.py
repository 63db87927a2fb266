"""Calls the function that makes a user's optimiser, for a trial or for the check of a port."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from implementations.port import required_arguments
from implementations.user_code import UserCodeError


def make_optimiser(make: Callable[..., Any], model: nn.Module, label: str) -> Sequence[Any]:
    """The optimiser, then its schedulers. `make` gets the parameters, or the model if it asks."""
    made = make(model if wants_model(make) else list(model.parameters()))
    optimiser, *schedulers = made if isinstance(made, tuple | list) and made else (made,)
    if not isinstance(optimiser, torch.optim.Optimizer):
        raise UserCodeError(f"{label} returned {type(optimiser).__name__}, not a torch optimiser")
    for scheduler in schedulers:
        if not hasattr(scheduler, "step"):
            raise UserCodeError(f"{label} returned {type(scheduler).__name__}, not a scheduler")
    return optimiser, *schedulers


def wants_model(make: Callable[..., Any]) -> bool:
    argument = next(iter(required_arguments(make)), "").lower()
    return bool(re.search("model|net|module", argument)) and "param" not in argument


def end_epoch(schedulers: Sequence[Any], loss: float) -> None:
    """Each steps once. One that watches a metric is given `loss`."""
    for scheduler in schedulers:
        scheduler.step(*[loss for _ in required_arguments(scheduler.step)])
