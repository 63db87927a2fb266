"""The first page is true, short, and readable by someone who knows only the paper."""

import re
import shlex
from pathlib import Path

import pytest

from audit import api
from audit.capsnet.paper import load_paper
from audit.capsnet.stored import EQUIVARIANCE
from audit.cli import main
from audit.report.figures.plots import Scale
from tests.report.made_up import World, equivariance, fill, full_length, on_other_data, study
from tests.report.reading import broken_links, page_text, table, text_of, written_quickly

pytestmark = pytest.mark.slow

EXACT = {"seed_noise": 0, "trial_noise": 0, "scores": False}
MADE = full_length(trials=30, looks=(10, 20, 30))
EVIDENCE = Path(__file__).parents[2] / "reports" / "evidence"


def report(root):
    return written_quickly([root], root / "out")


def asked_by(command, store):
    """The identities of the trials that a printed command trains."""
    _, verb, *words = shlex.split(command)
    options = main.get_command(None, verb).make_context(verb, words).params | {"store": store}
    return {key for arm in api.plan(**options).arms for key in arm.trial_ids.values()}


@pytest.mark.parametrize(
    ("seeds", "answer"),
    [
        ([], "Not tested yet: we have 0 of the 10 full-length seeds"),
        ([0], "0.26 % over 1 full-length seed. The first verdict waits for seeds 1–9."),
        ([0, 1], "0.26 % (all seeds equal) over 2 full-length seeds."),
        ([0, 1, 3], "over 3 full-length seeds. The first verdict waits for seeds 2, 4–9."),
        ([*range(9), 10], "No verdict yet. Picking checkpoints on the test set"),
        (range(10), "Reproduced. Picking checkpoints on the test set"),
    ],
)
def test_the_answer_comes_first(tmp_path, seeds, answer):
    if seeds:
        fill(tmp_path, MADE, seeds, ["reported"], World(0.26, seed_noise=0, trial_noise=0))
    out = report(tmp_path)
    before_figure = text_of((out / "index.html").read_text().partition("<figure")[0])
    assert answer in before_figure
    assert "0.23 to 0.29 %" in before_figure
    assert set(re.findall(r"9[\d.]+ %", before_figure)) == {"95 %"}
    assert not re.search(r"\blooks?\b", page_text(out).replace("error look", ""))
    assert "95.5 % interval lies inside" in page_text(out, "appendix.html")
    assert len(before_figure.split()) < 250
    assert table(out, "answer")[0]["Full-length seeds"] == str(len(seeds))
    assert (f"ensemble of all {len(seeds)} has" in page_text(out)) == (len(seeds) > 1)
    assert (out / "figures/mnist-error-digits.png").exists() == bool(seeds)
    assert not broken_links(out)


@pytest.mark.parametrize(
    ("seeds", "cost", "second"),
    [
        (9, 0.1, None),
        (10, 0.1, "not reproduced: 0.36 % (all seeds equal) over 10 seeds picked on held-out"),
        (10, 0, "reproduced: 0.26 % (all seeds equal) over 10 seeds picked on held-out"),
    ],
)
def test_the_second_verdict_stands_beside_the_first_with_its_caveat(tmp_path, seeds, cost, second):
    world = World(0.26, {"reported-holdout": cost}, **EXACT)
    fill(tmp_path, MADE, range(10), ["reported"], world)
    fill(tmp_path, MADE, range(seeds), ["reported-holdout"], world)
    out = report(tmp_path)
    page = (out / "index.html").read_text(encoding="utf-8")
    lead = text_of(page.partition("<table")[0])
    assert "Reproduced. Picking checkpoints on the test set" in lead
    assert f"Without the test set's help, {second}" in lead if second else "held-out" not in lead
    assert len(text_of(page.partition("<figure")[0]).split()) < 250
    assert "the paper does not claim" in (out / "tables/answer.tex").read_text(encoding="utf-8")
    retrained = re.findall(r"--arm (\S+) --trials (\d+)", text_of(page).partition("5. How to")[2])
    assert retrained == [("reported", "10"), ("reported-holdout", str(seeds))]


