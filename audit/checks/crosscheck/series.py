"""Runs a series of queries on a network, and compares what they read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from audit.checks.crosscheck.deviation import Criterion, Tally, Tensors
from audit.runner.workers.process import WorkerError
from audit.runner.workers.remote_backend import RemoteNetwork
from audit.store.crosscheck import Check
from implementations.interface import Array, Precision
from implementations.models import Description
from implementations.registry import BUILT_IN

Readings = dict[Criterion, Tensors]


class Builder(Protocol):
    """A backend with its name."""

    name: str

    def build(
        self, description: Description, weights: Mapping[str, Array], precision: Precision
    ) -> RemoteNetwork: ...


@dataclass(frozen=True)
class Query:
    name: str
    read: Callable[[RemoteNetwork], Readings]


@dataclass(frozen=True)
class Series:
    """Probes for one network, in an order that matters: some of them train it."""

    description: Description
    weights: Mapping[str, Array]
    precision: Precision
    queries: Sequence[Query]

    def run(self, backend: Builder) -> Iterator[Readings]:
        """Lazily, because each step's weights are too large to keep."""
        place = "build"
        try:
            network = backend.build(self.description, self.weights, self.precision)
            for query in self.queries:
                place = query.name
                yield query.read(network)
        # The last two come of a backend that returns something other than the interface says.
        except (NotImplementedError, WorkerError, TypeError, ValueError) as error:
            raise _StoppedError(backend.name, self.precision, place, error) from error


@dataclass(frozen=True)
class SeriesResult:
    checks: tuple[Check, ...]
    unsupported: str | None = None
    """Why the series was cut short without that being a failure."""
    log: str = ""
    """The worker's last lines, if it failed."""


def compare(
    backend: str, actual: Iterator[Readings], against: str, expected: Iterator[Readings]
) -> SeriesResult:
    tallies: dict[Criterion, Tally] = {}
    stopped = None
    try:
        for found, wanted in zip(actual, expected, strict=True):
            for criterion, tensors in wanted.items():
                if tensors:  # Not every network has moving statistics.
                    tally = tallies.setdefault(criterion, Tally(criterion, backend, against))
                    tally.add(tensors, found[criterion])
    except _StoppedError as error:
        stopped = error
    checks = tuple(tally.check() for tally in tallies.values())
    if stopped is None:
        return SeriesResult(checks)
    if stopped.excused:
        return SeriesResult(checks, stopped.problem)
    return SeriesResult((*checks, stopped.check()), log=stopped.log)


class _StoppedError(Exception):
    def __init__(self, backend: str, precision: Precision, place: str, error: Exception) -> None:
        self._precision, self._place = precision, place
        unsupported = isinstance(error, NotImplementedError)
        # The built-in backends must build everything that ships.
        self.excused = unsupported and backend not in BUILT_IN
        # A worker's log holds local paths, and the result may be published.
        reason = error.message if isinstance(error, WorkerError) else str(error)
        self.log = error.log_tail if isinstance(error, WorkerError) else ""
        verb = "does not implement" if unsupported else "failed in"
        self.problem = (
            f"{backend} {verb} {place} in {precision}: {reason[:300] or 'no reason given'}"
        )

    def check(self) -> Check:
        return failed_run(self._precision, self._place, self.problem)


def failed_run(kind: str, place: str, problem: str) -> Check:
    return Check(
        name=f"{kind} run",
        measure="errors",
        tolerance=0,
        worst=None,
        where=place,
        first_difference=place,
        problem=problem,
        passed=False,
    )
