"""From a protocol's `[design]` to the levels of its rows, or to the reason why it has none."""

from collections.abc import Mapping
from itertools import combinations, product

from audit.stats import designs
from audit.study.loading import ProtocolFile
from audit.study.validation import dotted

_FACTORS = ("design", "factors")


def row_levels(file: ProtocolFile, reference: Mapping[str, str]) -> list[dict[str, str]]:
    """What each row switches, given the reference's level of every axis."""
    design = file.protocol.design
    assert design is not None
    # So that the order in which they were typed changes no trial.
    factors = sorted(design.factors.items())
    if not 2 <= len(factors) <= designs.MOST_FACTORS:
        problem = f"a design takes from 2 to {designs.MOST_FACTORS}, not {len(factors):,}"
        raise file.error(_FACTORS, problem + ("; for one, use `vary`" if len(factors) == 1 else ""))
    _check_levels(file, design.factors, reference)
    _check_keys(file, design.factors, reference)
    _check_budgets(file)
    return [
        dict(factor for factor, switched in zip(factors, row, strict=True) if switched)
        for row in designs.design_rows(len(factors), _runs(file, len(factors), design.runs))
    ]


def _runs(file: ProtocolFile, factors: int, asked: int | None) -> int:
    smallest, possible = designs.mirrored_runs(factors)[0], designs.possible_runs(factors)
    if asked is None or asked in possible:
        return asked or smallest
    if asked <= factors + 1:
        cause = f"{asked} are too few to estimate the error beside a mean and {factors} effects"
    else:
        cause = f"we have no design of {asked:,} runs for {factors} factors"
    remedy = f"take one of {', '.join(map(str, possible))}, or leave this key out for {smallest}"
    raise file.error(("design", "runs"), f"{cause}; {remedy}")


def _check_levels(
    file: ProtocolFile, factors: Mapping[str, str], reference: Mapping[str, str]
) -> None:
    axes, name = file.protocol.axes, file.protocol.reference
    for axis, level in factors.items():
        if level == reference[axis]:
            problem = f"{name} has the level {level} already; name the one to set against it"
            raise file.error((*_FACTORS, axis), problem)
    for axis, level in (*factors.items(), *reference.items()):
        for other, needed in axes[axis].levels[level].needs.items():
            needs = f"{axis}={level} needs {other}={needed}"
            if other in factors:
                problem = f"{needs}, which half of the rows would lack, as {other} is a factor"
                remedy = f"set levels.{other} in [arms.{name}] instead"
                raise file.error((*_FACTORS, other), f"{problem}; {remedy}")
            if factors.get(axis) == level and reference[other] != needed:
                remedy = f"set levels.{other} in [arms.{name}]"
                raise file.error((*_FACTORS, axis), f"{needs}; {remedy}")


def _check_keys(
    file: ProtocolFile, factors: Mapping[str, str], reference: Mapping[str, str]
) -> None:
    def keys(axis: str) -> list[tuple[str, ...]]:
        both = [file.protocol.axes[axis].levels[own[axis]] for own in (factors, reference)]
        network = [("network",)] if any(level.network for level in both) else []
        return [*network, *(own for level in both for own in level.values())]

    for first, second in combinations(factors, 2):
        for one, other in product(keys(first), keys(second)):
            if one[: len(other)] == other[: len(one)]:
                problem = f"{first} and {second} both set {dotted(min(one, other))}"
                raise file.error(_FACTORS, f"{problem}, so one would undo the other; keep one")


def _check_budgets(file: ProtocolFile) -> None:
    for name, budget in file.protocol.budgets.items():
        if budget.looks:
            problem = "a design is examined once, when all its trials are finished; remove this key"
            raise file.error(("budgets", name, "looks"), problem)
