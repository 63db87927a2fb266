"""When a study is examined, which seeds count then, and at what levels.

Verdicts, effects, ensembles and the campaign all ask here, and nowhere else.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

from audit.stats.estimators import ONE_LOOK, Estimate, Levels, Size, estimate, size_against

T = TypeVar("T")

LEAST_PAIRS = 10
"""Where a budget has no looks, an effect has no outcome from fewer."""

# By the number of equally spaced looks, which together keep the error rates of one. Each look has
# the same level (Pocock, Biometrika 64, 1977), a little stricter than his, which are for z tests.
_LEVELS = {1: ONE_LOOK, 2: Levels(0.941, 0.972), 3: Levels(0.955, 0.979)}


class Budget(Protocol):
    """The trials that were planned, and the counts at which they are examined."""

    @property
    def trials(self) -> int: ...
    @property
    def looks(self) -> tuple[int, ...]: ...


@dataclass(frozen=True)
class Look:
    estimate: Estimate
    """From the seeds of this look alone."""
    size: Size


@dataclass(frozen=True)
class Examination:
    """A mean held against a margin, at every look that has been reached."""

    looks: tuple[Look, ...]
    levels: Levels
    next_look: int | None
    """The trials that it needs. None after the last."""

    @property
    def deciding(self) -> Look | None:
        """The first look that decides stands."""
        return next((look for look in self.looks if look.size != "undetermined"), None)

    @property
    def size(self) -> Size:
        return self.deciding.size if self.deciding else "undetermined"

    @property
    def dissent(self) -> Look | None:
        """The latest look after the deciding one that would not have decided as it did."""
        later = self.looks[self.looks.index(self.deciding) :] if self.deciding else ()
        return next((look for look in reversed(later) if look.size != self.size), None)


def planned_looks(budget: Budget) -> tuple[int, ...]:
    return budget.looks or (budget.trials,)


def levels(budget: Budget) -> Levels:
    return _LEVELS[len(planned_looks(budget))]


def planned_seeds(budget: Budget, finished: Collection[int]) -> list[int]:
    """Those behind a claim's estimate. Nobody can add trials until a verdict changes."""
    if budget.looks:
        return sorted(seed for seed in finished if seed < budget.trials)
    return sorted(finished)[: budget.trials]


def counted_seeds(budget: Budget, finished: Collection[int]) -> list[int]:
    """Those behind an effect or an ensemble. Without looks, more than planned are exploratory."""
    return planned_seeds(budget, finished) if budget.looks else sorted(finished)


def as_planned(budget: Budget, finished: Collection[int]) -> bool:
    """With looks, a study that is still under way is on its plan too."""
    if budget.looks:
        return len(planned_seeds(budget, finished)) == len(finished)
    return len(finished) == budget.trials


def claim_looks(budget: Budget, finished: Collection[int]) -> list[list[int]]:
    """The seeds of each look reached. A missing seed is never replaced by a later one."""
    seeds = planned_seeds(budget, finished)
    if not budget.looks:
        return [seeds] if len(seeds) == budget.trials else []
    return [seeds[:count] for count in budget.looks if seeds[:count] == list(range(count))]


def effect_looks(budget: Budget, paired: Collection[int]) -> list[list[int]]:
    """As for a claim. Without looks, the single one takes whatever pairs there are, if enough."""
    if budget.looks:
        return claim_looks(budget, paired)
    return [sorted(paired)] if len(paired) >= LEAST_PAIRS else []


def first_effect_look(budget: Budget) -> int:
    return budget.looks[0] if budget.looks else LEAST_PAIRS


def all_finished(budget: Budget, finished: Collection[int]) -> bool:
    """Whether the last look is reached: the only one at which an ensemble is judged."""
    return len(claim_looks(budget, finished)) == len(planned_looks(budget))


def next_look(budget: Budget, reached: int) -> int | None:
    return next(iter(planned_looks(budget)[reached:]), None)


def only(values: Mapping[int, T], seeds: Iterable[int]) -> dict[int, T]:
    return {seed: values[seed] for seed in seeds}


def estimates(values: Mapping[int, float], looks: Iterable[list[int]]) -> list[Estimate]:
    return [found for seeds in looks if (found := estimate(only(values, seeds).values()))]


def examine(
    budget: Budget, at_looks: Iterable[Estimate], centre: float, margin: float
) -> Examination:
    own = levels(budget)
    looks = tuple(Look(found, size_against(found, centre, margin, own)) for found in at_looks)
    return Examination(looks, own, next_look(budget, len(looks)))


def examine_claim(
    budget: Budget, errors: Mapping[int, float], value: float, margin: float
) -> Examination:
    return examine(budget, estimates(errors, claim_looks(budget, errors)), value, margin)
