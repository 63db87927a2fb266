"""Asks a backend for a network: on its compiled kernels if it can be, or with a user's code."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from audit.data.cache import cache_directory
from audit.errors import InputError
from audit.store.record import STOCK_KERNELS
from audit.study.trial import Trial
from implementations.interface import (
    Array,
    Backend,
    CompilationError,
    CompiledNetwork,
    CompilingBackend,
    Kernels,
    Network,
    PartlyCompilingBackend,
    State,
    UserCodeBackend,
    UserTraining,
    UserTrainingBackend,
)
from implementations.models import Description


class Built(NamedTuple):
    network: Network
    kernels: str = STOCK_KERNELS
    """The name that a record's provenance gives."""
    notice: str | None = None
    """Why kernels that would have served this network could not be used, or not in full."""


def build_network(
    backend: Backend, model: Description, weights: Mapping[str, Array], kernels: Kernels
) -> Built:
    if kernels == "auto" and isinstance(backend, CompilingBackend):
        try:
            if compiled := backend.build_compiled(model, weights, _cache()):
                return _named(compiled)
        except CompilationError as error:
            return _on_stock(backend.build(model, weights), error)
    return with_compiled_parts(backend, backend.build(model, weights), kernels)


def with_compiled_parts(backend: Backend, network: Network, kernels: Kernels) -> Built:
    if kernels == "auto" and isinstance(backend, PartlyCompilingBackend):
        try:
            if compiled := backend.compile_parts(network, _cache()):
                return _named(compiled)
        except CompilationError as error:
            return _on_stock(network, error)
    return Built(network)


def _cache() -> Path:
    return cache_directory() / "kernels"


def _named(network: CompiledNetwork) -> Built:
    # A plug-in's network need not have a notice.
    return Built(network, network.kernels, getattr(network, "notice", None))


def _on_stock(network: Network, error: CompilationError) -> Built:
    return Built(network, notice=f"using the stock kernels, which are slower: {error}")


def build_trained(backend: Backend, model: Description, state: State, seed: int) -> Network:
    """One with a user's code, to score with."""
    if not isinstance(backend, UserCodeBackend):
        raise NotImplementedError("it cannot run FILE.py:NAME")
    network = backend.build_with_user_code(model, seed)
    try:
        network.restore(state)
    except ValueError as error:
        codes = ", ".join(map(str, model.user_code.values()))
        raise InputError(f"these weights are not for {codes} on this backend: {error}") from None
    return network


def build_with_user_code(backend: Backend, trial: Trial) -> Network:
    """On the stock kernels, at the trial's initial state."""
    model, seed = trial.model, trial.seed
    if trial.optimiser or trial.loss:
        if isinstance(backend, UserTrainingBackend):
            training = UserTraining(trial.optimiser, trial.loss, trial.steps_per_epoch)
            return backend.build_with_user_training(model, seed, training)
    elif not model.user_code:
        return backend.build(model, model.initial_weights(seed))
    elif isinstance(backend, UserCodeBackend):
        return backend.build_with_user_code(model, seed)
    keys = ", ".join(key for key in trial.user_code if key != "augmentation")
    raise InputError(f"the backend {trial.backend} cannot run FILE.py:NAME ({keys})")
