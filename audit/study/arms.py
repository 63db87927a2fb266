"""Turns a protocol's named arms and varied axes into one list of arms with their patches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from audit.errors import unknown_name
from audit.study import limits
from audit.study.design import row_levels
from audit.study.loading import ProtocolFile
from audit.study.patching import PlacedPatch
from audit.study.protocol import ArmDefinition, Patch
from audit.study.validation import Keys, dotted


@dataclass(frozen=True)
class ExpandedArm:
    definition: ArmDefinition
    levels: dict[str, str]
    """Its own and those inherited, without the ones that the authors' code has."""
    own_patches: tuple[PlacedPatch, ...]


def expand_arms(file: ProtocolFile) -> dict[str, ExpandedArm]:
    """The named arms in their order, then one for each other level of each varied axis.

    A design has its rows instead, of which the reference is the first.
    """
    protocol = file.protocol
    if sum(len(axis.levels) for axis in protocol.axes.values()) > limits.LEVELS:
        raise file.error(["axes"], f"more than the limit of {limits.LEVELS:,} levels")
    for axis_name, axis in protocol.axes.items():
        for name, level in axis.levels.items():
            _check_levels(file, level.needs, ("axes", axis_name, "levels", name, "needs"))

    arms: dict[str, ExpandedArm] = {}
    for name, definition in (protocol.arms or {protocol.reference: ArmDefinition()}).items():
        _add(file, arms, name, definition)
    if protocol.reference not in arms:
        problem = unknown_name("arm", protocol.reference, arms)
        remedy = f"add [arms.{protocol.reference}], or name another"
        raise file.error(["reference"], f"{problem} (it is the arm to compare with; {remedy})")
    if protocol.design:
        arms = _rows(file, arms, protocol.design.factors)
    for axis_name in protocol.vary:
        if axis_name not in protocol.axes:
            raise file.error(["vary"], unknown_name("axis", axis_name, protocol.axes))
        for name in protocol.axes[axis_name].levels:
            _variant(file, arms, {axis_name: name})
    for name, arm in arms.items():
        if against := arm.definition.against:
            _check_baseline(file, arms, name, against, ("arms", name, "against"))
        for budget_name in arm.definition.budgets:
            keys = ("arms", name, "budgets")
            if name == protocol.reference:
                raise file.error(keys, "the reference is in every budget; remove this key")
            if budget_name not in protocol.budgets:
                raise file.error(keys, unknown_name("budget", budget_name, protocol.budgets))
    for budget_name, budget in protocol.budgets.items():
        for name, against in budget.against.items():
            if name not in arms:
                raise file.error(
                    ("budgets", budget_name, "against"), unknown_name("arm", name, arms)
                )
            _check_baseline(file, arms, name, against, ("budgets", budget_name, "against", name))
    return arms


def _rows(
    file: ProtocolFile, named: dict[str, ExpandedArm], factors: Mapping[str, str]
) -> dict[str, ExpandedArm]:
    protocol = file.protocol
    bases = {arm.definition.base for arm in named.values()}
    others = [("arms", name) for name in named if name not in (protocol.reference, *bases)]
    for keys in [("vary",)] if protocol.vary else others:
        problem = "a design's rows take the place of every arm but the reference"
        raise file.error(keys, f"{problem}; remove this, or give it a protocol of its own")
    _check_levels(file, factors, ("design", "factors"))
    reference = named[protocol.reference]
    own = {name: axis.code for name, axis in protocol.axes.items()} | reference.levels
    rows = {protocol.reference: reference}
    for number, levels in enumerate(row_levels(file, own)[1:], start=2):
        if (name := f"row-{number:02}") in named:
            raise file.error(
                ("arms", name), "the design makes an arm of this name; rename this one"
            )
        definition = ArmDefinition.model_construct(
            description=", ".join(map("=".join, levels.items())) or "as the reference",
            base=protocol.reference,
            levels=levels,
            backend=reference.definition.backend,
        )
        _add(file, rows, name, definition)
    return rows


def _check_baseline(
    file: ProtocolFile, arms: Mapping[str, ExpandedArm], name: str, against: str, keys: Keys
) -> None:
    if against not in (others := [other for other in arms if other != name]):
        raise file.error(keys, unknown_name("arm", against, others))
    has, needs = arms[against].definition.budgets, arms[name].definition.budgets
    if has and not (needs and set(needs) <= set(has)):
        raise file.error(keys, f"{against} is not in every budget that {name} is in")


