"""A paper, as analysis and reports take it: where it is published, and what it claims.

A protocol's `[paper]` and `[claims]` are a `Publication` and `ClaimDefinition`s, as their author
wrote them. `stated_paper` makes a `Paper` of them. A paper may also add kinds of `Claim`.
"""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from audit.schema import Frozen
from audit.study.protocol import Publication
from audit.study.study import Study


class Claim(Frozen):
    title: str
    source: str
    printed: str
    reading: str = ""
    """How we read the printed form, where that is not plain."""
    note: str = ""
    headline: bool = False
    """Whether it is one of the paper's main numbers."""


class ArmClaim(Claim):
    protocol: str
    arm: str


class RunAccuracies(Frozen):
    runs: PositiveInt
    mean: str = ""
    lowest: str = ""
    highest: str = ""
    deviation: str = ""
    """In points, as we read it."""


class ErrorClaim(ArmClaim):
    kind: Literal["error", "ensemble"]
    value: PositiveFloat
    margin: PositiveFloat | None = None
    second_arm: str | None = None
    """Read under `best-validation`, for the verdict that leaves the test set out of selection."""
    budget: str | None = Field(None, exclude_if=lambda budget: budget is None)
    """If given, no other decides it."""
    accuracies: RunAccuracies | None = None
    undecidable: str = ""
    """Why no run of ours can decide it, if so."""
    limit: str = ""
    """What would still stand in the way after all its trials."""

    @property
    def runs(self) -> int | None:
        """Behind the published figure, if that is known."""
        return self.accuracies.runs if self.accuracies else None

    @model_validator(mode="after")
    def _margin_or_reason(self) -> Self:
        if (self.margin is None) != bool(self.undecidable):
            raise ValueError("give a margin, or the reason why the claim is undecidable")
        return self


class TooEarly(Frozen):
    """Axes about which a trial that was stopped early says nothing."""

    axes: tuple[str, ...]
    reason: str


class Paper(Publication):
    claims: Mapping[str, Claim]

    # The rest is optional.
    subject: str = ""
    """A short name for what it proposes."""
    arm_names: dict[str, str] = Field(default_factory=dict)
    """For readers who know the paper and not the protocol's names."""
    too_early: TooEarly = TooEarly(axes=(), reason="")
    data_copies: dict[str, str] = Field(default_factory=dict)
    """What the unofficial data behind published results are, by their digests."""
    data_notes: dict[str, str] = Field(default_factory=dict)
    """By the name of a data set."""

    def cited_as(self, place: str) -> str:
        return place.rpartition("/")[2]


def stated_paper(study: Study) -> Paper:
    """From the `[paper]` and `[claims]` of its protocol."""
    assert study.paper is not None
    claims = {
        name: ErrorClaim(
            kind="error",
            title=claim.title
            or ("test error" if len(study.claims) == 1 else f"test error ({name})"),
            printed=f"{claim.value:g}",
            protocol=study.protocol,
            accuracies=RunAccuracies(runs=claim.runs) if claim.runs else None,
            **claim.model_dump(exclude={"title", "runs"}),
        )
        for name, claim in study.claims.items()
    }
    return Paper(**dict(study.paper), claims=claims)
