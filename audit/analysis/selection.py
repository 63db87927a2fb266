"""The rules that pick one of a trial's checkpoints."""

from collections.abc import Sequence

from audit.store.record import Evaluation
from audit.study.settings import Rule

RULES: tuple[Rule, ...] = ("best-test", "best-validation", "last")


def select(evaluations: Sequence[Evaluation], rule: Rule) -> Evaluation | None:
    """The earliest checkpoint wins ties. None where the rule has nothing to go by."""
    if rule == "last":
        return evaluations[-1] if evaluations else None
    view = "test" if rule == "best-test" else "validation"
    candidates = [evaluation for evaluation in evaluations if view in evaluation.views]
    return min(candidates, key=lambda evaluation: evaluation.views[view].missed, default=None)


def selected_steps(evaluations: Sequence[Evaluation]) -> list[int]:
    """The checkpoints that some rule picks, in order."""
    return sorted({chosen.step for rule in RULES if (chosen := select(evaluations, rule))})


def ensemble_steps(evaluations: Sequence[Evaluation]) -> list[int]:
    """The checkpoints that an ensemble can take. With a holdout, only the holdout's choice."""
    chosen = select(evaluations, "best-validation")
    return [chosen.step] if chosen else selected_steps(evaluations)
