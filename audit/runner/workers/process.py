"""The driver's handle on a child process, such as a worker. `child` is the other end."""

import contextlib
import os
import signal
import site
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from socket import socket
from typing import IO, Any, cast

from audit.errors import AuditError, InputError, unknown_name
from audit.runner.workers.wire import Message, receive, send
from implementations.interface import Device
from implementations.registry import BUILT_IN, backend_names, is_installed

_LOG_LINES = 30

_FRAMEWORK_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")

# Without these, glibc hands each step's tensors back to the kernel and faults them in again.
# They replace inherited values, since Dask's nanny sets one that does just that.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
# Huge pages save a further twentieth of a step.
_TUNABLES = "glibc.malloc.hugetlb=1"

_OnProgress = Callable[[Any], None] | None


class WorkerError(AuditError):
    """A request raised an error in the worker."""

    def __init__(self, message: str, log_tail: str = "") -> None:
        super().__init__(message, log_tail)
        self.message = message
        self.log_tail = log_tail

    def __str__(self) -> str:
        return f"{self.message}\n{self.log_tail}".rstrip()


class WorkerLostError(WorkerError):
    """The process died. Its work is worth trying again."""


class GpuRefusedError(InputError):
    """The framework finds a GPU, and cannot use it."""


def headline(error: object) -> str:
    return str(error).partition("\n")[0]


def error_of(reply: Message, log: str = "") -> Exception:
    """The inverse of `child.error_message`. `log` is what the child has printed."""
    if "unusable_gpu" in reply:
        return GpuRefusedError(reply["unusable_gpu"])
    if "bad_input" in reply:
        return InputError(reply["bad_input"])
    if "unsupported" in reply:
        return NotImplementedError(reply["unsupported"])
    lines = (log + reply["log_tail"]).splitlines()
    return WorkerError(reply["error"], "\n".join(lines[-_LOG_LINES:]))


def ending_signals() -> list[signal.Signals]:
    """Drivers and workers save their work on these, and end. `nohup` takes the hang-up out."""
    hang_up = getattr(signal, "SIGHUP", None)
    heeded = [hang_up] if hang_up and signal.getsignal(hang_up) != signal.SIG_IGN else []
    return [signal.SIGTERM, *heeded]


def checked_backend(name: str | None, *, local: bool = True) -> str:
    """The backend to use. By default the first that is installed; a cluster's may differ."""
    if local:
        _refuse_windows()
    if name is None:
        name = next((known for known in BUILT_IN if not local or is_installed(known)), "torch")
    names = {known.lower(): known for known in backend_names()}
    if name.lower() not in names:
        raise InputError(f"--backend: {unknown_name('backend', name, names)}")
    name = names[name.lower()]
    if local and not is_installed(name):
        raise InputError(f"{name} is not installed; install this project with its [{name}] extra")
    return name


def _refuse_windows() -> None:
    if sys.platform == "win32":
        raise InputError(
            "workers need POSIX signals and process groups, which Windows lacks; "
            "run this under WSL (`wsl --install`)"
        )


