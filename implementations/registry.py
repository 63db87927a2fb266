"""Finds backends by name: the two built in, and any installed under the entry point group."""

from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec

from implementations.interface import Backend, Device, OpenBackend

ENTRY_POINT_GROUP = "capsnet_audit.backends"

# Each is named after the framework that it needs, and after the extra that installs it.
BUILT_IN = {
    "torch": "implementations.pytorch:open_backend",
    "tensorflow": "implementations.tensorflow:open_backend",
}


def _targets() -> dict[str, str]:
    plugins = {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}
    return BUILT_IN | {name: plugins[name] for name in sorted(plugins) if name not in BUILT_IN}


def backend_names() -> list[str]:
    return list(_targets())


def is_installed(name: str) -> bool:
    """Whether the backend can be opened here. Imports no framework."""
    return find_spec(name) is not None if name in BUILT_IN else name in _targets()


def open_backend(name: str, device: Device = "cpu", threads: int = 1) -> Backend:
    """Import and set up a backend. Open only one in a process: frameworks can crash together."""
    opener: OpenBackend = EntryPoint(name, _targets()[name], ENTRY_POINT_GROUP).load()
    return opener(device, threads)
