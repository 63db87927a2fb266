"""Among the results on weights files, those on the checkpoints that an arm's rule selects."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from audit.analysis.results import ArmResults
from audit.capsnet.stored import Equivariance, WeightsScore

Result = TypeVar("Result", Equivariance, WeightsScore)


def at_selected(
    arm: ArmResults, results: Iterable[Result], switched: Mapping[str, str]
) -> dict[int, Result]:
    """By seed: those with just these switches, on the whole official test set."""
    by_weights = {
        (subject.weights.trial.id, subject.weights.step): result
        for result in results
        if (subject := result.subject).weights.trial
        if subject.whole_test and subject.data.canonical and subject.switched == switched
    }
    return {
        seed: by_weights[trial.found.key, chosen.step]
        for seed, trial in arm.trials.items()
        if (chosen := trial.chosen(arm.setup.settings.analysis.selection))
        if (trial.found.key, chosen.step) in by_weights
    }
