"""Scores one weights file on a test set."""

from functools import reduce

import numpy as np

from audit.probes.probe import Progress, Setup, open_probe, unreported
from audit.probes.weights import Weights
from audit.runner.trial.scoring import is_detailed, joined, outcome_of, score_patches
from audit.store.probes import WeightsScore
from implementations.interface import Array


def evaluate(
    weights: Weights, setup: Setup, progress: Progress = unreported, *, keep_scores: bool = False
) -> tuple[WeightsScore, Array | None]:
    """With `keep_scores`, also the capsule lengths (examples, classes), in the test set's order."""
    with open_probe(weights, setup) as probe:
        view, network = probe.view, probe.build()
        shape = (view.examples, probe.subject.model.classes)
        kept = np.empty(shape, np.float32) if keep_scores else None
        outcomes, done = [], 0
        for index in range(view.chunks):
            images, labels = view.chunk(index)
            scores = probe.finite(score_patches(network, images))
            outcomes.append(outcome_of(scores, labels, detailed=is_detailed(view)))
            if kept is not None:
                kept[done : done + len(scores)] = scores
            progress(done := done + len(scores), view.examples)
    outcome = reduce(joined, outcomes)
    return WeightsScore(subject=probe.subject, metric=probe.metric, outcome=outcome), kept
