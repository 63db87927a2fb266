"""Finds backends by name: the two built in, and any installed under the entry point group."""

import hashlib
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path

from implementations.interface import Backend, Device, OpenBackend
from implementations.user_code.source import local_imports, module_files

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


def plug_in_sha256(name: str) -> str | None:
    """Of its entry point, version and code, which is not run. None for any other backend."""
    points = entry_points(group=ENTRY_POINT_GROUP, name=name) if name not in BUILT_IN else ()
    for point in points:
        digest = hashlib.sha256(f"{point.value} {point.dist and point.dist.version}".encode())
        for file in _plug_in_files(tuple(point.module.split("."))):
            digest.update(hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).digest())
        return digest.hexdigest()
    return None


def _plug_in_files(module: tuple[str, ...]) -> list[Path]:
    """Its whole package and, unless it lies among installed libraries, what it imports there."""
    if (top := find_spec(module[0])) is None:
        return []
    files: set[Path] = set()
    for place in map(Path, top.submodule_search_locations or [str(top.origin)]):
        folder = place.parent
        own = {place, *(folder / path for path in module_files(module))}
        if (place / "__init__.py").is_file():
            own |= {path for path in place.rglob("*") if path.suffix in (".py", ".so", ".pyd")}
        elif folder.name.endswith("-packages"):
            own |= set((folder / Path(*module[:2])).rglob("*.py"))
        files |= (own := set(filter(Path.is_file, own)))
        if not folder.name.endswith("-packages"):
            files |= {folder / path for path in local_imports(own, folder)}
    return sorted(files)


def open_backend(name: str, device: Device = "cpu", threads: int = 1) -> Backend:
    """Import and set up a backend. Open only one in a process: frameworks can crash together."""
    opener: OpenBackend = EntryPoint(name, _targets()[name], ENTRY_POINT_GROUP).load()
    return opener(device, threads)
