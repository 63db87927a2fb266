"""The first screen is true, and readable by someone who knows only the paper."""

import re

from audit.analysis.findings import analyse
from audit.report.document import Document
from audit.report.provenance import gather_provenance
from audit.report.render import render_html
from audit.report.sections import summary
from audit.store.evidence import Evidence
from tests.report.made_up import World, fill, full_length, study
from tests.report.reading import text_of

EXACT = {"seed_noise": 0, "trial_noise": 0, "scores": False}


def screen(root):
    """The summary's sentences, and its tables."""
    evidence = Evidence([root])
    findings = analyse(evidence)
    section = summary.section(findings, gather_provenance(findings, evidence))
    return text_of(render_html(Document("", "", [section]))).split("Claims that need no training")


def test_long_runs_stand_beside_the_authors_log(tmp_path):
    fill(tmp_path, study(), range(3), ["code", "reported", "paper"], World(2.3, **EXACT))
    for backend, error in (("torch", 0.4), ("tensorflow", 0.5)):
        long = study(budget="paper", backend=backend, epochs=20)
        fill(tmp_path, long, [0], ["reported-holdout"], World(error, **EXACT))
    sentences, tables = screen(tmp_path)
    assert "After 20 of 100 epochs" in sentences
    assert "0.40 % (PyTorch, 1 trial) and 0.50 % (TensorFlow, 1 trial)" in sentences
    assert "not known to be among the paper's runs, logs 0.61 %" in sentences
    assert "its best until then is 0.42 %" in sentences
    assert re.search(
        r"best of 20 checkpoints .* points \(PyTorch\) and .* \(TensorFlow\)", sentences
    )
    assert not re.search(r"-discrepancies|reported-|best-|\barm\b|paper budget", sentences)
    # The shorter run must not stand for the code's way of picking checkpoints.
    assert "So far 2.30 %" not in tables.partition("MNIST ensemble error")[0]
    assert all(f"1 trial, exploratory, {name}" in tables for name in ("PyTorch", "TensorFlow"))


def test_too_few_full_length_trials_are_shown_and_decide_nothing(tmp_path):
    world = World(0.3, {"reported-holdout": 0.1}, **EXACT)
    fill(tmp_path, full_length(), [0], ["reported", "reported-holdout"], world)
    sentences, _ = screen(tmp_path)
    assert re.search(
        r"After full training, our MNIST error is 0.30 % \([^)]*1 trial[^)]*on the test set\) and "
        r"0.40 % \([^)]*held-out data\). These are too few trials to judge the published 0.26 %",
        sentences,
    )
    assert "nor refuted: we have 1 of the 6 full-length trials needed" in sentences
    fill(tmp_path, full_length(), None, ["reported", "reported-holdout"], world)
    assert "too few trials to judge" not in screen(tmp_path)[0]


def test_never_run_is_told_from_run_too_briefly(tmp_path):
    fill(tmp_path, study(budget="quick"), world=World(6, **EXACT))
    fill(tmp_path, study("routing-ablation", "quick"), world=World(85, **EXACT))
    waiting = World(absent=[(arm, 0) for arm in study("mnist-ablations").arms], **EXACT)
    fill(tmp_path, study("mnist-ablations"), [0], world=waiting)
    sentences, _ = screen(tmp_path)
    for phrase in (
        "(0.16 %) are neither confirmed nor refuted: our runs stopped before the end of training",
        "(5.1 %) and 2 ensemble errors are neither confirmed nor refuted: we have no finished run",
        "too briefly to judge: the paper–code differences on MNIST (2 of the 10 seeds needed) and "
        "the variants of CapsNet's dynamic routing (near chance after 100 steps).",
        "not finished: the ablations of Efficient-CapsNet.",
        "Never run: the paper–code differences on smallNORB and those on MultiMNIST.",
    ):
        assert phrase in sentences


def test_what_any_study_measured_is_not_called_unmeasured(tmp_path):
    fill(tmp_path, study(budget="quick"), world=World(6, **EXACT))
    assert "learning-rate decay" in screen(tmp_path)[0]
    fill(tmp_path, study(), range(10), ["code", "paper"], World(**EXACT))
    fill(tmp_path, study(budget="paper", epochs=2), [0], ["code", "lr_decay=0.98"], World(**EXACT))
    sentences, _ = screen(tmp_path)
    assert "learning-rate decay" not in sentences
    assert "briefly to judge: the paper–code differences on MNIST (some of them;" in sentences
    assert "Never run: the paper–code differences on smallNORB" in sentences
