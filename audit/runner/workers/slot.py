"""A place for one worker process, which tells a trial's failure from its own."""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from socket import socket
from typing import Any

from audit.errors import AuditError, InputError
from audit.runner.trial.task import Advance, Reading, Task
from audit.runner.workers.devices import Placement, without_gpu
from audit.runner.workers.gpu_hosts import GpuHosts
from audit.runner.workers.process import WorkerError, WorkerLostError, WorkerProcess, headline

OnProgress = Callable[[Reading], None]

# A worker may die this often without getting a trial any further before the trial counts as failed.
ATTEMPTS = 3


class BrokenWorkerError(AuditError):
    """Even a new process here cannot train the MNIST network, so the trial is not to blame."""

    def __init__(self, worker: str, cause: Exception) -> None:
        super().__init__(worker, cause)
        self.worker = worker
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.worker} is set aside, and its trials go to others: {headline(self.cause)}"


class LocalSlot:
    """Its process is replaced when it dies or a task needs another backend, threads or code."""

    def __init__(
        self,
        placement_of: Callable[[str], Placement],
        index: int = 0,
        say: Callable[[str], None] = lambda _: None,
        hosts: GpuHosts | None = None,
    ) -> None:
        self.device_line: str | None = None
        self._placement_of = placement_of
        self._index = index
        self._say = say
        self._hosts = hosts
        self._awaited: GpuHosts | None = None
        self._failed_in_host = Counter[str]()
        self._worker: WorkerProcess | None = None
        self._users_files: set[str] = set()
        self._stopping = False
        self._broken: set[str] = set()

    def advance(self, task: Task, checkpoint: bytes | None, on_progress: OnProgress) -> Advance:
        """Raises `BrokenWorkerError` once for a backend; after that, errors are the trials'."""
        try:
            reply = self._call(
                "advance", task, lambda at: on_progress(Reading(*at)), checkpoint=checkpoint
            )
        except (InputError, WorkerError) as error:
            if self._hosts_for(task):
                self._suspect_the_host(task, error)
            elif task.trial.backend not in self._broken:
                self._find_fault(task, error)
            raise
        del self._failed_in_host[task.trial.id]
        return Advance.from_message(reply)

    def _suspect_the_host(self, task: Task, error: InputError | WorkerError) -> None:
        """Returns if it is sound. If no worker can train here, the last attempt finds that out."""
        if self._worker and not self._self_test(task) and not self._stopping:
            return
        self.close()
        self._failed_in_host[task.trial.id] += 1
        raise _replaced(task, error)

    def _find_fault(self, task: Task, error: InputError | WorkerError) -> None:
        """Returns if `error` can stand as it is."""
        lived = self._worker is not None
        if lived and not self._self_test(task):
            return
        # A CUDA error outlasts the trial that caused it, so only a new process shows the cause.
        self.close()
        if problem := self._self_test(task):
            backend = task.trial.backend
            self._broken.add(backend)
            gpu = self._placement_of(backend).gpu(self._index)
            name = f"{backend} worker {self._index + 1}{f' on GPU {gpu}' if gpu else ''}"
            raise BrokenWorkerError(name, problem)
        if lived:
            raise _replaced(task, error)

    def _self_test(self, task: Task) -> InputError | WorkerError | None:
        try:
            if not self._stopping:
                self._call("self_test", task)
        except (InputError, WorkerError) as error:
            return None if self._stopping else error
        return None

    def _call(
        self,
        operation: str,
        task: Task,
        on_progress: Callable[[Any], None] | None = None,
        **arguments: object,
    ) -> Any:
        try:
            self._keep_code_apart(task)
            worker = self._worker_for(task)
            request = {"task": task.model_dump(mode="json"), **arguments}
            return worker.call(operation, request, on_progress)
        except WorkerLostError:
            self._worker = None
            raise

    def _keep_code_apart(self, task: Task) -> None:
        """A user's file can change the framework's settings, and so the next trial's result."""
        files = {code.sha256 for code in task.trial.user_code.values()}
        if self._users_files and self._users_files != files:
            self.close()
        self._users_files = files

    def _hosts_for(self, task: Task) -> GpuHosts | None:
        trial = task.trial
        if not self._placement_of(trial.backend).hosts(trial, task.computation):
            return None
        # One trial can break a host for all. So its last attempt is in a process of its own.
        return self._hosts if self._failed_in_host[trial.id] < ATTEMPTS - 1 else None

    def _worker_for(self, task: Task) -> WorkerProcess:
        backend, threads = task.trial.backend, task.computation.threads
        placement = self._placement_of(backend)
        hosts, old = self._hosts_for(task), self._worker
        if not old or (old.backend, old.threads, old.is_hosted) != (backend, threads, bool(hosts)):
            self.close()
            gpu = placement.gpu(self._index)
            reasons: list[str] = []
            with self._link(hosts, backend, gpu) if hosts and gpu else nullcontext() as link:
                self._worker = WorkerProcess(
                    backend, placement.device, gpu, threads, reasons.append, link=link
                )
            environment = self._worker.call("environment", {})
            placement = without_gpu(reasons[0]) if reasons else placement
            self.device_line = placement.line(backend, environment)
            self._say(self.device_line)
            return self._worker
        return old

    def _link(self, hosts: GpuHosts, backend: str, gpu: str) -> socket:
        """`kill` can end the wait, which a hung GPU would make endless."""
        self._awaited = hosts
        try:
            return hosts.link(backend, gpu)
        finally:
            self._awaited = None

    def ask_to_stop(self) -> None:
        self._stopping = True
        if worker := self._worker:
            worker.ask_to_stop()

    def kill(self) -> None:
        self._stopping = True
        if worker := self._worker:
            worker.kill()
        elif hosts := self._awaited:
            hosts.kill()

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()


def _replaced(task: Task, error: Exception) -> WorkerLostError:
    message = f"the {task.trial.backend} worker broke and was replaced ({headline(error)})"
    return WorkerLostError(message, getattr(error, "log_tail", ""))