def test_an_undecided_claim_names_its_next_look(tmp_path):
    fill(tmp_path, MADE, range(12), ["reported"], World(0.29, seed_noise=0.03, scores=False))
    assert re.search(
        "Undecided so far.* The next verdict waits for seeds 12–19", page_text(report(tmp_path))
    )


@pytest.mark.parametrize("seeds", [1, 9, 10])
def test_the_costs_of_a_holdout_are_qualified_before_the_first_look(tmp_path, seeds):
    fill(tmp_path, MADE, range(seeds), ["reported", "reported-holdout"], World(0.26, scores=False))
    text = page_text(report(tmp_path))
    assert "A holdout has two costs" in text
    assert ("too few seeds to judge either" in text) == (seeds < 10)


@pytest.mark.parametrize(
    ("low", "high", "ticks"),
    [
        (-0.58, 0.68, [-0.5, 0, 0.5]),
        (-0.07, 0.03, [-0.05, 0]),
        (-0.035, 0.03, [-0.02, 0.02]),
        (0, 5, [0, 1, 2, 3, 4, 5]),
        (-0.0007, 0.0003, [-0.0005, 0]),
    ],
)
def test_a_forest_plot_has_fewer_ticks_where_their_labels_are_long(low, high, ticks):
    assert Scale(low, high).ticks == ticks


def test_the_page_is_short_with_the_published_evidence_and_the_whole_campaign(tmp_path):
    effects = {"reported-holdout": 0.02, "reported-uniform": 0.06}
    world = World(0.26, effects, 0.015, 0.015, diverged_late=(("reported", 17),))
    # Another backend's, so that they stand beside whatever has been published.
    made = full_length(trials=30, looks=(10, 20, 30), backend="tensorflow")
    store = fill(tmp_path, made, range(30), ["reported"], world)
    arms = ["reported-holdout", "reported-uniform", "paper-no-holdout"]
    fill(tmp_path, made, range(10), arms, world)
    for seed in range(30):
        for step in made.arms["reported"].trial.evaluation_steps:
            probe = equivariance(made, "reported", 0.88, seed, step)
            store.write(EQUIVARIANCE, f"{seed}-{step}", probe)
    out = written_quickly([EVIDENCE, tmp_path], tmp_path / "out")
    text = page_text(out)
    for phrase in ("A holdout has two costs", "At full length", "does not overfit", "Table 5 for"):
        assert phrase in text
    assert re.search("At full length.*Other comparisons MNIST: ablations", text)
    assert len(text.split()) < 1_900  # The figures' labels are the rest.
    assert not broken_links(out)

    design = full_length("mnist-factorial", trials=1, backend="tensorflow")
    moved = dict.fromkeys(("augmentation=byerly", "routing_scale=sqrt8", "stop_gradient=on"), 0.1)
    fill(tmp_path, design, world=World(0.33, moved, 0, 0.02))
    text = page_text(written_quickly([tmp_path, EVIDENCE], tmp_path / "out"))
    assert re.search("factorial design.*Paired by seed.*Other comparisons", text)
    assert len(text.split()) < 1_900


def test_only_the_routings_early_effect_gives_way_to_that_at_full_length(tmp_path):
    early = {"coupling=uniform": 0.9, "reconstruction=off": 0.7}
    fill(
        tmp_path, study("mnist-ablations"), range(10), ["code", *early], World(2.3, early, **EXACT)
    )
    assert re.search(r"ablations.*by \+0.90.*by \+0.70", page_text(report(tmp_path)))

    world = World(0.26, {"reported-uniform": 0.06}, **EXACT)
    fill(tmp_path, MADE, range(10), ["reported", "reported-uniform"], world)
    text = page_text(report(tmp_path))
    assert re.search(r"main idea, changes it by \+0.06.*ablations.*by \+0.70", text)
    assert "by +0.90" not in text
    assert "2 of 2 tested changes detectably moved the error: uniform coupling" in text


