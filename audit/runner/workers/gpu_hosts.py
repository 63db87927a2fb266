"""The driver's hosts: one for each backend and GPU. `gpu_host` is the other end."""

import contextlib
import threading
from socket import send_fds, socket, socketpair

from audit.errors import InputError
from audit.runner.workers.process import WorkerError, WorkerProcess


class GpuHosts:
    """Each is started when first needed, and again if it has failed."""

    def __init__(self) -> None:
        self._hosts: dict[tuple[str, str], _Host] = {}
        self._locks: dict[tuple[str, str], threading.Lock] = {}

    def link(self, backend: str, gpu: str) -> socket:
        """For a new worker to inherit."""
        with self._locks.setdefault((backend, gpu), threading.Lock()):
            if host := self._hosts.get((backend, gpu)):
                with contextlib.suppress(InputError, WorkerError, OSError):
                    return host.link()
                host.close()
            host = self._hosts[backend, gpu] = _Host(backend, gpu)
            return host.link()

    def kill(self) -> None:
        """From any thread."""
        for host in list(self._hosts.values()):
            host.process.kill()

    def close(self) -> None:
        while self._hosts:
            self._hosts.popitem()[1].close()


class _Host:
    def __init__(self, backend: str, gpu: str) -> None:
        self._link, its_end = socketpair()
        with its_end:
            self.process = WorkerProcess(backend, "cuda", gpu, module="gpu_host", link=its_end)

    def link(self) -> socket:
        self.process.call("check", {})
        workers_end, its_end = socketpair()
        with its_end:
            send_fds(self._link, [b"."], [its_end.fileno()])
        self.process.call("admit", {})
        return workers_end

    def close(self) -> None:
        self._link.close()
        self.process.close()
