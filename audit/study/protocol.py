"""The shape of protocol and axis files."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator, Field, JsonValue, model_validator

from audit.counts import counted
from audit.errors import unknown_name
from audit.schema import Frozen
from audit.study import limits

PROTOCOL_FORMAT = 1


def _checked_name(name: str) -> str:
    if not name or len(name) > limits.NAME_LENGTH or not name.isprintable():
        raise ValueError(f"a name is 1 to {limits.NAME_LENGTH} printable characters on one line")
    return name


def _checked_address(address: str) -> str:
    parts = urlsplit(address := address.strip())
    if address and not (parts.scheme in ("http", "https") and parts.netloc):
        raise ValueError("expected a web address that begins with https://")
    # So that it cannot end a Markdown link.
    return quote(address, safe=":/?#=&%+@,;")


Name = Annotated[str, AfterValidator(_checked_name)]
Address = Annotated[str, AfterValidator(_checked_address)]
Table = dict[str, JsonValue]
Keep = Literal["scores", "weights"]


SECTIONS = ("model", "data", "training", "analysis")


def _leaves(table: Table, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], JsonValue]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*keys, key))
        else:
            yield (*keys, key), value


class Patch(Frozen):
    """Changes to the settings. They are checked once they are applied."""

    network: str | None = None
    """The model description that `model` starts from, or `FILE.py:NAME`."""
    model: Table = Field(default_factory=dict)
    data: Table = Field(default_factory=dict)
    training: Table = Field(default_factory=dict)
    analysis: Table = Field(default_factory=dict)

    def values(self) -> dict[tuple[str, ...], JsonValue]:
        """What it sets, each under the keys that lead to it."""
        return dict(_leaves({section: getattr(self, section) for section in SECTIONS}, ()))


class Level(Patch):
    description: str = ""
    needs: dict[Name, Name] = Field(default_factory=dict)
    """Levels of other axes without which this one cannot act."""


class Axis(Frozen):
    title: str = ""
    kind: Literal["conflict", "default", "unstated", "paper-only", "ablation"] = "ablation"
    code: Name
    """The level that the authors' code has."""
    paper: Name | None = None
    """The level that the paper's text gives or implies, if any."""
    paper_says: str = ""
    section: str = ""
    where: tuple[str, ...] = ()
    """Places in the authors' code, as `path:line` or `path:first-last`."""
    note: str = ""
    levels: dict[Name, Level]

    @model_validator(mode="after")
    def _levels_exist(self) -> Self:
        for level in (self.code, self.paper):
            if level is not None and level not in self.levels:
                raise ValueError(unknown_name("level", level, self.levels))
        return self


class AxisFile(Frozen):
    """A data set's axes, and the settings that the authors' code has for it."""

    settings: Patch
    axes: dict[Name, Axis]


class ArmDefinition(Patch):
    description: str = ""
    base: Name | None = None
    """An earlier arm whose levels and patches this one starts from."""
    levels: dict[Name, Name] = Field(default_factory=dict)
    against: Name | None = None
    """The arm that its effect is measured against; the protocol's reference if left out."""
    backend: Literal["same", "other"] = "same"
    budgets: tuple[Name, ...] = ()
    """If given, only these have the arm, and only at their own stop."""
    keep: tuple[Keep, ...] = ()
    """Class scores of every trial; weights of seed 0."""


class DesignDefinition(Frozen):
    """The table `[design]`: every trial serves every factor."""

    factors: dict[Name, Name]
    """For each axis, the level that is set against the reference's."""
    runs: int | None = None
    """By default those of the smallest mirrored design."""
    first_seed: int = Field(0, ge=0, le=limits.SEED)


