"""What a verdict on a claim holds, and the rule that gives it."""

from dataclasses import dataclass
from typing import Literal

from audit.analysis.estimators import Estimate, Size, size_against
from audit.study.claims import Claim
from audit.study.settings import Rule

Verdict = Literal["reproduced", "not reproduced", "inconclusive", "not tested"]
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
]

_VERDICTS: dict[Size, Verdict] = {
    "within": "reproduced",
    "beyond": "not reproduced",
    "undetermined": "inconclusive",
}


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    obstacles: tuple[Obstacle, ...] = ()
    """Why it is not tested."""
    measured: Estimate | None = None
    """With obstacles, what there is so far."""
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

    @property
    def measured_arm(self) -> str | None:
        return self.stand_in or self.arm


@dataclass(frozen=True)
class Counts:
    code: int
    text: int | None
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


def verdict(found: Estimate, value: float, margin: float) -> Verdict:
    return _VERDICTS[size_against(found, value, margin)]
