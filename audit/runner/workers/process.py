"""The driver's handle on one worker process."""

import contextlib
import os
import site
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Self, cast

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


def child_environment() -> dict[str, str]:
    """Ours, and the way to this very copy of the package, which may be an uninstalled clone."""
    root = Path(__file__).resolve().parents[3]
    # On PYTHONPATH, a folder of installed packages would come before the standard library.
    installed = (*site.getsitepackages(), site.getusersitepackages())
    if root in {Path(folder).resolve() for folder in installed}:
        return dict(os.environ)
    paths = filter(None, [str(root), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


class WorkerProcess:
    """Serves one request at a time. It ends when its standard input closes, so none is orphaned."""

    def __init__(
        self,
        backend: str,
        device: Device = "cpu",
        gpu: str | None = None,
        threads: int = 1,
        on_fallback: Callable[[str], None] = lambda reason: None,
    ) -> None:
        """With "auto", a process that cannot use the GPU that it finds gives way to a CPU's."""
        _refuse_windows()
        self.backend = backend
        self.threads = threads
        self._on_fallback = on_fallback
        self._ending = False
        self._start(device, gpu)

    def _start(self, device: Device, gpu: str | None = None) -> None:
        backend, threads, self._device = self.backend, self.threads, device
        environment = child_environment() | _ALLOCATOR
        tunables = filter(None, [_TUNABLES, os.environ.get("GLIBC_TUNABLES")])
        environment["GLIBC_TUNABLES"] = ":".join(tunables)
        # The number of threads changes results, so the caller's environment does not set it.
        environment["OPENBLAS_NUM_THREADS"] = "1"
        environment |= dict.fromkeys(_FRAMEWORK_THREADS, str(threads))
        if device == "cpu" or gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = gpu or ""
        self._process = subprocess.Popen(
            # -P: a user's own `audit` or `protocols` folder must not shadow the package.
            [
                sys.executable,
                "-P",
                "-m",
                "audit.runner.workers.server",
                backend,
                device,
                str(threads),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            # Ctrl-C goes to the driver alone, which then asks for a checkpoint.
            process_group=0,
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        self._log: deque[bytes] = deque(maxlen=_LOG_LINES)
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()

    def call(
        self, operation: str, arguments: Message, on_progress: Callable[[Any], None] | None = None
    ) -> Any:
        try:
            send(self._requests, {"operation": operation, "arguments": arguments})
            while "progress" in (reply := receive(self._replies)):
                if on_progress:
                    on_progress(reply["progress"])
        except (EOFError, OSError, ValueError):
            self.close()
            code = self._process.returncode
            cause = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            log = b"".join(self._log).decode(errors="replace")
            raise WorkerLostError(f"the {self.backend} worker {cause}", log) from None
        if reason := reply.get("unusable_gpu"):
            if self._device != "auto":
                raise GpuRefusedError(reason)
            self._fall_back(reason)
            return self.call(operation, arguments, on_progress)
        if "bad_input" in reply:
            raise InputError(reply["bad_input"])
        if "unsupported" in reply:
            raise NotImplementedError(reply["unsupported"])
        if "error" in reply:
            lines = b"".join(self._log).decode(errors="replace") + reply["traceback"]
            raise WorkerError(reply["error"], "\n".join(lines.splitlines()[-_LOG_LINES:]))
        return reply["result"]

    def _fall_back(self, reason: str) -> None:
        self._release()
        self._start("cpu")
        # Another thread may have tried to end it between the two processes.
        if self._ending:
            self._process.kill()
        self._on_fallback(reason)

    def ask_to_stop(self) -> None:
        """From any thread: have it hand back a checkpoint of any running trial, and end."""
        self._ending = True
        self._process.terminate()

    def kill(self) -> None:
        """From any thread."""
        self._ending = True
        self._process.kill()

    def close(self) -> None:
        self._ending = True
        self._release()

    def _release(self) -> None:
        with contextlib.suppress(OSError):
            self._requests.close()
        try:
            self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log_reader.join(timeout=1)
        self._replies.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read_log(self) -> None:
        with cast(IO[bytes], self._process.stderr) as log:
            for line in log:
                self._log.append(line)
