"""How inspected weights were chosen among their trial's checkpoints."""

from dataclasses import dataclass

from audit.analysis.selection import RULES, select
from audit.capsnet.stored import WeightsFile
from audit.store.evidence import Evidence
from audit.store.record import Evaluation
from audit.study.settings import Rule


@dataclass(frozen=True)
class Choice:
    rules: tuple[Rule, ...]
    """Those that pick the weights' step. The file does not say which of them its user meant."""
    evaluations: tuple[Evaluation, ...]


def choice_of(weights: WeightsFile, evidence: Evidence) -> Choice | None:
    """None without the trial's record."""
    found = evidence.record(weights.trial.id) if weights.trial else None
    if found is None:
        return None
    evaluations = found.value.evaluations
    picked = {rule: chosen.step for rule in RULES if (chosen := select(evaluations, rule))}
    return Choice(tuple(rule for rule in picked if picked[rule] == weights.step), evaluations)
