"""The figures that the README and the manual quote are those of the published records."""

import json
import re
from pathlib import Path
from statistics import fmean

import pytest

from audit.store.evidence import Evidence
from audit.study.loading import load_protocol
from audit.study.resolution import resolve_study
from tests.report.made_up import World, fill, full_length
from tests.report.reading import page_text, written_quickly
from tools.readme import with_findings

ROOT = Path(__file__).parents[1]
TABLE_EPOCHS = (1, 5, 10, 20, 29)
EPOCHS_11_TO_29 = slice(10, 29)


def on_one_line(page):
    return " ".join((ROOT / page).read_text(encoding="utf-8").split())


def published():
    return json.loads((ROOT / "reports/published/results.json").read_bytes())


def answers(results):
    marked = "<!-- answers, from tools/readme.md.j2 -->\n<!-- end -->"
    return [" ".join(item.split()) for item in with_findings(marked, results).split("\n- ")[1:]]


def finished(folder, effects, **more):
    """The last two answers, the studies and the report's section, once all trials are in."""
    world = World(0.33, effects, 0, 0.005, scores=False, **more)
    fill(folder, full_length(trials=10), arms=["reported", "reported-uniform"], world=world)
    fill(folder, full_length("mnist-factorial", trials=1), world=world)
    out = written_quickly([folder], folder / "out")
    found = json.loads((out / "results.json").read_bytes())
    made_up, results = {study["protocol"]: study for study in found["studies"]}, published()
    results["studies"] += [study | {"name": f"{name}-paper"} for name, study in made_up.items()]
    section = page_text(out).partition("3. Which")[2].partition("4. The claims")[0]
    return answers(results)[2:], made_up, section


def test_the_readme_is_written_from_the_published_results():
    """After changing the records or tools/readme.md.j2, run `make publish`."""
    readme, results = (ROOT / "README.md").read_text("utf-8"), published()
    assert with_findings(readme, results) == readme
    results["claims"]["mnist-error"]["first"]["measured"]["mean"] = 0.1234
    results["claims"]["mnist-parameters"]["counts"]["text"] = 5678
    assert re.search(r"0\.123\s+%.*5,678", with_findings(readme, results), re.DOTALL)


@pytest.mark.parametrize(
    ("effect", "routing", "differences"),
    [
        (0.2, "is a **detectable rise**.", "**1 of 10 detectably moved the error**"),
        (0.0, "is **negligible**.", "**none of 10 detectably moved the error**"),
    ],
)
def test_the_answers_follow_the_full_length_effects(tmp_path, effect, routing, differences):
    effects = {"reported-uniform": effect, "stem_stride=1": -effect}
    (third, fourth), made_up, section = finished(tmp_path, effects)
    mean = made_up["mnist-discrepancies"]["effects"]["reported-uniform"]["difference"]["mean"]
    assert f"by {mean:+.3f} points" in third.replace("−", "-")
    assert routing in third
    assert differences in fourth
    assert ("stride 1 throughout, as in the text, by −0." in fourth) == bool(effect)
    said = re.search(r"the paper's main idea, changes it by (\S+)", section)[1]
    assert float(said.replace("−", "-")) == pytest.approx(mean, abs=0.001)
    assert not re.search("(?i)neither paper|diverged", third + fourth + section)


def test_the_answers_name_diverged_trials_and_set_ups_that_the_paper_lacks(tmp_path):
    lost = (("reported-uniform", 3), ("row-05", 104))
    (third, fourth), _, section = finished(tmp_path / "a", {"reported-uniform": 0.2}, diverged=lost)
    assert re.search(r"undecided.* in 1 of the pairs, and the others give \+0\.(19|20)", third)
    assert "1 of the trials diverged" in fourth
    assert "can hide any effect" in section

    (_, fourth), _, section = finished(tmp_path / "b", {"norm_order=before-activation": 0.2})
    assert "normalising before the activation (which neither paper nor code has)" in fourth
    assert "Neither paper nor code has “normalising before the activation”." in section


@pytest.mark.parametrize(
    ("row", "arm", "extreme"),
    [
        ("our lowest seed in each column", "reported", min),
        ("our highest", "reported", max),
        ("our lowest with a holdout", "reported-holdout", min),
        ("our highest with a holdout", "reported-holdout", max),
    ],
)
def test_our_rows_beside_the_public_logs_follow_from_the_seeds_named(row, arm, extreme):
    page = on_one_line("docs/agreement.md")
    last_seed = int(re.search(r"seeds 0\u2013(\d+) of `reported`", page)[1])
    study = resolve_study(load_protocol("mnist-discrepancies"), "paper", None, "torch")
    trial, evidence = study.arms[arm].trial, Evidence([ROOT / "reports/evidence"])
    records = [evidence.record(trial.with_seed(seed).id).value for seed in range(last_seed + 1)]

    losses = [extreme(each.epoch_losses[epoch - 1] for each in records) for epoch in TABLE_EPOCHS]
    error = extreme(
        fmean(epoch.views["test"].error_percent for epoch in each.evaluations[EPOCHS_11_TO_29])
        for each in records
    )
    cells = [row, *(f"{loss:.4f}" for loss in losses), f"{error:.2f}"]
    assert f"| {' | '.join(cells)} |" in page


def test_the_first_page_gives_the_vote_of_the_members_that_the_paper_s_rule_takes():
    results = published()
    members = results["claims"]["mnist-ensemble"]["first"]["members"]
    thresholds = results["observations"]["mnist-error"]["membership"]["thresholds"]
    [vote] = (each["by_vote"] for each in thresholds if each["members"] == members)
    page = on_one_line("reports/published/README.md")
    assert f"vote of our best {members}, tried afterwards, has {vote:.2f} %" in page