def test_no_heading_promises_other_comparisons_where_there_are_none(tmp_path):
    fill(tmp_path, MADE, range(10), ["reported", "reported-uniform"], World(0.26, **EXACT))
    fill(tmp_path, full_length("mnist-factorial", trials=1), world=World(0.33, {}, 0, 0.02))
    text = page_text(report(tmp_path))
    assert "Paired by seed" in text
    assert "Other comparisons" not in text


def test_a_verdict_against_table_5_comes_with_its_caveat_and_the_seeds_spread(tmp_path):
    store = fill(tmp_path, MADE, range(10), ["reported"], World(0.26, **EXACT))
    for seed in range(10):
        for step in MADE.arms["reported"].trial.evaluation_steps:
            probe = equivariance(MADE, "reported", 0.70 + 0.01 * seed, seed, step)
            store.write(EQUIVARIANCE, f"{seed}-{step}", probe)
    out = report(tmp_path)
    row = next(r for r in table(out, "claims") if r["Claim"].endswith("CapsNet, shift in x"))
    assert row["Verdict"] == "not reproduced"
    # 74.5 ± t(9) × 3.028 × √1.1
    ends = [float(row[f"Verdict: prediction {end}"]) for end in ("low", "high")]
    assert ends == pytest.approx([67.32, 81.68], abs=0.005)
    assert re.search("89.69 is outside .* no seed", row["Verdict: note"])
    for name in ("claims", "verdicts"):
        assert "our reading of" in (out / "tables" / f"{name}.tex").read_text(encoding="utf-8")


def test_a_seed_that_reaches_table_5s_figure_is_named(tmp_path):
    store = fill(tmp_path, MADE, range(10), ["reported"], World(0.26, **EXACT))
    for seed in range(10):
        for step in MADE.arms["reported"].trial.evaluation_steps:
            probe = equivariance(MADE, "reported", 0.9 if seed == 7 else 0.8, seed, step)
            store.write(EQUIVARIANCE, f"{seed}-{step}", probe)
    row = next(r for r in table(report(tmp_path), "claims") if r["Claim"].endswith("in x"))
    assert (row["Verdict"], row["Verdict: note"][-6:]) == ("not reproduced", "seed 7")


def test_the_largest_difference_is_one_that_the_paper_has(tmp_path):
    effects = {"augmentation=none": -0.9, "stem_stride=1": 0.4, "augmentation=byerly": -0.6}
    effects["stop_gradient=on"] = 0.5
    fill(tmp_path, study(), range(10), ["code", *effects], World(2.3, effects, **EXACT))
    text = page_text(report(tmp_path))
    assert re.search("augmentation matters most, which the paper leaves open: −0.60 .*Byerly", text)
    assert "row, “no augmentation”, is a set-up that neither" in text


def test_shorter_runs_name_their_rule_and_length_and_decide_nothing(tmp_path):
    fill(tmp_path, study(), range(3), ["code", "reported", "paper"], World(2.3, **EXACT))
    for backend, error in (("torch", 0.4), ("tensorflow", 0.5)):
        long = study(budget="paper", backend=backend, epochs=20)
        fill(tmp_path, long, [0], ["reported-holdout"], World(error, **EXACT))
    out = report(tmp_path)
    rows = {row["Ours"]: row for row in table(out, "answer")}
    assert rows["0.4"]["Set-up"] == "Checkpoint picked on the test set"
    assert (
        rows["0.4"]["Set-up: note"] == "20 of 100 epochs, trained with a holdout, PyTorch, 1 seed"
    )
    assert {(row["Verdict"], row["Full-length seeds"]) for row in rows.values()} == {
        ("not tested", "0")
    }
    assert rows.keys() == {"0.4", "0.5"}
    first_sections = page_text(out).partition("3. Which")[0]
    assert "An epoch is 3,438 steps with a holdout" in first_sections
    assert "3,750" not in first_sections
    assert not re.search(r"-discrepancies|reported-|best-|\barm\b|paper budget", first_sections)


