"""The figures from logs, against the audit's own and against counting."""

import json
import runpy
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from audit import api
from audit.logs.columns import better_by_name
from audit.stats.selection import expected_best
from tests.logs.written import BOTH, answer, as_csv, command, refusal, rows, write
from tests.report.reading import broken_links, page_text, table, unfit_exports

ROOT = Path(__file__).parents[2]


@pytest.fixture
def runs():
    return [write(f"logs/{seed}.csv", as_csv(rows(seed))) for seed in range(6)]


@pytest.mark.slow
@pytest.mark.parametrize(("arm", "claim"), [("reported", "first"), ("reported-holdout", "second")])
def test_our_records_as_csv_give_the_report_s_figures(arm, claim):
    curves = api.load_curves("mnist-discrepancies", arm, stores=ROOT / "reports/evidence")
    curves.to_csv("curves.csv", index=False)
    validation = "validation_error" if claim == "second" else None
    found = api.read_logs("curves.csv", "test_error", validation, claim=0.26, margin=0.03)
    results = json.loads((ROOT / "reports/published/results.json").read_bytes())
    judged = results["claims"]["mnist-error"][claim]
    [study] = (each for each in results["studies"] if each["id"] == judged["study"])
    [optimism] = (each for each in study["optimism"] if each["arm"] == arm)
    gaps = {"last": "last", "mean-of-last-10": "last_epochs", "best-validation": "validation"}
    pairs = [(found.rules[rule], own) for rule, own in study["arms"][arm]["error"].items()]
    pairs += [(gap, optimism[f"{gaps[rule]}_gap"]) for rule, gap in found.gaps.items()]
    assert len(pairs) == (6 if validation else 4)
    for ours, published in pairs:
        numbers = ours.n, ours.mean, ours.interval.low, ours.interval.high
        # results.json holds eight figures.
        assert [float(f"{number:.8g}") for number in numbers] == [
            published["n"],
            published["mean"],
            *published["interval"].values(),
        ]
    assert found.claim.verdicts[judged["rule"]] == judged["verdict"]


def test_each_rule_picks_as_it_says_and_the_earliest_wins_a_tie():
    lines = [(0, 3, 0.5), (1, 1, 0.7), (2, 1, 0.8), (3, 2, 0.9), (4, 5, 0.6)]
    write("log.csv", as_csv(lines, ("epoch", "val_loss", "acc")))
    found = answer("log.csv", "--test", "acc", "--validation", "val_loss")
    means = {rule: (own["mean"], own["interval"]) for rule, own in found["rules"].items()}
    assert means == {"best-test": (0.9, None), "best-validation": (0.7, None), "last": (0.6, None)}
    assert found["gaps"]["last"]["mean"] == pytest.approx(-0.3)
    assert "one run gives no interval" in found["notes"]


def test_the_best_of_n_is_the_mean_over_every_choice(runs):
    found = api.read_logs("logs", "test_acc")
    curves = found.curves().pivot(index="run", columns="position", values="test").to_numpy()
    for each in found.best_of:
        best = curves[:, -each.checkpoints :].max(axis=1)
        assert each.mean == pytest.approx(np.mean([max(c) for c in combinations(best, each.seeds)]))
    assert found.best_of[0].mean == pytest.approx(found.rules["last"].mean)
    assert (found.best_of[-1].checkpoints, found.best_of[-1].seeds) == (12, 6)
    assert expected_best(range(5_000), 2_500) == pytest.approx(2_500 / 2_501)


@pytest.mark.parametrize(
    ("name", "better"),
    [
        *((name, "higher") for name in ("val_accuracy", "test/Acc@1", "valAcc", "macro_f1", "mAP")),
        *((name, "lower") for name in ("val_loss", "top5Error", "test_ppl", "mean_squared_error")),
        *((name, None) for name in ("score", "neg_log_loss", "acc_loss", "accumulated", "terror")),
    ],
)
def test_a_name_says_which_way_is_better_or_does_not(name, better):
    assert better_by_name(name) == better


