"""Feeds jobs to an executor's slots until they are done or the run is told to stop."""

import contextlib
import signal
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence

from audit.runner.scheduling.executors import Executor, Slot
from audit.runner.scheduling.job_runner import JobRunner, Result
from audit.runner.scheduling.jobs import Job
from audit.runner.workers.process import ending_signals
from audit.runner.workers.slot import BrokenWorkerError

_TICK_SECONDS = 0.05
_LOCK_RETRY_SECONDS = 0.5
# For a worker to hand back its checkpoint. One that takes longer is stuck.
_GRACE_SECONDS = 120

Replan = Callable[[], Sequence[Job]]
"""Asked whenever a job has ended: all that is now to be done, in order."""


class Dispatcher:
    """A thread for each slot waits on its worker; the calling thread watches signals and time."""

    def __init__(
        self,
        jobs: Sequence[Job],
        runner: JobRunner,
        executor: Executor,
        replan: Replan | None = None,
    ) -> None:
        self.results = Counter[Result]()
        self.signals = 0
        self._queue = deque(jobs)
        self._replan = replan
        self._running: set[str] = set()
        self._ended: set[str] = set()
        self._runner = runner
        self._executor = executor
        self._lock = threading.Condition()
        self._set_aside: dict[str, set[Slot]] = defaultdict(set)
        self._slots: list[tuple[threading.Thread, Slot]] = []
        self._error: BaseException | None = None
        self._give_up_at: float | None = None
        self._waited_for: Counter[str] = Counter()

    def run(self, deadline: float | None) -> None:
        """`deadline` is on the monotonic clock. A fatal error is raised once all work is saved."""
        with _handling_interrupts(self._on_signal):
            try:
                self._open_slots()
                while any(thread.is_alive() for thread, _ in self._slots):
                    time.sleep(_TICK_SECONDS)
                    self._supervise(deadline)
            finally:
                self._runner.stop.set()
                for thread, slot in self._slots:
                    slot.kill()
                    thread.join()
        if self._error:
            raise self._error

    def _on_signal(self, number: int) -> None:
        # Only Ctrl-C can insist: a closing terminal, or `make`, sends the others twice.
        if number == signal.SIGINT or not self.signals:
            self.signals += 1

    def _supervise(self, deadline: float | None) -> None:
        stop, say = self._runner.stop, self._runner.progress.say
        if not stop.is_set():
            if self.signals:
                say("saving checkpoints; interrupt again to stop without them")
            elif deadline is not None and time.monotonic() >= deadline:
                say("the time limit is reached; saving checkpoints")
            else:
                self._open_slots()
                return
            stop.set()
        self._give_up_at = self._give_up_at or time.monotonic() + _GRACE_SECONDS
        # Asked at every tick, because a slot may have been between two tasks.
        for _, slot in self._slots:
            if self.signals > 1 or time.monotonic() >= self._give_up_at:
                slot.kill()
            else:
                slot.ask_to_stop()

    def _open_slots(self) -> None:
        wanted = self._executor.capacity() - len(self._slots)
        for _ in range(min(wanted, len(self._queue))):
            slot = self._executor.open_slot(len(self._slots))
            thread = threading.Thread(target=self._work, args=(slot,), daemon=True)
            self._slots.append((thread, slot))
            thread.start()

    def _work(self, slot: Slot) -> None:
        try:
            while job := self._next_job(slot):
                try:
                    result = self._runner.attempt(job, slot)
                except BrokenWorkerError as error:
                    self._take_back(job, slot, error)
                    continue
                self._settle(job, result)
                if result != "locked":
                    continue
                self._waited_for[job.id] += 1
                if self._waited_for[job.id] == 2:
                    self._runner.progress.say(f"{job.label}: waiting for the run that has it")
                if self._waited_for[job.id] >= 2:
                    self._runner.stop.wait(_LOCK_RETRY_SECONDS)
        except BaseException as error:
            self._error = self._error or error
            self._runner.stop.set()
        finally:
            slot.close()

    def _take_back(self, job: Job, slot: Slot, error: BrokenWorkerError) -> None:
        """The last slot for a backend is never set aside: there, trials fail with their logs."""
        slot.close()
        with self._lock:
            self._lock.notify_all()
            self._running.remove(job.id)
            self._queue.appendleft(job)
            set_aside = self._set_aside[job.trial.backend]
            if len(set_aside) + 1 < self._executor.capacity():
                set_aside.add(slot)
                self._runner.progress.say(str(error))

    def _settle(self, job: Job, result: Result) -> None:
        with self._lock:
            self._lock.notify_all()
            self._running.remove(job.id)
            if result == "locked":
                # Come back to it: the run that has it may stop before it is done.
                self._queue.append(job)
                return
            self.results[result] += 1
            self._ended.add(job.id)
            if self._replan and not self._runner.stop.is_set():
                taken = self._running | self._ended
                self._queue = deque(new for new in self._replan() if new.id not in taken)

    def _next_job(self, slot: Slot) -> Job | None:
        idle = False
        while not self._runner.stop.is_set():
            with self._lock:
                for place, job in enumerate(self._queue):
                    if slot not in self._set_aside[job.trial.backend]:
                        del self._queue[place]
                        self._running.add(job.id)
                        return job
                # A job that is still running may come back, or lead to more.
                if not (self._queue or self._running):
                    break
                if idle:
                    self._lock.wait(_LOCK_RETRY_SECONDS)
            slot.close()
            idle = True
        return None


@contextlib.contextmanager
def _handling_interrupts(handler: Callable[[int], None]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, *ending_signals()) if in_main_thread else ()
    previous = {number: signal.signal(number, lambda n, _: handler(n)) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