class ChildProcess:
    """`python -m COMMAND`, which answers one request at a time. `name` is for messages."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        environment: Mapping[str, str],
        links: Sequence[int] = (),
    ) -> None:
        self._name = name
        self.process = subprocess.Popen(
            # -P: a user's own `audit` or `protocols` folder must not shadow the package.
            [sys.executable, "-P", "-m", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**environment, **_search_path()},
            pass_fds=links,
            # Ctrl-C goes to the driver alone, which then asks for a checkpoint.
            process_group=0,
        )
        self._requests = cast(IO[bytes], self.process.stdin)
        self._replies = cast(IO[bytes], self.process.stdout)
        self._log: deque[bytes] = deque(maxlen=_LOG_LINES)
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()

    def call(self, operation: str, arguments: Message, on_progress: _OnProgress = None) -> Any:
        try:
            send(self._requests, {"operation": operation, "arguments": arguments})
            while "progress" in (reply := receive(self._replies)):
                if on_progress:
                    on_progress(reply["progress"])
        except (EOFError, OSError, ValueError):
            self.close()
            code = self.process.returncode
            cause = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            raise WorkerLostError(f"{self._name} {cause}", self._printed()) from None
        if "result" not in reply:
            raise error_of(reply, self._printed())
        return reply["result"]

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._requests.close()
        try:
            self.process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._log_reader.join(timeout=1)
        self._replies.close()

    def _printed(self) -> str:
        return b"".join(self._log).decode(errors="replace")

    def _read_log(self) -> None:
        with cast(IO[bytes], self.process.stderr) as log:
            for line in log:
                self._log.append(line)


def _search_path() -> dict[str, str]:
    """The way to this very copy of the package, which may be an uninstalled clone."""
    root = Path(__file__).resolve().parents[3]
    # On PYTHONPATH, a folder of installed packages would come before the standard library.
    installed = (*site.getsitepackages(), site.getusersitepackages())
    if root in {Path(folder).resolve() for folder in installed}:
        return {}
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(root), os.getenv("PYTHONPATH")]))}


def call_in_child(
    name: str, function: str, arguments: Message, environment: Mapping[str, str]
) -> Any:
    """Call `MODULE:FUNCTION` in a process of its own, where it may load a framework or crash."""
    command = ["audit.runner.workers.child"]
    with contextlib.closing(ChildProcess(name, command, environment)) as child:
        try:
            return child.call(function, arguments)
        except NotImplementedError as error:
            raise WorkerError(f"{name} failed: {error}") from None
        except KeyboardInterrupt:
            child.process.kill()
            raise


class WorkerProcess:
    """A child that holds a backend. It ends when its standard input closes, so none is orphaned."""

    def __init__(
        self,
        backend: str,
        device: Device = "cpu",
        gpu: str | None = None,
        threads: int = 1,
        on_fallback: Callable[[str], None] = lambda reason: None,
        *,
        module: str = "server",
        link: socket | None = None,
    ) -> None:
        """With "auto", a process that cannot use the GPU that it finds gives way to a CPU's.

        `link` is a socket that the process inherits, and is told the number of.
        """
        _refuse_windows()
        self.backend = backend
        self.threads = threads
        self.is_hosted = link is not None
        self._on_fallback = on_fallback
        self._ending = False
        self._module, self._links = module, [link.fileno()] if link else []
        self._start(device, gpu)

    def _start(self, device: Device, gpu: str | None = None) -> None:
        self._device = device
        environment = os.environ | _ALLOCATOR
        tunables = filter(None, [_TUNABLES, os.environ.get("GLIBC_TUNABLES")])
        environment["GLIBC_TUNABLES"] = ":".join(tunables)
        # The number of threads changes results, so the caller's environment does not set it.
        environment["OPENBLAS_NUM_THREADS"] = "1"
        environment |= dict.fromkeys(_FRAMEWORK_THREADS, str(self.threads))
        if device == "cpu" or gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = gpu or ""
        command = [f"audit.runner.workers.{self._module}", self.backend, device]
        command += map(str, [self.threads, *self._links])
        self._child = ChildProcess(f"the {self.backend} worker", command, environment, self._links)

    def call(self, operation: str, arguments: Message, on_progress: _OnProgress = None) -> Any:
        try:
            return self._child.call(operation, arguments, on_progress)
        except GpuRefusedError as error:
            if self._device != "auto":
                raise
            self._child.close()
            self._start("cpu")
            # Another thread may have tried to end it between the two processes.
            if self._ending:
                self.kill()
            self._on_fallback(str(error))
        return self.call(operation, arguments, on_progress)

    def ask_to_stop(self) -> None:
        """From any thread: have it hand back a checkpoint of any running trial, and end."""
        self._ending = True
        self._child.process.terminate()

    def kill(self) -> None:
        """From any thread."""
        self._ending = True
        self._child.process.kill()

    def close(self) -> None:
        self._ending = True
        self._child.close()
