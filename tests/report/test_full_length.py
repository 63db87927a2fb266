"""What the report says once full-length trials are stored, and the rules that it cites."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from audit import api
from audit.capsnet.analysis.findings import analyse
from audit.capsnet.paper import load_paper
from audit.capsnet.report.figures import CapsNetGallery
from audit.capsnet.stored import EQUIVARIANCE
from audit.store.evidence import Evidence
from audit.store.record import RECORD, Evaluation
from tests.report.made_up import World, equivariance, fill, full_length, outcome, record, study
from tests.report.reading import misleading_links, page_text, table, written_quickly

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
MADE = full_length(trials=30, looks=(10, 20, 30))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("full-length")
    late = (("reported", 3),)
    world = World(0.255, seed_noise=0.005, trial_noise=0.005, diverged_late=late)
    store = fill(root / "store", MADE, range(30), ["reported"], world)
    world = World(0.3, seed_noise=0.005, trial_noise=0.02)
    fill(root / "store", MADE, range(12), ["reported-holdout"], world)
    for seed in range(2):
        for step in MADE.arms["reported"].trial.evaluation_steps:
            probe = equivariance(MADE, "reported", 0.9, seed, step)
            store.write(EQUIVARIANCE, f"{seed}-{step}", probe)
    out = written_quickly([store.root], root / "out")
    results = json.loads((root / "out" / "results.json").read_text("utf-8"))
    return results, page_text(out) + page_text(out, "appendix.html"), store.root


def test_a_verdict_names_its_look_and_its_diverged_trials(report):
    _, text, _ = report
    assert "0.26 % hold? Reproduced." in text
    assert re.search(r"1 diverged; without it, .* 30 reproduced decided at 10 seeds", text)
    assert load_paper().preregistration.commit[:12] in text


def test_links_lead_to_just_the_seeds_behind_their_figure(tmp_path):
    """Seeds past the plan and a diverged one count in some figures, and not in others."""
    world = World(0.26, seed_noise=0.03, trial_noise=0.03, diverged_late=(("reported", 3),))
    fill(tmp_path, MADE, range(32), ["reported", "reported-holdout"], world)
    out = written_quickly([tmp_path], tmp_path / "out")
    assert not misleading_links(out)
    rows = [row for row in table(out, "*-paper-seeds") if row["Arm"] == "reported"]
    best = [row["Seeds"] for row in rows if row["Checkpoint"] == "best-test"]
    assert best == ["0–31", "0–29", "0–2, 4–29"]
    for row in rows:
        seeds = [float(cell) for name, cell in row.items() if "Errors" in name and cell]
        assert sum(seeds) / len(seeds) == pytest.approx(float(row["Mean"]), rel=1e-5)


def test_a_study_has_one_command_though_it_awaits_more_seeds(tmp_path):
    absent = tuple(("reported", seed) for seed in range(10, 30))
    fill(tmp_path, MADE, range(30), ["reported"], World(0.26, absent=absent, scores=False))
    out = written_quickly([tmp_path], tmp_path / "out")
    text = page_text(out) + page_text(out, "appendix.html")
    assert set(re.findall(r"--arm reported (\S* ?\S*) ?--backend", text)) == {"--trials 10"}


def test_the_two_costs_of_the_holdout_are_given_apart(report):
    results, text, store = report
    (costs,) = results["studies"][0]["holdout_costs"]
    table = api.load_results(store).query("seed < 12")
    means = table.groupby(["arm", "selection"]).error_percent.mean()
    held = means["reported-holdout"]
    assert costs["selection"]["mean"] == pytest.approx(held["best-validation"] - held["best-test"])
    assert costs["data"]["mean"] == pytest.approx(
        held["best-test"] - means["reported", "best-test"]
    )
    assert f"Training on fewer digits costs {costs['data']['mean']:+.3f} points" in text


def test_the_ensemble_has_a_prediction_interval_and_a_diverged_member(report):
    results, text, _ = report
    found = results["claims"]["mnist-ensemble"]["first"]
    measured, reruns = found["measured"], found["prediction"]["interval"]
    widths = [bounds["high"] - bounds["low"] for bounds in (reruns, measured["interval"])]
    assert (measured["n"], found["obstacles"]) == (30, [])
    assert widths[0] == pytest.approx(2**0.5 * widths[1], rel=1e-4)
    assert widths[0] > 0
    assert found["prediction"]["holds_published"] == (reruns["low"] <= 0.16 <= reruns["high"])
    assert "our 95 % prediction interval for one rerun" in text


def test_the_test_set_does_not_size_the_ensemble_that_leaves_it_out(tmp_path):
    world = World(0.25, seed_noise=0.02, trial_noise=0)
    fill(tmp_path, MADE, range(12), ["reported-holdout"], world)
    findings = analyse(Evidence([tmp_path]))
    formed = findings.leading[0].ensembles["reported-holdout"]
    assert formed.equal_size.members == formed.paper_rule.members > 4
    assert formed.without_test.members == findings.claims["mnist-ensemble"].second.members == 4


def test_two_components_come_from_each_seeds_selected_weights(report):
    results, text, _ = report
    share = results["observations"]["mnist-error"]["two_components"]["rotation"]
    assert (share["n"], share["mean"]) == (2, pytest.approx(99))
    assert re.search("99.00 % [^%]*for rotation", text)


def test_figures_from_one_whole_trial(tmp_path):
    made = study(budget="paper")
    store = fill(tmp_path, made, [0], ["reported"], World(absent=(("reported", 0),)))
    trial = made.arms["reported"].trial
    # The best epoch is the 50th, with two disputed digits among 20. The last ten average 34.5.
    wrong = [range(50)] * 90 + [range(count) for count in range(30, 40)]
    wrong[49] = [*range(18), 947, 9729]
    evaluations = [
        Evaluation(step=step, views={"test": outcome(own, 10_000)})
        for step, own in zip(trial.evaluation_steps, wrong, strict=True)
    ]
    training = {"training_errors": {evaluations[49].step: outcome(range(30), 60_000)}}
    store.write(RECORD, trial.id, record(trial, evaluations).model_copy(update=training))
    findings = analyse(Evidence([tmp_path]))
    (optimism,), seen = findings.leading[0].optimism, findings.observations["mnist-error"]
    assert (optimism.last_gap.mean, optimism.last_epochs_gap.mean) == pytest.approx((0.19, 0.145))
    assert (seen.fit.training.mean, seen.fit.test.mean) == pytest.approx((0.05, 0.2))
    assert (seen.disputed.wrong.mean, seen.disputed.disputed.mean) == (20, 2)
    assert [position for position, n in seen.disputed.missed_by.items() if n] == [947, 9729]
    out = written_quickly([tmp_path], tmp_path / "out")
    assert "0.05 % error on the unaugmented training set, against 0.20 %" in page_text(out)
    assert [row["Position"] for row in table(out, "hard-digits") if row["Label"]] == ["947", "9729"]


def test_the_digits_that_most_seeds_miss_are_drawn_with_disputed_labels_marked(tmp_path):
    absent = World(absent=tuple(("reported", seed) for seed in range(4)))
    store = fill(tmp_path, MADE, range(4), ["reported"], absent)
    for seed, wrong in enumerate(([5, 6, 947], [5, 6, 947], [5, 7, 947], [8, 9, 947])):
        trial = MADE.arms["reported"].trial.with_seed(seed)
        views = {"test": outcome(wrong, 10_000)}
        evaluations = [Evaluation(step=step, views=views) for step in trial.evaluation_steps]
        store.write(RECORD, trial.id, record(trial, evaluations))
    hard = analyse(Evidence([tmp_path])).observations["mnist-error"].disputed.missed_by_most
    assert [(each.position, each.missed_by) for each in hard] == [(947, 4), (5, 3)]
    gallery = CapsNetGallery()
    gallery.digits("hard", "Title", hard)
    labels = re.findall(r">([^<>]+)</text>", gallery.pictures()["hard"].svg)
    assert labels == ["8*→0", "#947", "1→0", "#5", "Title"]


def test_the_cited_commit_added_the_preregistration():
    cited = load_paper().preregistration
    if not ((ROOT / ".git").exists() and shutil.which("git")):
        pytest.skip("not a git checkout")
    command = ["git", "log", "--diff-filter=A", "--format=%H %P", "--", cited.page]
    added = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    if len(commits := added.stdout.split()) < 2:
        pytest.skip("the history is cut off before the page was added")
    assert commits[0] == cited.commit