def test_where_it_does_not_a_flag_must():
    write("log.csv", as_csv([(0, 5, 1500), (1, 4, 2500), (2, 6, 2000)], ("epoch", "v", "score")))
    assert "--better higher or lower" in refusal("log.csv", "--test", "score")
    asked = ("log.csv", "--test", "score", "--validation", "v", "--better", "higher")
    assert answer(*asked)["rules"]["best-validation"]["mean"] == 2000
    rules = answer(*asked, "--validation-better", "lower")["rules"]
    assert [own["mean"] for own in rules.values()] == [2500, 2500, 2000]


def test_a_diverged_run_keeps_its_best_and_withholds_the_verdict_on_its_last(runs):
    write(runs[0], as_csv([*rows(0)[:9], (9, "nan", "nan")]))
    found = answer(*runs, *BOTH, "--claim", 0.89, "--margin", 0.05)
    assert {rule: own["n"] for rule, own in found["rules"].items()} == {
        "best-test": 6,
        "best-validation": 6,
        "last": 5,
        "mean-of-last-10": 5,
    }
    verdicts = found["claim"]["verdicts"]
    assert (verdicts["best-test"], verdicts["last"]) == ("reproduced", "not tested")
    said = " ".join(found["notes"])
    for words in ("0.csv: the test metric is NaN", "unequal length, from 10", "last leaves out 1"):
        assert words in said


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--claim", 0.9), "together"),
        (("--claim", 0.9, "--margin", 0), "above 0"),
        (("--claim", "nan", "--margin", 1), "must be a number"),
        (("--claim", 89.5, "--margin", 1), "write 0.895"),
        (("--claim", 10.5, "--margin", 1), "write 0.895"),
        (("--validation", "TEST_ACC"), "both name 'test_acc'"),
    ],
)
def test_a_question_that_is_a_slip_is_refused(runs, options, cause):
    assert cause in refusal(*runs, "--test", "test_acc", *options)


def test_verdicts_are_marked_as_not_preregistered(runs):
    claim = (*runs, *BOTH, "--claim", 0.7, "--margin", 0.01)
    assert "not preregistered" in (shown := command(*claim).stdout)
    assert shown.count("not reproduced") == 4
    assert answer(*claim)["claim"]["preregistered"] is False


@pytest.mark.slow
def test_the_page_has_curves_and_tables_and_keeps_text_as_text(tmp_path):
    column = "=acc<b>&_%$"
    for seed in range(3):
        write(f"logs/=x_{seed}<i>.csv", as_csv(rows(seed, 12 + seed), ("epoch", "val_acc", column)))
    out = tmp_path / "out"
    for _ in range(2):
        found = api.read_logs(tmp_path / "logs", column, "val_acc", claim=0.9, margin=0.1, out=out)
    assert broken_links(out) + unfit_exports(out) == []
    assert column in (text := page_text(out))
    assert "not preregistered" in text
    assert float(table(out, "logs-rules")[0]["Mean"]) == pytest.approx(
        found.rules["best-test"].mean
    )
    assert table(out, "logs-runs")[0]["Run"] == "'=x_0<i>.csv"
    assert r"=\allowbreak{}acc\textless{}b" in (out / "tables/logs-rules.tex").read_text()
    assert len(list(out.glob("figures/*.pdf"))) == 3
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in out.rglob("*.*"))
    (out / "index.html").write_text("mine")
    assert "would be overwritten" in refusal("logs", "--test", column, "--out", out)


@pytest.mark.slow
def test_the_example_runs(capsys):
    runpy.run_path(str(ROOT / "examples/your_logs.py"), run_name="__main__")
    assert "best-validation" in capsys.readouterr().out
    assert len(table(Path("logs-report"), "logs-runs")) == 10


@pytest.mark.filterwarnings("ignore:Glyph")
def test_a_control_character_in_a_name_reaches_the_page():
    write("log.csv", as_csv(rows(0), ("epoch", "val_acc", "\x1b[1m acc")))
    assert answer("log.csv", "--test", "\x1b[1m acc", "--out", "page")["runs"] == 1
