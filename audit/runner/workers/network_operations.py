"""Builds and uses networks on another process's behalf. `RemoteNetwork` is the other end."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from audit.runner.trial.building import Built, build_network, build_trained, with_compiled_parts
from audit.runner.trial.provenance import machine_environment
from audit.runner.workers.wire import Message
from audit.study.settings import Model
from implementations.interface import (
    Array,
    Backend,
    Batch,
    Kernels,
    Network,
    Precision,
    State,
    class_scores,
)
from implementations.user_code import all_explained


class _Kept(NamedTuple):
    network: Network
    model: Model


class NetworkOperations:
    """Building a network lets go of all but those whose handles are in `kept`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._networks: dict[int, _Kept] = {}

    def environment(self) -> dict[str, str]:
        return machine_environment() | self._backend.environment()

    def build(
        self,
        handle: int,
        kept: list[int],
        description: Message,
        weights: Message,
        precision: Precision,
    ) -> None:
        model = self._make_room(kept, description)
        self._networks[handle] = _Kept(self._backend.build(model, weights, precision), model)

    def build_with_user_code(
        self,
        handle: int,
        kept: list[int],
        description: Message,
        weights: Message,
        seed: int,
        step: int,
        kernels: Kernels,
    ) -> Message:
        model = self._make_room(kept, description)
        with all_explained(model.user_code.values()):
            network = build_trained(self._backend, model, State(weights, step), seed)
        fitted = getattr(network, "description", model)
        fit = {"class_dimension": fitted.class_dimension, "decoder": fitted.decoder}
        built = with_compiled_parts(self._backend, network, kernels)
        return {"fit": fit, "choice": self._keep(handle, built, model)}

    def build_fastest(
        self, handle: int, kept: list[int], description: Message, weights: Message, in_parts: bool
    ) -> Message:
        model, backend = self._make_room(kept, description), self._backend
        if in_parts:
            built = with_compiled_parts(backend, backend.build(model, weights), "auto")
        else:
            built = build_network(backend, model, weights, "auto")
        return self._keep(handle, built, model)

    def _keep(self, handle: int, built: Built, model: Model) -> Message:
        self._networks[handle] = _Kept(built.network, model)
        return {"kernels": built.kernels, "notice": built.notice}

    def _make_room(self, kept: list[int], description: Message) -> Model:
        self._networks = {handle: n for handle, n in self._networks.items() if handle in kept}
        return TypeAdapter[Model](Model).validate_python(description)

    @contextmanager
    def _network(self, handle: int) -> Iterator[Network]:
        network, model = self._networks[handle]
        with all_explained(model.user_code.values()):
            yield network

    def weights(self, handle: int) -> Message:
        return dict(self._networks[handle].network.state().weights)

    def scores(self, handle: int, images: Array) -> Array:
        with self._network(handle) as network:
            return class_scores(network, images)

    def network(self, handle: int, method: str, arguments: Message) -> Any:
        structures = {"batch": Batch, "state": State}
        values = [
            structures[name](**value) if name in structures else value
            for name, value in arguments.items()
        ]
        with self._network(handle) as network:
            result = getattr(network, method)(*values)
        return vars(result) if isinstance(result, State) else result
