"""Asks a backend for its compiled kernels, and takes its stock operations if there are none."""

from collections.abc import Mapping
from typing import NamedTuple

from audit.data.cache import cache_directory
from audit.store.record import STOCK_KERNELS
from implementations.interface import (
    Array,
    Backend,
    CompilationError,
    CompilingBackend,
    Kernels,
    Network,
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
    notice = None
    if kernels == "auto" and isinstance(backend, CompilingBackend):
        try:
            if compiled := backend.build_compiled(model, weights, cache_directory() / "kernels"):
                # A plug-in's network need not have a notice.
                return Built(compiled, compiled.kernels, getattr(compiled, "notice", None))
        except CompilationError as error:
            notice = f"using the stock kernels, which are slower: {error}"
    return Built(backend.build(model, weights), notice=notice)