@pytest.mark.parametrize(("epochs", "arm"), [(2, "reported-holdout"), (None, "reported")])
def test_table_2s_command_trains_the_seeds_of_its_row(tmp_path, epochs, arm):
    made = study(budget="paper", epochs=epochs) if epochs else study(budget="paper")
    fill(tmp_path, made, [0, 2, 3], [arm], World(0.4, scores=False))
    row = next(r for r in table(report(tmp_path), "paper-table-2") if r["Method"] == "This audit")
    commands = [part for part in row["Error (%): note"].split("; ") if part.startswith("audit ")]
    asked = set().union(*(asked_by(command, tmp_path / "empty") for command in commands))
    rows = api.load_results(tmp_path).query("selection == 'best-test'")
    assert asked == set(rows.trial)
    assert float(row["Error (%)"]) == pytest.approx(rows.error_percent.mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("stride", "sentence"),
    [
        (0, "and the stride of the convolutions, were negligible at the budget tried"),
        (0.6, "scores (negligible) and the stride of the convolutions (raises error)"),
    ],
)
def test_the_conflicts_are_called_negligible_only_if_they_are(tmp_path, stride, sentence):
    arms = ["code", "routing_scale=sqrt8", "stem_stride=1"]
    world = World(effects={"stem_stride=1": stride}, trial_noise=0.02, scores=False)
    fill(tmp_path, study(), range(10), arms, world)
    out = report(tmp_path)
    assert sentence in page_text(out)
    assert {row["Authors' code"] for row in table(out, "*-effects")} == {
        "layers.py:177",
        "graph_mnist.py:38",
    }


@pytest.mark.parametrize(
    ("stride", "words"), [(0, "did not detectably move"), (0.6, "detectably moved")]
)
def test_a_single_change_is_named_and_not_counted(tmp_path, stride, words):
    world = World(effects={"stem_stride=1": stride}, trial_noise=0.02, scores=False)
    fill(tmp_path, study(), range(10), ["code", "stem_stride=1"], world)
    named = rf"The one tested change, “[^”]*stride[^”]*”, {words} the error\."
    assert re.search(named, page_text(report(tmp_path)))


def test_two_changes_without_an_effect_are_called_neither(tmp_path):
    arms = ["code", "routing_scale=sqrt8", "stem_stride=1"]
    fill(tmp_path, study(), range(10), arms, World(trial_noise=0.02, scores=False))
    assert "Neither tested change detectably moved the error." in page_text(report(tmp_path))


def test_studies_at_chance_and_on_other_data_stay_off_the_first_page(tmp_path):
    fill(tmp_path, study("routing-ablation", "quick"), world=World(85, **EXACT))
    fill(tmp_path, on_other_data(MADE), range(10), ["reported", "paper"], World(0.26, **EXACT))
    out = report(tmp_path)
    assert "we have 0 of the 10" in page_text(out)
    assert "No effect is known" in page_text(out)
    assert "still near chance: routing-ablation after 100 steps" in page_text(out, "appendix.html")
    assert not list(out.glob("*/routing-ablation*"))


def test_what_any_study_measured_is_not_called_unmeasured(tmp_path):
    fill(tmp_path, study(), range(10), ["code", "paper"], World(**EXACT))
    assert "learning-rate decay" in page_text(report(tmp_path))
    fill(tmp_path, study(budget="paper", epochs=2), [0], ["code", "lr_decay=0.98"], World(**EXACT))
    assert "learning-rate decay" not in page_text(report(tmp_path))


def test_the_source_is_linked_and_cited_once_it_has_an_address(tmp_path, monkeypatch):
    claims, address = load_paper(), "https://example.org/capsnet-audit"
    public = claims.model_copy(update={"audit": claims.audit.model_copy(update={"url": address})})
    monkeypatch.setattr("audit.capsnet.analysis.findings.load_paper", lambda: public)
    out = report(tmp_path)
    assert f'<a href="{address}">the source</a>' in (out / "index.html").read_text()
    assert f"url = {{{address}}}," in (out / "citation.bib").read_text()