def level_patches(file: ProtocolFile, levels: Mapping[str, str]) -> list[PlacedPatch]:
    axes = file.protocol.axes
    return [
        (f"{file.source}: axes.{axis}.levels.{level}", axes[axis].levels[level])
        for axis, level in levels.items()
    ]


def check_levels_hold(
    file: ProtocolFile, name: str, arm: ExpandedArm, patches: Sequence[PlacedPatch]
) -> None:
    """Refuse an arm that would train something else than the levels that it is reported under."""
    applied = {
        keys: (origin, value) for origin, patch in patches for keys, value in patch.values().items()
    }
    for axis_name, level in (arm.definition.levels | arm.levels).items():
        axis = file.protocol.axes[axis_name]
        wanted = axis.levels[level].values()
        # The code's level sets nothing, so it holds only if nothing sets what its rivals set.
        rivals = axis.levels.values() if level == axis.code else ()
        for keys in (*wanted, *(keys for rival in rivals for keys in rival.values())):
            if keys in applied and applied[keys][1] != wanted.get(keys):
                place = applied[keys][0].removeprefix(f"{file.source}: ")
                problem = f"{place} sets {dotted(keys)}, which undoes {axis_name}={level}"
                raise file.error(("arms", name), f"{problem}; remove one of the two")


def _check_levels(file: ProtocolFile, levels: Mapping[str, str], keys: Keys) -> None:
    axes = file.protocol.axes
    for axis, level in levels.items():
        if axis not in axes:
            raise file.error(keys, unknown_name("axis", axis, axes))
        if level not in axes[axis].levels:
            raise file.error((*keys, axis), unknown_name("level", level, axes[axis].levels))


def _departures(file: ProtocolFile, levels: Mapping[str, str]) -> dict[str, str]:
    axes = file.protocol.axes
    return {axis: level for axis, level in levels.items() if level != axes[axis].code}


def _add(
    file: ProtocolFile, arms: dict[str, ExpandedArm], name: str, definition: ArmDefinition
) -> None:
    if len(arms) == limits.ARMS:
        raise file.error(["arms"], f"more than the limit of {limits.ARMS} arms")
    _check_levels(file, definition.levels, ("arms", name, "levels"))
    levels = dict(definition.levels)
    patches: tuple[PlacedPatch, ...] = ()
    if definition.base is not None:
        if definition.base not in arms:
            problem = unknown_name("earlier arm", definition.base, arms)
            raise file.error(("arms", name, "base"), problem)
        levels, patches = arms[definition.base].levels | levels, arms[definition.base].own_patches
    if any(getattr(definition, section) for section in Patch.model_fields):
        patches += ((f"{file.source}: arms.{name}", definition),)
    arms[name] = ExpandedArm(definition, _departures(file, levels), patches)


def _variant(
    file: ProtocolFile,
    arms: dict[str, ExpandedArm],
    levels: Mapping[str, str],
    *,
    with_needs: bool = True,
) -> str:
    """The arm that is the reference with these levels, added if the protocol has none."""
    protocol = file.protocol
    reference = arms[protocol.reference]
    chosen = [protocol.axes[axis].levels[level] for axis, level in levels.items()]
    needs = {axis: need for level in chosen for axis, need in level.needs.items() if with_needs}
    wanted = _departures(file, {**reference.levels, **needs, **levels})
    for name, arm in arms.items():
        plain = arm.own_patches == reference.own_patches and arm.definition.backend == "same"
        # An arm with a name and purpose of its own stands in only if that is the axis's name.
        stands_in = name in (protocol.reference, *levels) or "=" in name
        if plain and stands_in and arm.levels == wanted and not arm.definition.budgets:
            return name
    name = ",".join(f"{axis}={level}" for axis, level in levels.items())
    if name in arms:
        raise file.error(("arms", name), "'vary' makes an arm of this name; rename this one")
    definition = ArmDefinition.model_construct(
        description="; ".join(level.description for level in chosen),
        base=protocol.reference,
        levels={**needs, **levels},
        against=_variant(file, arms, needs, with_needs=False) if needs else None,
    )
    _add(file, arms, name, definition)
    return name
