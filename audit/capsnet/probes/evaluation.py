"""Scores one weights file on a test set."""

from typing import NamedTuple

import numpy as np

from audit.capsnet.probes.probe import Prober, Progress, Setup, unreported
from audit.capsnet.probes.routing import routing_summary
from audit.capsnet.stored import WeightsScore
from audit.capsnet.weights.reading import Weights
from audit.data.registry import DATASETS
from audit.runner.trial.scoring import score_view
from audit.study.patching import data_settings
from implementations.interface import Array


def evaluate(
    weights: Weights, prober: Prober, progress: Progress = unreported, *, keep_scores: bool = False
) -> tuple[WeightsScore, Array | None]:
    """With `keep_scores`, also the capsule lengths (examples, classes), in the test set's order."""
    probe = prober.probe(weights)
    view, network = probe.view, probe.network
    shape = (view.examples, probe.subject.model.classes)
    kept = np.empty(shape, np.float32) if keep_scores else None
    for chunk in score_view(network, view):
        scores, outcome = probe.finite(chunk.scores), chunk.progress.so_far
        if kept is not None:
            kept[chunk.positions] = scores
        progress(outcome.examples, view.examples)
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
