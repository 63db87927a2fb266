"""A protocol resolved for one budget, backend and copy of the data."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from audit.data.interface import DataIdentity
from audit.schema import Frozen, content_hash
from audit.stats.designs import Row, is_mirrored
from audit.study.protocol import Axis, Budget, ClaimDefinition, Keep, Publication
from audit.study.settings import Settings
from audit.study.trial import Trial


class Arm(Frozen):
    description: str
    levels: dict[str, str]
    """The axes on which it departs from the authors' code."""
    settings: Settings
    trial: Trial
    """For its first seed, which is 0 outside a design. Other seeds differ in nothing else."""
    baseline: str | None
    """The arm that its effect is measured against. None for the reference, and in a design."""
    contrast: bool
    """Whether that effect is on the list that Holm's adjustment runs over.

    It is not when the arm only chooses among its baseline's checkpoints or trials.
    """
    first_acts_at_epoch: int | None
    """Set when the arm departs from its baseline only after the stop. Epochs count from 1."""
    same_trials_as: str | None
    """The first arm that trains the same at this budget, if that is another."""
    whole_schedule: bool
    """Whether it runs every epoch on all its training data, and is scored as its rule needs."""
    whole_test: bool
    keep: tuple[Keep, ...]

    @property
    def stopped_early(self) -> bool:
        return self.trial.steps < self.settings.training.epochs * self.trial.steps_per_epoch


@dataclass(frozen=True)
class Factor:
    reference_level: str
    level: str
    acting_rows: int
    """Those in which the other of the two would be another training, or be scored otherwise."""
    first_acts_at_epoch: int | None
    """Set when it acts in no row before the stop, and would later."""


class Study(Frozen):
    protocol: str
    source: str
    """A shipped protocol's name, or the name of the user's file."""
    shipped: bool
    """Whether the protocol is one of the package's own. Only those decide our claims."""
    title: str
    description: str
    data: DataIdentity
    backend: str
    budget_name: str
    budget: Budget
    """With any `--steps` or `--epochs` applied. `trials` stays the number fixed beforehand."""
    stop_overridden: bool
    reference: str
    axes: dict[str, Axis]
    """Those that some arm sets, and a paper's that cite it."""
    arms: dict[str, Arm]
    paper: Publication | None = None
    claims: dict[str, ClaimDefinition] = Field(default_factory=dict)
    """The protocol's own, which no other protocol's study can decide."""
    factors: dict[str, Factor] = Field(default_factory=dict, exclude_if=lambda own: not own)
    """By axis, if it is a design. Its arms are then its rows, and no two share a seed."""

    def seed(self, arm: str, repeat: int) -> int:
        """That of the arm's trial of this number, from 0."""
        return self.arms[arm].trial.seed + repeat * self._seeds_a_repeat

    def repeat(self, seed: int) -> int:
        return (seed - self.arms[self.reference].trial.seed) // self._seeds_a_repeat

    def planned_seeds(self, arm: str) -> range:
        return range(self.seed(arm, 0), self.seed(arm, self.budget.trials), self._seeds_a_repeat)

    @property
    def _seeds_a_repeat(self) -> int:
        return len(self.arms) if self.factors else 1

    def factor_levels(self, arm: str) -> dict[str, str]:
        """Those of the authors' code too."""
        own = self.arms[arm].levels
        return {axis: own.get(axis, self.axes[axis].code) for axis in self.factors}

    def row(self, arm: str) -> Row:
        levels = self.factor_levels(arm)
        return tuple(levels[axis] == factor.level for axis, factor in self.factors.items())

    @property
    def mirrored(self) -> bool:
        return is_mirrored(list(map(self.row, self.arms)))

    @property
    def runs_users_code(self) -> bool:
        return any(arm.trial.runs_users_code for arm in self.arms.values())

    @property
    def is_users(self) -> bool:
        """Whether it has a protocol, code or data of a user's own."""
        own_data = bool(self.data.title) and not self.data.canonical
        return not self.shipped or self.runs_users_code or own_data

    @property
    def id(self) -> str:
        """Equal for runs whose results belong in one table. Rewording a protocol keeps it."""
        arms = [
            (name, arm.trial.id, arm.baseline, arm.levels, _departures(arm))
            for name, arm in self.arms.items()
        ]
        fixed = (self.budget_name, self.budget.trials, self.budget.margin, self.stop_overridden)
        # Left out where there are none, so that such studies keep the identity they had.
        looks = (self.budget.looks,) if self.budget.looks else ()
        stated = {name: (c.value, c.margin, c.arm, c.second_arm) for name, c in self.claims.items()}
        claims = (stated,) if self.paper else ()
        return content_hash((self.protocol, self.shipped, fixed, arms, *looks, *claims))[:12]


def _departures(arm: Arm) -> object:
    """Those that have not acted yet too. Defaults stay out, as they do of a trial's identity."""
    data = arm.trial.changed_data(arm.settings.data)
    # A user's optimiser and loss are in the trial's identity already, without their file's name.
    left_out: dict[str, Any] = {"model": True, "data": True, "training": {"optimiser", "loss"}}
    return data, arm.settings.model_dump(exclude=left_out, exclude_defaults=True)
