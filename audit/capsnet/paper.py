"""Efficient-CapsNet's numbers and statements, from protocols/claims/, and its kinds of claim."""

import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from audit.errors import unknown_name
from audit.schema import Frozen
from audit.study.paper import ArmClaim, Claim, ErrorClaim, Paper

_FILES = ("paper", "claims", "tables", "context")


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


class Rival(Frozen):
    protocol: str
    arm: str
    figure: Literal["share", "saving"]


class CountClaim(ArmClaim):
    kind: Literal["parameters", "operations"]
    rival: Rival | None = None
    """If given, the value is in percent of this network's count."""
    value: PositiveInt
    last_digit: PositiveInt
    """What the last significant printed digit is worth. It stands in for a margin."""
    text_arm: str | None = None
    """The arm that has the network as the paper's text describes it."""


class _VarianceClaim(Claim):
    transformation: Literal["translation-x", "translation-y", "rotation"]
    value: PositiveFloat
    margin: PositiveFloat


class EquivarianceClaim(_VarianceClaim, ArmClaim):
    kind: Literal["equivariance"]
    dataset: str


class RandomRowClaim(_VarianceClaim):
    kind: Literal["random-row"]
    dimension: PositiveInt


AnyClaim = CountClaim | ErrorClaim | EquivarianceClaim | RandomRowClaim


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


class Remark(Frozen):
    text: str
    where: tuple[str, ...] = ()


class CapsNetPaper(Paper):
    journal: str
    volume: int
    doi: str
    claim: str
    """The one that the report opens with."""
    protocols: tuple[str, ...]
    """The shipped protocols, in the order in which the report takes them."""
    claims: Mapping[str, Annotated[AnyClaim, Field(discriminator="kind")]]
    topics: dict[str, tuple[str, ...]]
    """One name for several claims, where the same is said of all."""
    audit: Authorship
    article: Article
    tables: dict[str, PaperTable]
    context: Context
    disputed_labels: DisputedLabels
    statements: tuple[Statement, ...]
    preregistration: Preregistration
    agreements: tuple[Remark, ...]
    findings: tuple[Remark, ...]

    def cited_as(self, place: str) -> str:
        return super().cited_as(place).replace("efficient_capsnet_", "")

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
def load_paper() -> CapsNetPaper:
    raw: dict[str, Any] = {}
    for name in _FILES:
        raw |= tomllib.loads(files("protocols").joinpath(f"claims/{name}.toml").read_text("utf-8"))
    return CapsNetPaper.model_validate(raw.pop("paper") | raw)
