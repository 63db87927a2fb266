"""Runs the cross-check over many cases, and stores what it found."""

import queue
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

from audit.checks.crosscheck.cases import Case
from audit.checks.crosscheck.kernels import FastBuilder, check_kernels
from audit.checks.crosscheck.pairing import Pairing
from audit.checks.crosscheck.pairwise import pairwise_series
from audit.checks.crosscheck.reference import load_reference
from audit.checks.crosscheck.series import SeriesResult, compare
from audit.checks.crosscheck.workers import Worker
from audit.runner.trial.provenance import timestamp
from audit.runner.workers.devices import place
from audit.runner.workers.hardware import usable_cores, usable_memory
from audit.runner.workers.process import WorkerError
from audit.schema import content_hash
from audit.store.crosscheck import AUTHORS, CROSSCHECK, Comparison, Crosscheck, Skip
from audit.store.store import Store
from implementations.interface import Device

Say = Callable[[str], None]

# A job holds several float64 copies of CapsNet in each of its workers.
_JOB_BYTES = 5_000_000_000
_MOST_JOBS = 4


@dataclass
class CaseResult:
    """One case's comparisons, and what was skipped."""

    case: str
    comparisons: list[Comparison] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    log: str = ""

    def add(self, backend: str, against: str, outcomes: Sequence[SeriesResult]) -> None:
        if checks := tuple(check for outcome in outcomes for check in outcome.checks):
            comparison = Comparison(case=self.case, backend=backend, against=against, checks=checks)
            self.comparisons.append(comparison)
        for outcome in outcomes:
            self.log = self.log or outcome.log
            if outcome.unsupported and outcome.unsupported not in self.unsupported:
                self.unsupported.append(outcome.unsupported)

    @property
    def verdict(self) -> str:
        if any(comparison.first_failure for comparison in self.comparisons):
            return "FAILED"
        if not self.comparisons:
            return "skipped"
        return "passed, with parts skipped" if self.unsupported else "passed"


def check_case(case: Case, pairing: Pairing, backends: Mapping[str, FastBuilder]) -> CaseResult:
    result = CaseResult(case.name)
    reference = load_reference(case)
    for name in pairing.backends:
        if name != pairing.baseline and pairing.baseline in backends:
            own, other = backends[name], backends[pairing.baseline]
            outcomes = [
                compare(name, series.run(own), pairing.baseline, series.run(other))
                for series in pairwise_series(case)
            ]
            result.add(name, pairing.baseline, outcomes)
        if reference:
            actual = reference.series.run(backends[name])
            result.add(name, AUTHORS, [compare(name, actual, AUTHORS, iter(reference.recorded))])
    for name in pairing.backends:
        # Variants differ in the parts only as they do in the whole.
        for kind in ("kernels",) if case.variant else ("kernels", "parts"):
            outcome = check_kernels(case, backends[name], in_parts=kind == "parts")
            result.add(f"{name}'s compiled {kind}", "its stock operations in float64", [outcome])
    return result


def crosscheck(
    cases: Sequence[Case],
    pairing: Pairing,
    *,
    narrowed: bool,
    device: Device = "cpu",
    jobs: int | None = None,
    say: Say = lambda _: None,
) -> Crosscheck:
    """Each job has a worker for every backend, and keeps one core busy."""
    # Once for each backend, so that all jobs use the device that is recorded.
    places = {name: place(name, device) for name in pairing.needed}
    with ExitStack() as stack:
        teams = [
            {name: stack.enter_context(closing(Worker(name, at))) for name, at in places.items()}
            for _ in range(max(1, min(jobs or _default_jobs(), len(cases))))
        ]
        environments, broken = _environments(teams[0], say)
        teams = [{n: worker for n, worker in team.items() if environments[n]} for team in teams]
        working = replace(pairing, backends=tuple(n for n in pairing.backends if environments[n]))
        results = list(_check_cases(cases, working, teams, say))
    return Crosscheck(
        written=timestamp(),
        environments=environments,
        narrowed=narrowed,
        comparisons=tuple(c for found in results for c in found.comparisons),
        skipped=(*pairing.skipped, *broken, *_unsupported(results)),
    )


def save(result: Crosscheck, store: Store) -> None:
    store.write(CROSSCHECK, content_hash(result.model_dump(mode="json"))[:16], result)


def _default_jobs() -> int:
    return min(usable_cores(), usable_memory() // _JOB_BYTES, _MOST_JOBS)


def _environments(
    team: Mapping[str, Worker], say: Say
) -> tuple[dict[str, dict[str, str]], list[Skip]]:
    """A backend that does not start has an empty one. It stays unchecked, so the run fails."""
    environments: dict[str, dict[str, str]] = {name: {} for name in team}
    broken = []
    for name, worker in team.items():
        try:
            environments[name] = {k: str(v) for k, v in worker.environment().items()}
        except (WorkerError, NotImplementedError) as error:
            say(f"{name} does not start: {error}")
            reason = str(error).partition("\n")[0]
            broken.append(Skip(what=name, why=f"it does not start: {reason}"))
    return environments, broken


def _check_cases(
    cases: Sequence[Case], pairing: Pairing, teams: Sequence[Mapping[str, Worker]], say: Say
) -> Iterator[CaseResult]:
    idle = queue.SimpleQueue[Mapping[str, Worker]]()
    for team in teams:
        idle.put(team)

    def check(case: Case) -> CaseResult:
        team = idle.get()
        try:
            return check_case(case, pairing, team)
        finally:
            idle.put(team)

    pool, logs_shown = ThreadPoolExecutor(len(teams)), {""}
    try:
        for done, found in enumerate(pool.map(check, cases), start=1):
            say(f"[{done}/{len(cases)}] {found.case}: {found.verdict}")
            if found.log not in logs_shown:
                logs_shown.add(found.log)
                say(found.log)
            yield found
    finally:
        # After an interrupt, the running cases end when the caller closes their workers.
        pool.shutdown(wait=False, cancel_futures=True)


def _unsupported(results: Sequence[CaseResult]) -> Iterator[Skip]:
    cases = defaultdict(list)
    for found in results:
        for why in found.unsupported:
            cases[why].append(found.case)
    return (Skip(what=", ".join(names), why=why) for why, names in cases.items())
