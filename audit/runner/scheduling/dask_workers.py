"""A Dask cluster's workers as they come and go, and which of them are set aside."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping

from audit.durations import format_duration

_POLL_SECONDS = 1.0
_REMIND_SECONDS = 600
# The first worker to join may be the broken one, so others get this long to follow it.
_GRACE_SECONDS = 15


class DaskWorkers:
    """A worker may be broken for one backend and serve another. Safe to call from any thread."""

    def __init__(self, ask: Callable[[], Mapping[str, int]], say: Callable[[str], None]) -> None:
        """`ask` gives each worker's threads, by its address."""
        self._ask = ask
        self._say = say
        self._lock = threading.RLock()
        self._threads: dict[str, int] = {}
        self._asked = -_POLL_SECONDS
        self._empty_since: float | None = None
        self._reminders = 0
        self._set_aside: dict[str, dict[str, float]] = defaultdict(dict)
        self._served: set[str] = set()

    def threads(self) -> int:
        self.refresh()
        return sum(self._threads.values())

    def refresh(self) -> None:
        """Also tells the user while there is no worker."""
        with self._lock:
            if (now := time.monotonic()) - self._asked < _POLL_SECONDS:
                return
            self._asked = now
        # If the scheduler is gone, the tasks will say so.
        with contextlib.suppress(OSError, RuntimeError, AttributeError):
            threads = dict(self._ask())
            with self._lock:
                self._threads = threads
                self._remind(now)

    def _remind(self, now: float) -> None:
        if self._threads:
            self._empty_since, self._reminders = None, 0
            return
        self._empty_since = self._empty_since or now
        if (waited := now - self._empty_since) >= self._reminders * _REMIND_SECONDS:
            so_far = f" ({format_duration(waited)} so far)" if self._reminders else ""
            self._reminders += 1
            self._say(f"the scheduler has no workers; waiting for a Dask worker to join{so_far}")

    def served(self, backend: str) -> None:
        self._served.add(backend)

    def set_aside(self, backend: str, worker: str) -> bool:
        """Whether that is news."""
        with self._lock:
            self._threads = {worker: 1} | self._threads
            new = worker not in self._set_aside[backend]
            self._set_aside[backend].setdefault(worker, time.monotonic())
            return new

    def allowed(self, backend: str) -> set[str] | None:
        """The workers that may take its tasks. None if all may, those yet to join included."""
        with self._lock:
            present, broken = set(self._threads), self._set_aside[backend].keys()
            return present - broken if present & broken else None

    def is_hopeless(self, backend: str) -> bool:
        """No worker has ever served it, and all that are here are broken."""
        with self._lock:
            return (
                backend not in self._served
                and self.allowed(backend) == set()
                and time.monotonic() - max(self._set_aside[backend].values()) >= _GRACE_SECONDS
            )
