"""A design's effects, trials and gaps in the reports, from made-up records."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from audit.study.loading import load_protocol
from audit.study.resolution import resolve_study
from tests.report.made_up import World, fill, full_length, study
from tests.report.reading import (
    broken_links,
    misleading_links,
    page_text,
    table,
    unfit_exports,
    written_quickly,
)
from tests.report.test_first_page import EVIDENCE, asked_by

pytestmark = pytest.mark.slow

STANDARD = study("mnist-factorial", "standard")
FULL = full_length("mnist-factorial", trials=1, backend="tensorflow")
EFFECTS = {"norm_order=before-activation": 0.6, "augmentation=byerly": -0.5}
LATE_EFFECTS = {"norm_order=before-activation": 0.1, "augmentation=byerly": 0.1}


def reported(root, made=STANDARD, repeats=None, **world):
    fill(root, made, repeats, world=World(**{"effects": EFFECTS} | world))
    out = written_quickly([root], root / "out", made.protocol)
    assert broken_links(out) + misleading_links(out) + unfit_exports(out) == []
    return out, json.loads((out / "results.json").read_text())["studies"][0]


def test_effects_are_differences_of_means_and_appear_as_other_effects_do(tmp_path):
    out, found = reported(tmp_path)
    rows, effects = found["design"]["rows"], found["effects"]
    assert [row["seed"] for row in rows] == list(range(100, 148))
    assert (rows[0]["arm"], rows[0]["levels"]["stem_stride"]) == ("code", "2")
    trials = {int(row["seed"]): float(row["error_percent"]) for row in table(out, "../trials")}
    tested = {name: effect for name, effect in effects.items() if effect["state"] == "tested"}
    for name, effect in tested.items():
        axis, level = name.split("=")
        sides = [
            [trials[r["seed"]] for r in rows if (r["levels"][axis] == level) == s] for s in (1, 0)
        ]
        assert effect["difference"]["mean"] == pytest.approx(np.mean(sides[0]) - np.mean(sides[1]))
        assert effect["difference"]["degrees_of_freedom"] == 37
    directions = {
        name: e["direction"] for name, e in tested.items() if e["direction"] != "not shown"
    }
    assert directions == {"norm_order=before-activation": "raises", "augmentation=byerly": "lowers"}
    smallest = tested["norm_order=before-activation"]
    assert smallest["adjusted_p_value"] == pytest.approx(10 * smallest["p_value"], rel=1e-6)
    assert len(table(out, "*-standard-effects")) == len(tested) == 7
    waiting = {row["Factor"]: row["Why"].split()[-1] for row in table(out, "*-without-effect")}
    assert waiting == {"epochs=100": "101", "lr_decay=0.98": "2", "lr_floor=none": "77"}
    assert "average over the other factors" in page_text(out)
    assert (out / "figures/mnist-factorial-standard-trials.svg").exists()
    assert not found["exploratory"]


@pytest.mark.parametrize("state", ["absent", "unfinished"])
def test_nothing_is_estimated_while_a_row_is_missing(tmp_path, state):
    out, found = reported(tmp_path, **{state: [("row-07", 130)]})
    assert not any(effect["difference"] for effect in found["effects"].values())
    assert found["design"]["deviation"] is None
    assert re.search(r"No effect is estimated.*: row-07 \(seed 130\)\.", page_text(out))
    assert not [*out.glob("*/*-effects.*"), *out.glob("figures/*-trials.*")]


def test_a_diverged_trial_is_shown_and_effects_are_given_with_and_without_it(tmp_path):
    out, found = reported(tmp_path, diverged=[("row-02", 101)])
    effect = found["effects"]["augmentation=byerly"]
    assert effect["difference"]["mean"] == pytest.approx(-0.5 + 87.5 / 24, abs=0.2)
    assert effect["without_diverged"]["mean"] == pytest.approx(-0.5, abs=0.2)
    assert (effect["without_diverged"]["n"], effect["diverged_pairs"]) == (47, 1)
    assert "diverged" in table(out, "*-rows")[1]["Row: note"]
    assert page_text(out).count("without the diverged") == 7


@pytest.mark.parametrize("repeats", [[0], [0, 1], [1, 2], [0, 3]])
def test_the_commands_ask_for_exactly_its_trials(tmp_path, repeats):
    _, found = reported(tmp_path, repeats=repeats)
    asked = set().union(*(asked_by(command, tmp_path) for command in found["commands"]))
    assert asked == {path.stem for path in tmp_path.glob("records/*.json")}
    assert found["exploratory"] == (repeats != [0, 1])


def test_the_design_stands_beside_the_paired_effects_and_a_large_gap_is_marked(tmp_path):
    fill(tmp_path, STANDARD, world=World(effects=EFFECTS))
    paired = World(effects={"norm_order=before-activation": 0.6}, scores=False)
    fill(tmp_path, study(), world=paired)
    out = written_quickly([tmp_path], tmp_path / "out")
    rows = table(out, "*-beside-paired")
    assert len(rows) == 7
    assert [row["Change"][:10] for row in rows if row["Gap, in standard errors: note"]] == [
        "augmenting"
    ]
    assert "design" not in page_text(out)
    assert broken_links(out) + misleading_links(out) == []


def test_a_finished_full_length_design_leads_the_differences(tmp_path):
    fill(tmp_path, FULL, world=World(0.33, LATE_EFFECTS, 0, 0.02))
    out = written_quickly([tmp_path, EVIDENCE], tmp_path / "out")
    section = page_text(out).partition("3. Which")[2].partition("4. The claims")[0]
    assert re.search(
        "2 of 10 tested changes detectably moved the error: [^:]*“normalising", section
    )
    assert re.search(r"24 trials have 0\.\d\d to 0\.\d\d %.*seeds of section 1 alone span", section)
    assert "can act in only 18 of 24 rows" in section
    assert "The same direction shows at full length for “normalising" in section
    assert "The opposite one shows for “augmenting as Byerly" in section
    assert "no augmentation" not in section
    assert "no augmentation" in page_text(out, "appendix.html")
    assert all(
        row["best-test"] for row in table(out, "mnist-factorial-paper-tensorflow-statistics")
    )
    assert broken_links(out) + misleading_links(out) + unfit_exports(out) == []


@pytest.mark.parametrize("absent", [(), [("row-02", 125)]], ids=["a repeat", "part of one"])
def test_trials_past_the_registered_plan_change_nothing(tmp_path, absent):
    _, planned = reported(tmp_path, FULL)
    out, found = reported(tmp_path, FULL, [1], absent=absent)
    assert (found["effects"], found["design"]) == (planned["effects"], planned["design"])
    assert f"not counted: {24 - len(absent)} trials" in page_text(out)
    _, alone = reported(tmp_path / "alone", FULL, [1])
    assert not any(effect["difference"] for effect in alone["effects"].values())


def test_rows_that_have_not_learnt_are_named(tmp_path):
    out, found = reported(tmp_path, effects={"stem_stride=1": 85})
    assert found["effects"]["stem_stride=1"]["state"] == "too-short"
    assert "near chance: row-05, row-06" in page_text(out)
    everyone = [(arm, STANDARD.seed(arm, 0)) for arm in STANDARD.arms]
    out, _ = reported(tmp_path / "all", repeats=[0], diverged=everyone)
    assert "All 24 trials diverged" in page_text(out)


def test_an_unfinished_full_length_design_says_only_that(tmp_path):
    fill(tmp_path, FULL, world=World(0.33, absent=[("row-24", 123)]))
    out = written_quickly([tmp_path], tmp_path / "out")
    assert "design has 23 of its 24 trials, and no estimate" in page_text(out)
    assert "row-24 (seed 123)" in page_text(out, "appendix.html")
    assert not broken_links(out)


PAPER = """
dataset = "mnist"
paper.title = "A paper"
claims.error = { value = 2.3, margin = 0.5, arm = "code" }
settings.training.epochs = 2
design.factors = { rate = "high", batch = "large" }
axes.rate = { code = "low", levels.low = {}, levels.high.training.learning_rate = 0.01 }
axes.batch = { code = "small", levels.small = {}, levels.large.training.batch_size = 64 }
budgets.paper = { trials = 4, margin = 0.3 }
"""


def test_another_paper_s_claim_is_judged_on_the_first_row(tmp_path):
    Path(file := tmp_path / "theirs.toml").write_text(PAPER)
    made = resolve_study(load_protocol(file))
    out, _ = reported(tmp_path, made, effects={"rate=high": 1})
    claim = json.loads((out / "results.json").read_text())["claims"]["error"]["first"]
    assert (claim["verdict"], claim["measured"]["n"]) == ("reproduced", 4)
    cells = {row["What"]: row for row in table(out, "differences")}
    assert float(cells["rate"]["Effect of switching"]) == pytest.approx(1, abs=0.2)
    out, _ = reported(tmp_path / "part", made, absent=[("code", 16)])
    assert re.search(r"waits for seed 16\..*code \(seed 16\)", page_text(out))
