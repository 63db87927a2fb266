"""A network that trains with a user's optimiser, loss, or both."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR

from implementations.interface import Batch, State, UserTraining
from implementations.port import required_arguments
from implementations.pytorch.base import CapsuleModel
from implementations.pytorch.network import Head
from implementations.pytorch.object_state import ObjectState
from implementations.pytorch.taps import Stages
from implementations.pytorch.user_models import SeededNetwork, UserModel, loaded, tensor_from
from implementations.pytorch.user_optimiser import end_epoch, make_optimiser, wants_model
from implementations.user_code import UserCode, UserCodeError


class UserTrainedNetwork(SeededNetwork):
    def __init__(self, model: CapsuleModel, seed: int, training: UserTraining) -> None:
        self.has_our_optimiser = training.optimiser is None
        super().__init__(model, seed)
        self._training = training
        self._loss = _loss(training.loss, seed, model) if training.loss else None
        made: Sequence[Any] = ()
        if code := training.optimiser:
            make = loaded(code, seed, model)
            made, self.lends_model = _optimiser(code, make, model), wants_model(make)
        self._user_optimiser, schedulers = made[0] if made else None, made[1:]
        # Asked of the class: a scheduler wraps the instance's `step` and changes its signature.
        self._needs_closure = bool(made) and len(required_arguments(type(made[0]).step)) > 1
        self._batch_schedulers = [each for each in schedulers if _steps_by_batch(each)]
        self._epoch_schedulers = [each for each in schedulers if not _steps_by_batch(each)]
        self._epoch_loss = torch.zeros((), dtype=torch.float64)
        self._held = ObjectState([*made, self._loss, self._epoch_loss], model)
        self._held_at_first = self._held.arrays()

    def train_step(self, batch: Batch, learning_rate: float) -> float:
        if (optimiser := self._user_optimiser) is None:
            return super().train_step(batch, learning_rate)
        loss = self._backpropagate(batch).item()
        if self._needs_closure:
            optimiser.step(lambda: self._backpropagate(batch))
        else:
            optimiser.step()
        for scheduler in self._batch_schedulers:
            scheduler.step()
        self._steps += 1
        self._epoch_loss += loss
        if self._steps % (steps := self._training.steps_per_epoch) == 0:
            end_epoch(self._epoch_schedulers, self._epoch_loss.item() / steps)
            self._epoch_loss.zero_()
        return loss

    def state(self) -> State:
        if self._user_optimiser is None:
            return replace(super().state(), user_training=self._held.arrays())
        return State(self.model.weights(), self._steps, user_training=self._held.arrays())

    def restore(self, state: State) -> None:
        # First, since the optimiser may hold views of the weights.
        self._held.restore(state.user_training or self._held_at_first)
        if self._user_optimiser is None:
            super().restore(state)
        else:
            self.model.load_weights(state.weights)
            self._steps = state.step

    def _losses(self, output: Tensor, batch: Batch) -> Stages:
        if (loss := self._users_loss(output, batch)) is None:
            return super()._losses(output, batch)
        if self.model.decoder is not None:
            error = super()._losses(output, batch)["reconstruction_mse"]
            loss = loss + self.description.reconstruction_weight * error
        return {"loss": loss}

    def _head_loss(self, head: Head, output: Tensor, batch: Batch, rate: float | None) -> Tensor:
        if (loss := self._users_loss(output, batch)) is None:
            return super()._head_loss(head, output, batch, rate)
        return loss + head(output, batch, rate, False)

    def _users_loss(self, output: Tensor, batch: Batch) -> Tensor | None:
        if self._loss is None or (code := self._training.loss) is None:
            return None
        labels = torch.tensor(batch.labels, dtype=torch.int64, device=self._device).squeeze(1)
        loss = tensor_from(code, self._loss(output.contiguous(), labels))
        self._training.check_loss(tuple(loss.shape))
        if output.requires_grad and not loss.requires_grad:
            raise UserCodeError(f"{code} returns a value that no gradient can pass through")
        return loss.reshape(())


def _steps_by_batch(scheduler: object) -> bool:
    """PyTorch defines these two in batches, and every other in epochs."""
    inner = getattr(scheduler, "_schedulers", ())
    return isinstance(scheduler, CyclicLR | OneCycleLR) or any(map(_steps_by_batch, inner))


def _loss(code: UserCode, seed: int, model: CapsuleModel) -> Callable[..., Any]:
    found = loaded(code, seed, model)
    loss: Callable[..., Any] = found() if isinstance(found, type) else found
    if isinstance(loss, torch.nn.Module) and any(
        parameter.requires_grad
        for parameter in loss.to(next(model.parameters()).device).parameters()
    ):
        raise UserCodeError(
            f"{code} has parameters, which would not train; put them in the network"
        )
    return loss


def _optimiser(code: UserCode, make: Callable[..., Any], model: CapsuleModel) -> Sequence[Any]:
    """A user's network is handed over as they wrote it, unless a decoder trains beside it."""
    own = model.user if isinstance(model, UserModel) and model.decoder is None else model
    optimiser, *schedulers = made = make_optimiser(make, own, str(code))
    given = {id(parameter) for group in optimiser.param_groups for parameter in group["params"]}
    if given.isdisjoint(map(id, model.parameters())):
        raise UserCodeError(f"{code} optimises none of the parameters that it was given")
    if any(getattr(scheduler, "mode", None) == "max" for scheduler in schedulers):
        raise UserCodeError(
            f'{code}: a scheduler is given each epoch\'s mean training loss, so it needs mode="min"'
        )
    return made
