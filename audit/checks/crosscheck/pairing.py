"""Decides which backends are compared with which."""

from collections.abc import Sequence
from dataclasses import dataclass

from audit.errors import InputError
from audit.runner.workers.process import checked_backend
from audit.store.crosscheck import Skip
from implementations.registry import BUILT_IN, backend_names, is_installed


@dataclass(frozen=True)
class Pairing:
    backends: tuple[str, ...]
    """Each is held to the authors' numbers, and to the baseline unless it is the baseline."""
    baseline: str
    skipped: tuple[Skip, ...]

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys((self.baseline, *self.backends)))


def pair_backends(asked: Sequence[str] = ()) -> Pairing:
    """With none asked for, all that are installed. A plug-in is held to a built-in backend."""
    installed = [name for name in backend_names() if is_installed(name)]
    chosen = {checked_backend(name) for name in asked} or set(installed)
    if not (backends := tuple(name for name in installed if name in chosen)):
        raise InputError("no backend is installed; install this project with its [all] extra")
    built_in = [name for name in (*backends, *installed) if name in BUILT_IN]
    baseline = (built_in or backends)[0]
    skipped = (
        [] if asked else [Skip(what=n, why="not installed") for n in BUILT_IN if n not in chosen]
    )
    if backends == (baseline,):
        why = f"it needs a second backend; {baseline} is held to the authors' numbers alone"
        skipped.append(Skip(what="backend against backend", why=why))
    return Pairing(backends, baseline, tuple(skipped))
