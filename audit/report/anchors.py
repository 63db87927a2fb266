"""Where a linked number leads: to a row of the appendix that shows the same number."""

from collections.abc import Iterator

from audit.analysis.effects import Effect
from audit.analysis.factorial import effect_name
from audit.analysis.results import ArmResults, StudyResults
from audit.study.settings import Rule

SeedRow = tuple[ArmResults, Rule, str | None]
"""Some of an arm's trials, the rule, and the test view if it is not the arm's own."""


def seed_rows(results: StudyResults, name: str) -> dict[str, SeedRow]:
    """By anchor: each set of the arm's errors that a figure is the mean of, once."""
    groups = ([each.name for each in group] for group in results.alike_arms())
    number = next(n for n, names in enumerate(groups) if name in names)
    rows: dict[object, tuple[str, SeedRow]] = {}
    for suffix, row in _readings(results, name):
        if row[0].trials:
            rows.setdefault(_key(*row), (f"seeds-{results.name}-{number}-{suffix}", row))
    return dict(rows.values())


def seeds_anchor(
    results: StudyResults, arm: ArmResults, rule: Rule, view: str | None = None
) -> str:
    rows = seed_rows(results, arm.name)
    return next(anchor for anchor, row in rows.items() if _key(*row) == _key(arm, rule, view))


def effect_anchor(results: StudyResults, effect: Effect) -> str:
    """Arms that repeat a comparison share its row."""
    if factors := results.study.factors:
        names = [effect_name(*pair) for pair in factors.items()]
        return f"factor-{results.name}-{names.index(effect.arm)}"

    def readings(name: str) -> object:
        arm = results.arms[name]
        return arm.reading, results.arms[arm.setup.baseline or name].reading

    number = list(map(readings, results.arms)).index(readings(effect.arm))
    return f"pairs-{results.name}-{number}"


def _readings(results: StudyResults, name: str) -> Iterator[tuple[str, SeedRow]]:
    arm = results.arms[name]
    for rule in sorted(arm.rules, key=lambda rule: rule != "last"):
        yield rule, (arm, rule, None)
        yield f"{rule}-planned", (results.planned(name), rule, None)
    if arm.candidates > 1:
        yield "optimism", (results.counted(name).sound, "best-test", "test")


def _key(arm: ArmResults, rule: Rule, view: str | None) -> object:
    analysis = arm.setup.settings.analysis
    own = view is None or (analysis.view, analysis.metric) == (view, "per-object")
    return tuple(arm.trials), rule if arm.candidates > 1 else "last", None if own else view
