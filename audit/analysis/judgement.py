"""What a verdict on a claim holds, and the rule that gives it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

from audit.stats.estimators import Estimate, Interval, Size, size_against
from audit.stats.looks import Examination
from audit.study.claims import Claim
from audit.study.settings import Rule

Verdict = Literal["reproduced", "not reproduced", "inconclusive", "undecided so far", "not tested"]
Obstacle = Literal[
    "undecidable",
    "not-run",
    "edited-protocol",
    "other-data",
    "short",
    "partial-test",
    "few-trials",
    "no-scores",
    "other-weights",
    "other-arm",
    "other-method",
]

_VERDICTS: dict[Size, Verdict] = {
    "within": "reproduced",
    "beyond": "not reproduced",
    "undetermined": "inconclusive",
}


@dataclass(frozen=True)
class RerunRange:
    """Where one more network, or one rerun of a whole ensemble, would fall 95 times in 100."""

    interval: Interval
    holds_published: bool

    @classmethod
    def around(cls, interval: Interval | None, published: float) -> Self | None:
        return cls(interval, interval.low <= published <= interval.high) if interval else None


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    obstacles: tuple[Obstacle, ...] = ()
    """Why it is not tested."""
    measured: Estimate | None = None
    """From every trial that counts, also between looks. With obstacles, what there is so far."""
    resamples: Literal["seeds", "images", "draws"] = "seeds"
    study: str | None = None
    arm: str | None = None
    rule: Rule | None = None
    without_diverged: Estimate | None = None
    members: int | None = None
    """Of an ensemble. 0 if no trial passes the paper's rule."""
    weights: str | None = None
    """Where the weights behind a Table 5 figure come from."""
    stand_in: str | None = None
    """A related arm that trained for longer than `arm`, and so gives the figure so far."""
    examination: Examination | None = None
    """The looks that the verdict on a single model's error rests on."""
    decided_at: int | None = None
    """The trials at the look that decided."""
    later_verdict: Verdict | None = None
    """What a later look would have given, where that is not the verdict that stands."""
    diverged: int = 0
    prediction: RerunRange | None = None
    by_seed: Mapping[int, float] | None = None
    """The values behind a Table 5 figure that is a mean over seeds."""

    @property
    def measured_arm(self) -> str | None:
        return self.stand_in or self.arm

    @property
    def on_course(self) -> bool:
        """Whether it has a verdict, or lacks nothing for one but more trials like its own."""
        return not self.stand_in and set(self.obstacles) <= {"few-trials"}

    @property
    def reasons(self) -> tuple[Obstacle, ...]:
        """The obstacles, without those that go without saying once a run was cut short."""
        implied = ("partial-test", "few-trials") if "short" in self.obstacles else ()
        return tuple(obstacle for obstacle in self.obstacles if obstacle not in implied)


@dataclass(frozen=True)
class Counts:
    """In percent where the claim names a rival."""

    code: float
    text: float | None
    text_fits: bool | None


@dataclass(frozen=True)
class ClaimResult:
    claim: Claim
    first: Judgement
    second: Judgement | None = None
    """With a holdout, and nothing chosen on the test set."""
    repeats: tuple[Judgement, ...] = ()
    """From further studies that say as much about the claim, such as the other backend's."""
    counts: Counts | None = None

    @property
    def judgements(self) -> list[Judgement]:
        """The first and the second, each followed by its repeats."""
        return [
            judgement
            for own in filter(None, (self.first, self.second))
            for judgement in (own, *(other for other in self.repeats if other.arm == own.arm))
        ]


def verdict(found: Estimate, value: float, margin: float) -> Verdict:
    return _VERDICTS[size_against(found, value, margin)]


def examined(judgement: Judgement, examination: Examination) -> Judgement:
    """With the verdict of those looks."""
    deciding, dissent = examination.deciding, examination.dissent
    still_open = deciding is None and examination.next_look is not None
    return replace(
        judgement,
        verdict="undecided so far" if still_open else _VERDICTS[examination.size],
        examination=examination,
        decided_at=deciding.estimate.n if deciding else None,
        later_verdict=_VERDICTS[dissent.size] if dissent else None,
    )
