"""Which side files a trial keeps beside its record."""

from collections.abc import Sequence

from audit.analysis.selection import select
from audit.schema import Frozen
from audit.store.record import Evaluation
from audit.study.settings import Rule
from audit.study.study import Arm, Study


class Keeping(Frozen):
    scores: bool = False
    """Class scores at the checkpoints that an ensemble can take."""
    weights: bool = False
    """All weights, at every selected checkpoint."""
    models: frozenset[Rule] = frozenset()
    """For a full-length trial: the rules at whose checkpoints it keeps its model, and scores its
    training set. Such a trial also keeps all class scores at every selected checkpoint."""
    classifiers: frozenset[Rule] = frozenset()
    """The rules at whose checkpoints it keeps its classifier, if it keeps no other weights."""

    def model_steps(self, evaluations: Sequence[Evaluation]) -> list[int]:
        return _steps(self.models, evaluations)

    def classifier_steps(self, evaluations: Sequence[Evaluation]) -> list[int]:
        return [] if self.weights or self.models else _steps(self.classifiers, evaluations)


def _steps(rules: frozenset[Rule], evaluations: Sequence[Evaluation]) -> list[int]:
    return sorted({found.step for rule in rules if (found := select(evaluations, rule))})


def model_rule(study: Study, arm: Arm) -> Rule | None:
    """None unless the arm runs to its schedule's end, scored every epoch. A holdout chooses."""
    if study.budget.evaluate != "every-epoch" or arm.stopped_early:
        return None
    return "best-validation" if arm.trial.data_settings.holdout else arm.settings.analysis.selection


def weights_rule(study: Study, arm: Arm) -> Rule:
    """The one that picks the weights which stand for the arm. A holdout spares the test set."""
    own, holdout = arm.settings.analysis.selection, arm.trial.data_settings.holdout
    shorter = "best-validation" if holdout and own == "best-test" else own
    return model_rule(study, arm) or shorter
