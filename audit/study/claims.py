"""The published numbers and statements that a report is held against, from protocols/claims/."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from audit.errors import unknown_name
from audit.schema import Frozen

_FILES = ("paper", "claims", "tables", "context")


class Paper(Frozen):
    title: str
    citation: str
    url: str
    """Of the version that was audited."""
    journal: str
    volume: int
    doi: str
    repository: str
    commit: str
    claim: str
    """The one that a report opens with."""
    protocols: tuple[str, ...]
    """The shipped protocols, in the order in which a report takes them."""

    def code_url(self, place: str) -> str:
        """For `path`, `path:line` or `path:first-last`, at the pinned commit."""
        path, _, lines = place.partition(":")
        anchor = "#L" + lines.replace("-", "-L") if lines else ""
        return f"{self.repository}/blob/{self.commit}/{path}{anchor}"


class Article(Frozen):
    """The second source, on dynamic routing."""

    title: str
    author: str
    url: str


class Authorship(Frozen):
    """Of the audit itself."""

    title: str
    author: str
    url: str = ""
    """Of its repository, once that is public."""


class _Claim(Frozen):
    title: str
    source: str
    printed: str
    reading: str = ""
    """How we read the printed form, where that is not plain."""
    note: str = ""
    headline: bool = False
    """Whether it is one of the paper's main numbers."""


class _ArmClaim(_Claim):
    protocol: str
    arm: str


class Rival(Frozen):
    protocol: str
    arm: str
    figure: Literal["share", "saving"]


class CountClaim(_ArmClaim):
    kind: Literal["parameters", "operations"]
    rival: Rival | None = None
    """If given, the value is in percent of this network's count."""
    value: PositiveInt
    last_digit: PositiveInt
    """What the last significant printed digit is worth. It stands in for a margin."""
    text_arm: str | None = None
    """The arm that has the network as the paper's text describes it."""


class RunAccuracies(Frozen):
    runs: PositiveInt
    mean: str = ""
    lowest: str = ""
    highest: str = ""
    deviation: str = ""
    """In points, as we read it."""


class ErrorClaim(_ArmClaim):
    kind: Literal["error", "ensemble"]
    value: PositiveFloat
    margin: PositiveFloat | None = None
    second_arm: str | None = None
    """Read under `best-validation`, for the verdict that leaves the test set out of selection."""
    accuracies: RunAccuracies | None = None
    undecidable: str = ""
    """Why no run of ours can decide it, if so."""
    limit: str = ""
    """What would still stand in the way after all its trials."""

    @model_validator(mode="after")
    def _margin_or_reason(self) -> Self:
        if (self.margin is None) != bool(self.undecidable):
            raise ValueError("give a margin, or the reason why the claim is undecidable")
        return self


class _VarianceClaim(_Claim):
    transformation: Literal["translation-x", "translation-y", "rotation"]
    value: PositiveFloat
    margin: PositiveFloat


class EquivarianceClaim(_VarianceClaim, _ArmClaim):
    kind: Literal["equivariance"]
    dataset: str


class RandomRowClaim(_VarianceClaim):
    kind: Literal["random-row"]
    dimension: PositiveInt


Claim = CountClaim | ErrorClaim | EquivarianceClaim | RandomRowClaim


class Printed(Frozen):
    printed: str
    reading: str


class ClaimCell(Frozen):
    claim: str


class PaperRow(Frozen):
    cells: tuple[str | Printed | ClaimCell, ...]
    standing: Literal["quoted", "no-code", "ours"] = "quoted"
    """Taken from other work, run by the authors but not rebuildable, or open to our runs."""


class PaperTable(Frozen):
    title: str
    note: str = ""
    columns: tuple[str, ...]
    rows: tuple[PaperRow, ...]


class PublicLog(Frozen):
    source: str
    dataset: str
    label: str = ""
    """For a figure's legend."""
    after_epoch: dict[int, float] = Field(default_factory=dict)
    remark: str = ""


class Context(Frozen):
    note: str
    arms: tuple[str, ...]
    """Our arms that are shown beside the logs."""
    logs: tuple[PublicLog, ...]


class DisputedLabels(Frozen):
    dataset: str
    claim: str
    """The error rate that they stand beside."""
    credit: str
    url: str
    rule: str
    positions: tuple[int, ...]
    """In the official test set, from 0."""


class Statement(Frozen):
    """What the paper says without a number that could be held to a margin."""

    text: str
    source: str
    claim: str
    """The error rate whose trials give our figure."""
    figure: Literal["fit", "two-components"]


class Preregistration(Frozen):
    page: str
    commit: str
    """The one that added the page. It is data, as an installed package has no history."""
    amended: str
    """The date of the latest amendment."""
    seen: str


class TooEarly(Frozen):
    """Axes about which a trial that was stopped early says nothing."""

    axes: tuple[str, ...]
    reason: str


class Remark(Frozen):
    text: str
    where: tuple[str, ...] = ()


class PlainNames(Frozen):
    """For readers who know the paper and not this project's names."""

    arms: dict[str, str]
    topics: dict[str, tuple[str, ...]]
    """One name for several claims, where the same is said of all."""


class Claims(Frozen):
    audit: Authorship
    paper: Paper
    article: Article
    plain: PlainNames
    claims: dict[str, Annotated[Claim, Field(discriminator="kind")]]
    tables: dict[str, PaperTable]
    context: Context
    disputed_labels: DisputedLabels
    statements: tuple[Statement, ...]
    preregistration: Preregistration
    too_early: TooEarly
    data_copies: dict[str, str]
    """What the unofficial data behind our published results are, by their digests."""
    agreements: tuple[Remark, ...]
    findings: tuple[Remark, ...]

    @model_validator(mode="after")
    def _tables_fit(self) -> Self:
        for table in self.tables.values():
            for row in table.rows:
                if len(row.cells) != len(table.columns):
                    raise ValueError(f"{table.title}: a row does not match the columns")
                for cell in row.cells:
                    if isinstance(cell, ClaimCell) and cell.claim not in self.claims:
                        raise ValueError(unknown_name("claim", cell.claim, self.claims))
        return self


@cache
def load_claims() -> Claims:
    raw: dict[str, Any] = {}
    for name in _FILES:
        raw |= tomllib.loads(files("protocols").joinpath(f"claims/{name}.toml").read_text("utf-8"))
    return Claims.model_validate(raw)
