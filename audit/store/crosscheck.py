"""What `audit crosscheck` found, and which of its stored runs still count."""

from collections import defaultdict
from dataclasses import dataclass

from audit.schema import Frozen
from audit.store.documents import Kind
from audit.store.evidence import Evidence

AUTHORS = "authors' code"


class Check(Frozen):
    """One group of tensors, held to one tolerance."""

    name: str
    measure: str
    """What `worst` and `tolerance` are measured in: "absolute", "of the largest value" …"""
    tolerance: float
    worst: float | None
    """None where there is no number: a NaN, a missing tensor, a wrong shape or an error."""
    where: str
    """The tensor with the worst deviation."""
    first_difference: str | None = None
    """The first tensor beyond the tolerance, in the order of computation."""
    problem: str | None = None
    """Why `worst` is None."""
    passed: bool


class Comparison(Frozen):
    """One backend on one model description, against another backend or against `AUTHORS`."""

    case: str
    backend: str
    against: str
    checks: tuple[Check, ...]

    @property
    def first_failure(self) -> Check | None:
        return next((check for check in self.checks if not check.passed), None)


class Skip(Frozen):
    what: str
    why: str


@dataclass(frozen=True)
class CheckSummary:
    """One check over all the cases of a run."""

    backend: str
    against: str
    cases: int
    failed: int
    worst_case: str
    worst: Check


class Crosscheck(Frozen):
    written: str
    """ISO 8601, UTC."""
    environments: dict[str, dict[str, str]]
    """By backend."""
    narrowed: bool
    """Whether only some cases were asked for."""
    comparisons: tuple[Comparison, ...]
    skipped: tuple[Skip, ...]

    @property
    def failures(self) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if comparison.first_failure]

    @property
    def unchecked(self) -> list[str]:
        """The backends that took part in no comparison."""
        checked = {name for c in self.comparisons for name in (c.backend, c.against)}
        return [name for name in self.environments if name not in checked]

    @property
    def passed(self) -> bool:
        return bool(self.comparisons) and not self.failures and not self.unchecked

    def summaries(self) -> list[CheckSummary]:
        """One for each pair and check: the rows of a table."""
        groups: dict[tuple[str, str], dict[str, dict[str, Check]]] = defaultdict(dict)
        for comparison in self.comparisons:
            pair = groups[comparison.backend, comparison.against]
            for check in comparison.checks:
                pair.setdefault(check.name, {})[comparison.case] = check
        return [_summary(*pair, cases) for pair in groups for cases in groups[pair].values()]


CROSSCHECK = Kind("crosscheck", Crosscheck)


def current_crosschecks(evidence: Evidence) -> list[Crosscheck]:
    """The runs that a report shows, the widest first; usually one.

    A run is left out only when a later one repeated all of its comparisons on the same devices.
    """
    runs = [found.value for found in evidence.all(CROSSCHECK)]
    # Within one second, a failure counts as the later.
    runs.sort(key=lambda run: (run.written, not run.passed), reverse=True)
    current: list[Crosscheck] = []
    for run in runs:
        if not any(_coverage(run) <= _coverage(later) for later in current):
            current.append(run)
    return sorted(current, key=lambda run: -len(run.comparisons))


def _coverage(run: Crosscheck) -> set[tuple[str | None, ...]]:
    devices = {name: environment.get("device") for name, environment in run.environments.items()}
    return {(c.case, c.backend, c.against, devices.get(c.backend)) for c in run.comparisons}


def _summary(backend: str, against: str, cases: dict[str, Check]) -> CheckSummary:
    worst_case = max(cases, key=lambda case: (cases[case].worst is None, cases[case].worst or 0))
    failed = sum(not check.passed for check in cases.values())
    return CheckSummary(backend, against, len(cases), failed, worst_case, cases[worst_case])
