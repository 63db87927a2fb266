"""Builds and uses networks on another process's behalf. `RemoteNetwork` is the other end."""

from typing import Any

from pydantic import TypeAdapter

from audit.runner.trial.kernels import build_network
from audit.runner.workers.wire import Message
from audit.study.settings import Model
from implementations.interface import Backend, Batch, Network, Precision, State

_STRUCTURES = {"batch": Batch, "batches": Batch, "state": State}


class NetworkOperations:
    """Building a network lets go of all but those whose handles are in `kept`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._networks: dict[int, Network] = {}

    def build(
        self,
        handle: int,
        kept: list[int],
        description: Message,
        weights: Message,
        precision: Precision,
    ) -> None:
        model = self._make_room(kept, description)
        self._networks[handle] = self._backend.build(model, weights, precision)

    def build_fastest(
        self, handle: int, kept: list[int], description: Message, weights: Message
    ) -> Message:
        model = self._make_room(kept, description)
        built = build_network(self._backend, model, weights, "auto")
        self._networks[handle] = built.network
        return {"kernels": built.kernels, "notice": built.notice}

    def _make_room(self, kept: list[int], description: Message) -> Model:
        self._networks = {handle: n for handle, n in self._networks.items() if handle in kept}
        return TypeAdapter[Model](Model).validate_python(description)

    def weights(self, handle: int) -> Message:
        return dict(self._networks[handle].state().weights)

    def network(self, handle: int, method: str, arguments: Message) -> Any:
        values = [
            _STRUCTURES[name](**value) if name in _STRUCTURES else value
            for name, value in arguments.items()
        ]
        result = getattr(self._networks[handle], method)(*values)
        return vars(result) if isinstance(result, State) else result
