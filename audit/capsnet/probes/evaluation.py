"""Scores one weights file on a test set."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from audit.capsnet.probes.probe import Prober, Progress, Setup, unreported
from audit.capsnet.probes.routing import routing_summary
from audit.capsnet.stored import WeightsScore
from audit.capsnet.weights.reading import Weights
from audit.data.registry import DATASETS
from audit.runner.trial.scoring import is_detailed, joined, outcome_of, score_patches
from audit.study.patching import data_settings
from implementations.interface import Array


def evaluate(
    weights: Weights, prober: Prober, progress: Progress = unreported, *, keep_scores: bool = False
) -> tuple[WeightsScore, Array | None]:
    """With `keep_scores`, also the capsule lengths (examples, classes), in the test set's order."""
    probe = prober.probe(weights)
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
    routing = routing_summary(probe, network)
    score = WeightsScore(
        subject=probe.subject, metric=probe.metric, outcome=outcome, routing=routing
    )
    return score, kept


class PartScore(NamedTuple):
    title: str
    errors: int
    examples: int


def part_scores(score: WeightsScore, setup: Setup) -> list[PartScore]:
    """The errors in each part of the test set that the data set names, as QMNIST's has two."""
    subject, wrong = score.subject, score.outcome.wrong
    settings = data_settings(subject.data.name, subject.data_settings)
    parts = DATASETS[subject.data.name].test_parts(setup.data_dir, settings)
    return [
        PartScore(title, int(np.isin(positions, wrong).sum()), len(positions))
        for title, positions in parts.items()
        if wrong is not None and len(positions)
    ]