class Budget(Frozen):
    """How many trials, and where to stop. With no stop, a trial runs its whole schedule."""

    trials: int = Field(ge=1, le=limits.TRIALS)
    """For each arm, and so the repeats of a design."""
    looks: tuple[int, ...] = Field((), max_length=limits.LOOKS)
    """The study is examined when so many seeds, from 0, are all finished."""
    against: dict[Name, Name] = Field(default_factory=dict)
    """Arms that this budget compares with another arm than their own `against`."""
    steps: int | None = Field(None, ge=1, le=limits.STEPS)
    epochs: int | None = Field(None, ge=1, le=limits.EPOCHS)
    margin: float | None = Field(None, gt=0, le=100)
    """The effect, in points of error, below which it is negligible."""
    evaluate: Literal["end", "every-epoch"] = "end"
    holdout_points: int = Field(1, ge=1, le=limits.EVALUATION_POINTS)
    """Arms with a holdout are scored at this many evenly spaced steps, the last included …"""
    holdout_window: int | None = Field(None, ge=1, le=limits.STEPS)
    """… over this many final steps, or over the whole trial."""
    data: Table = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_stop(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("give steps or epochs, not both")
        return self

    @model_validator(mode="after")
    def _even_looks(self) -> Self:
        count = len(self.looks)
        even = tuple(self.trials * (index + 1) / count for index in range(count))
        if self.looks != even or 1 in self.looks:
            raise ValueError(
                f"looks must be equally spaced, two or more trials apart, and end at trials "
                f"({self.trials}), as [10, 20, 30] are for 30"
            )
        return self

    @property
    def length(self) -> str:
        if self.steps:
            return counted(self.steps, "step")
        return counted(self.epochs, "epoch") if self.epochs else "the whole schedule"


class Publication(Frozen):
    """The table `[paper]`."""

    title: str = Field(min_length=1)
    citation: str = ""
    url: Address = ""
    """Of the version that is audited."""
    repository: Address = ""
    commit: str = ""

    @property
    def tree_url(self) -> str:
        return self._in_repository("tree")

    def code_url(self, place: str) -> str:
        """For `path`, `path:line`, `path:first-last` or an address. Empty without a repository."""
        if place.strip().startswith("https://"):
            return _checked_address(place)
        path, _, lines = place.strip().replace("\\", "/").replace("#L", ":").partition(":")
        anchor = "#L" + quote(lines).replace("L", "").replace("-", "-L") if lines else ""
        return self.repository and f"{self._in_repository('blob')}/{quote(path)}{anchor}"

    def _in_repository(self, view: str) -> str:
        home = self.repository.rstrip("/").removesuffix(".git")
        return home and f"{home}/{view}/{quote(self.commit.strip() or 'HEAD')}"


class ClaimDefinition(Frozen):
    """A published test error, in percent."""

    value: float = Field(gt=0, lt=100)
    margin: float = Field(gt=0, lt=100)
    arm: Name
    second_arm: Name | None = None
    """For the verdict on held-out data: `arm` with a holdout. By default, the first such."""
    budget: Name | None = None
    """The only one that decides it. By default, the one with most trials of those that can."""
    runs: int | None = Field(None, ge=1)
    """Behind the published figure."""
    title: str = ""
    source: str = ""


class Protocol(Frozen):
    format: Literal[1] = 1
    name: Name
    title: str = ""
    description: str = ""
    dataset: Name
    paper: Publication | None = None
    """With one, the settings start plain, and not as Efficient-CapsNet's."""
    claims: dict[Name, ClaimDefinition] = Field(default_factory=dict, max_length=limits.CLAIMS)
    reference: Name = "code"
    settings: Patch = Patch()
    """Applied to every arm."""
    axes: dict[Name, Axis] = Field(default_factory=dict)
    arms: dict[Name, ArmDefinition] = Field(default_factory=dict)
    vary: tuple[Name, ...] = ()
    """Each other level of these axes becomes an arm, named `axis=level`."""
    design: DesignDefinition | None = Field(None, exclude_if=lambda design: design is None)
    """In place of the arms other than the reference."""
    budgets: dict[Name, Budget] = Field(min_length=1)
