"""Shows how far a run has come: bars on a terminal, one output in a notebook, else plain lines."""

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Self

from rich import get_console
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from audit.durations import format_duration
from audit.runner.scheduling.jobs import Job
from audit.store.checkpoint import Position

_QUIET_SECONDS = 60
_REDRAW_SECONDS = 0.5
_RESULTS_IN_A_CELL = 10


class _SteadyConsole(Console):
    def on_broken_pipe(self) -> None:
        # Rich would exit. Ctrl-C also ends a `tee`, just when checkpoints are to be saved.
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class _CellOutput:
    """Text that is redrawn in place. Rich's live display would need ipywidgets."""

    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        self._handle = DisplayHandle()  # type: ignore[no-untyped-call]
        self.drawn: float | None = None

    def draw(self, lines: Sequence[str]) -> None:
        show = self._handle.display if self.drawn is None else self._handle.update
        show({"text/plain": "\n".join(lines)}, raw=True)  # type: ignore[no-untyped-call]
        self.drawn = time.monotonic()


class RunProgress:
    """Safe to call from any thread."""

    def __init__(
        self, jobs: Sequence[Job], positions: Mapping[str, Position], *, quiet: bool = False
    ) -> None:
        notebook = get_console().is_jupyter
        self._console = _SteadyConsole(
            stderr=True,
            quiet=quiet,
            markup=False,
            emoji=False,
            highlight=False,
            force_jupyter=False,
            force_terminal=False if notebook else None,
        )
        self._cell = _CellOutput() if notebook and jobs and not quiet else None
        self._results = deque[str](maxlen=_RESULTS_IN_A_CELL)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._lock = threading.RLock()
        self._work_left: dict[str, int] = {}
        self._total_work = self._total_left = self._ended = 0
        self._work_done = 0
        self._first_report: float | None = None
        self._last_line = time.monotonic()
        self._overall = self._bars.add_task("all trials", total=0, detail="")
        self._running: dict[str, TaskID] = {}
        self._said: set[str] = set()
        self.expect(jobs, positions)

    def __enter__(self) -> Self:
        if not self._bars.disable:
            self._bars.start()
        # From this thread, whose output is sure to go to the cell that is running.
        self._redraw()
        return self

    def __exit__(self, *_: object) -> None:
        self._redraw(last=True)
        if not self._bars.disable:
            # The terminal is gone after a hang-up.
            with contextlib.suppress(OSError):
                self._bars.stop()

    def expect(self, jobs: Sequence[Job], positions: Mapping[str, Position]) -> None:
        """Count in those of these jobs that are new."""
        with self._lock:
            for job in jobs:
                if job.id not in self._work_left:
                    left = job.workload.work - job.workload.work_at(positions[job.id])
                    self._work_left[job.id] = left
                    self._total_left += left
                    self._total_work += left
            self._bars.update(self._overall, total=self._total_work)

    def say(self, text: str) -> None:
        # A full disk under the log is no reason to lose a trial.
        with self._lock, contextlib.suppress(OSError):
            self._last_line = time.monotonic()
            self._console.print(text, soft_wrap=True)

    def say_once(self, text: str) -> None:
        with self._lock:
            if text not in self._said:
                self._said.add(text)
                self.say(text)

    def moved(self, job: Job, position: Position) -> None:
        with self._lock:
            done = job.workload.work_at(position)
            gained = self._set_work_left(job, max(0, job.workload.work - done))
            # The clock starts with the first report, so that start-up does not count as slowness.
            if self._first_report is None:
                self._first_report = time.monotonic()
            else:
                self._work_done += gained
            if job.id not in self._running:
                bar = self._bars.add_task(job.label, total=job.workload.work, detail="")
                self._running[job.id] = bar
            step = f"step {position.steps:,} of {job.trial.steps:,}"
            self._bars.update(self._running[job.id], completed=done, detail=step)
            if self._cell:
                if time.monotonic() - (self._cell.drawn or 0) >= _REDRAW_SECONDS:
                    self._redraw()
            elif self._bars.disable and time.monotonic() - self._last_line >= _QUIET_SECONDS:
                self.say(f"{self._tally()} {job.label}: {step}{self._time_left()}")

    def ended(self, job: Job, result: str, *, failed: bool = False) -> None:
        with self._lock:
            self._ended += 1
            self._set_work_left(job, 0)
            if (bar := self._running.pop(job.id, None)) is not None:
                self._bars.remove_task(bar)
            if self._cell and not failed:
                self._results.append(f"{job.label}: {result}")
            else:
                headline, newline, rest = result.partition("\n")
                line = f"{self._tally()} {job.label}: {headline}{self._time_left()}"
                self.say(f"{line}{newline}{rest}")
            self._redraw()

    def _redraw(self, *, last: bool = False) -> None:
        if self._cell is None:
            return
        with self._lock:
            share = 1 - self._total_left / max(1, self._total_work)
            overall = f"{self._tally()} {share:.0%} done{'' if last else self._time_left()}"
            bars = (bar for bar in self._bars.tasks if bar.id != self._overall)
            running = (f"{bar.description}: {bar.fields['detail']}" for bar in bars)
            self._cell.draw([overall, *self._results, *running])

    def _set_work_left(self, job: Job, work: int) -> int:
        gained = self._work_left[job.id] - work
        self._work_left[job.id] = work
        self._total_left -= gained
        self._bars.update(self._overall, advance=gained, detail=self._tally() + self._time_left())
        return gained

    def _tally(self) -> str:
        return f"[{self._ended}/{len(self._work_left)}]"

    def _time_left(self) -> str:
        if self._first_report is None or self._work_done <= 0 or self._total_left <= 0:
            return ""
        pace = (time.monotonic() - self._first_report) / self._work_done
        return f" ({format_duration(pace * self._total_left)} left)"
