"""Trained networks with their routing switched, and ensembles with other members."""

import numpy as np
import pytest

from audit.capsnet.analysis.findings import analyse
from audit.capsnet.analysis.reliance import SWITCHES
from audit.capsnet.stored import WEIGHTS_SCORE, RoutingSummary, WeightsFile, WeightsScore
from audit.store.evidence import Evidence
from audit.store.record import RECORD, Evaluation
from audit.store.side_files import SCORES, pack_scores
from tests.report.made_up import World, equivariance, fill, full_length, outcome, record
from tests.report.reading import misleading_links, page_text, table, written_quickly

pytestmark = pytest.mark.slow

MADE = full_length(trials=30, looks=(10, 20, 30))
TRIAL = MADE.arms["reported"].trial
RELEASED = WeightsFile(name="a.h5", sha256="0", format="keras", released=True)


def score_four_ways(store, subject, wrong, prior=-0.1):
    routing = RoutingSummary(
        examples=500, log_prior=prior, true_coupling=0.3, primary_length=0.99, saturated=0.9
    )
    for count, switched in zip(wrong, SWITCHES.values(), strict=False):
        score = WeightsScore(
            subject=subject.model_copy(update={"switched": switched}),
            metric="per-object",
            outcome=outcome(range(count), 10_000),
            routing=None if switched else routing,
        )
        store.write(WEIGHTS_SCORE, f"{score.subject.key()}-{subject.weights.step}", score)


@pytest.mark.parametrize("prior", [-0.1, 0.1])
def test_the_table_is_over_the_seeds_that_were_scored_all_four_ways(tmp_path, prior):
    store = fill(tmp_path, MADE, range(3), ["reported"], World(0.26, trial_noise=0, scores=False))
    for seed, wrong in enumerate(([20, 30, 40, 5000], [40, 50, 60, 7000], [90, 90, 90])):
        for step in TRIAL.evaluation_steps:
            score_four_ways(
                store, equivariance(MADE, "reported", 0.9, seed, step).subject, wrong, prior
            )
    subject = equivariance(MADE, "reported", 0.9).subject.model_copy(update={"weights": RELEASED})
    score_four_ways(store, subject, [1, 2, 3, 4], prior)
    out = written_quickly([tmp_path], tmp_path / "out")
    columns = (
        "Coupling",
        "Log priors",
        "MNIST, our 2 full-length seeds",
        "MNIST, released weights",
    )
    assert [[row[name] for name in columns] for row in table(out, "routing-switched")] == [
        ["self-attention", "kept", "0.3", "0.01"],
        ["self-attention", "removed", "0.4", "0.02"],
        ["uniform", "removed", "0.5", "0.03"],
        ["uniform", "kept", "60", "0.04"],
    ]
    assert ("artefact" in page_text(out)) == (prior < 0)
    assert "90 % are longer than 0.99" in page_text(out)
    assert not misleading_links(out)


def test_a_uniform_coupling_is_never_quoted_alone(tmp_path):
    store = fill(tmp_path, MADE, [], ["reported"])
    subject = equivariance(MADE, "reported", 0.9).subject.model_copy(update={"weights": RELEASED})
    for wrong, switched in ((30, {}), (900, {"coupling": "uniform"})):
        asked = subject.model_copy(update={"switched": switched})
        score = WeightsScore(
            subject=asked, metric="per-object", outcome=outcome(range(wrong), 10_000)
        )
        store.write(WEIGHTS_SCORE, str(wrong), score)
    text = page_text(written_quickly([tmp_path], tmp_path / "out"))
    assert ("0.30 % error" in text, "9.00" in text) == (True, False)


def test_an_ensembles_error_by_threshold_and_by_vote(tmp_path):
    absent = World(absent=tuple(("reported", seed) for seed in range(3)))
    store = fill(tmp_path, MADE, range(3), ["reported"], absent)
    # The last seed is so sure of its mistakes that it outweighs the others, but not their votes.
    for seed, (wrong, length) in enumerate((([0], 0.6), ([1, 2], 0.6), ([0, 3, 4], 5))):
        scores = np.tile(np.eye(10, dtype=np.float32)[0] * 0.9, (10_000, 1))
        scores[wrong, :2] = 0, length
        views = {"test": outcome(wrong, 10_000)}
        evaluations = [Evaluation(step=step, views=views) for step in TRIAL.evaluation_steps]
        kept = pack_scores(
            {("test", evaluations[0].step): scores}, {"test": np.zeros((10_000, 1), int)}
        )
        trial = TRIAL.with_seed(seed)
        store.write(RECORD, trial.id, record(trial, evaluations), {SCORES: kept})
    found = analyse(Evidence([tmp_path])).observations["mnist-error"].membership
    assert [(t.at_most, t.members, t.error, t.by_vote) for t in found.thresholds] == [
        (0.02, 2, 0, 0),
        (0.03, 3, 0.03, 0.01),
    ]
    assert found.pooled is None
