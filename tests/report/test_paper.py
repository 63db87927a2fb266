"""The report on a protocol that has a [paper]."""

import itertools
import json
import re

import pytest

from audit.store.manifest import MANIFEST, Registration
from audit.study.loading import load_protocol
from audit.study.resolution import Stop, resolve_study
from tests.report.made_up import World, fill, full_length
from tests.report.reading import (
    broken_links,
    files_in,
    markdown_as_html,
    misleading_links,
    page_text,
    table,
    unfit_exports,
    written_quickly,
)
from tests.study.papers import write_paper

CLOCK = itertools.count()
COMMITTED = Registration(commit="a" * 40, earlier_trials=0)


def stored(folder, error, *changes, registration=COMMITTED, seeds=None, world=None, **options):
    """Invented trials, whose last checkpoints have about that error."""
    file = load_protocol(write_paper(folder, *changes))
    return store_study(
        folder, resolve_study(file, **options), error, file.version, registration, seeds, world
    )


def store_study(folder, study, error, version="", registration=None, seeds=None, world=None):
    store = fill(folder / "store", study, seeds, world=world or World(error, {"batch=50": 1.0}))
    noted = {
        "registration": registration,
        "protocol_version": version,
        "written": f"{next(CLOCK):09}",
    }
    for key in (key for key in store.keys(MANIFEST) if key.startswith(study.id)):
        store.write(MANIFEST, key, store.read(MANIFEST, key).value.model_copy(update=noted))
    return study


def report(folder, protocol="linear.toml"):
    out = written_quickly([folder / "store"], folder / "out", protocol)
    return out, json.loads((out / "results.json").read_bytes())


@pytest.mark.parametrize(
    ("error", "verdict"), [(8.4, "reproduced"), (9.5, "not reproduced"), (8.9, "inconclusive")]
)
def test_a_claim_gets_a_verdict_under_each_rule(tmp_path, error, verdict):
    stored(tmp_path, error)
    out, results = report(tmp_path)
    claim = results["claims"]["error"]
    judged = [claim["first"], *claim["repeats"], claim["second"]]
    assert [(j["arm"], j["rule"], j["verdict"]) for j in judged] == [
        ("code", "last", verdict),
        ("code", "best-test", verdict),
        ("holdout=on", "best-validation", verdict),
    ]
    assert [row["Verdict"] for row in table(out, "answer")] == [verdict] * 3
    assert f"Picking on the test set, {verdict}" in page_text(out)
    assert claim["first"]["prediction"]["holds_published"] == (error == 8.4)


def test_the_first_page_has_our_shape_and_nothing_of_our_paper(tmp_path):
    stored(tmp_path, 8.4)
    out, _ = report(tmp_path, None)
    html = (out / "index.html").read_text("utf-8")
    assert re.findall(r'<section id="(\w+)"', html) == [
        "summary",
        "selection",
        "discrepancies",
        "check",
    ]
    for place in ("src/train.py#L7", "src/data.py#L9-L11"):
        assert f'href="https://example.org/Linear/blob/0123abC/{place}"' in html
    cited, unrun = table(out, "differences")
    assert (cited["The paper"], cited["The paper: note"]) == ("batches of fifty", "§2")
    assert float(cited["Effect of switching"]) == pytest.approx(1, abs=0.15)
    assert unrun["The code"] == "never varied"
    assert broken_links(out) + misleading_links(out) + unfit_exports(out) == []
    for name, content in files_in(out).items():
        assert not re.search(rb"(?i)capsul|efficient|mazzia|EscVM|routing", content), name


@pytest.mark.parametrize(
    ("options", "obstacle"),
    [
        ({"stop": Stop(steps=900)}, "short"),
        ({"seeds": range(9)}, "few-trials"),
        ({"seeds": range(500, 510)}, "few-trials"),
    ],
)
def test_less_than_the_planned_run_decides_nothing(tmp_path, options, obstacle):
    stored(tmp_path, 8.4, **options)
    out, results = report(tmp_path)
    claim = results["claims"]["error"]
    for judgement in (claim["first"], *claim["repeats"], claim["second"]):
        assert (judgement["verdict"], judgement["obstacles"]) == ("not tested", [obstacle])
    assert broken_links(out) == []


def test_a_margin_that_was_widened_afterwards_is_shown_beside_the_first(tmp_path):
    stored(tmp_path, 9.5)
    late = Registration(commit="b" * 40, earlier_trials=30)
    stored(tmp_path, 9.5, ("margin = 0.5", "margin = 2"), registration=late)
    out, results = report(tmp_path)
    assert results["claims"]["error"]["first"]["verdict"] == "reproduced"
    assert not results["registration"]["before_first_trial"]
    assert "not committed before" in page_text(out)
    (first,) = table(out, "other-runs")
    assert re.search("7.9 to 8.9 %: not reproduced", first["Its own claims"])


def test_a_later_short_run_does_not_displace_the_verdict(tmp_path):
    full = stored(tmp_path, 8.4)
    stored(tmp_path, 8.4, stop=Stop(steps=900))
    assert report(tmp_path)[1]["claims"]["error"]["first"]["study"] == full.id


def test_only_the_largest_budget_decides_a_claim_and_each_claim_has_its_own(tmp_path):
    small = '[budgets.small]\ntrials = 2\n[arms.code]\n[arms.extra]\nbudgets = ["small"]\n'
    extra = 'training.epochs = 2\n[claims.extra]\nvalue = 20\nmargin = 1\narm = "extra"\n'
    change = ("[budgets.paper]", f"{small}{extra}[budgets.paper]")
    stored(tmp_path, 9.5, change, budget_name="small")
    assert report(tmp_path)[1]["claims"]["error"]["first"]["obstacles"] == ["other-budget"]
    large = stored(tmp_path, 9.5, change, budget_name="paper")
    small = stored(tmp_path, 9.5, change, budget_name="small")
    out, results = report(tmp_path)
    first, second = (claim["first"] for claim in results["claims"].values())
    assert (first["study"], second["study"]) == (large.id, small.id)
    assert first["verdict"] == second["verdict"] == "not reproduced"
    assert broken_links(out) + misleading_links(out) == []


def test_an_edited_protocol_does_not_get_the_old_verdict(tmp_path):
    stored(tmp_path, 8.4)
    stored(tmp_path, 8.4, ("epochs = 3", "epochs = 4"), seeds=range(6))
    out, results = report(tmp_path)
    assert results["claims"]["error"]["first"]["obstacles"] == ["few-trials"]
    assert table(out, "other-runs")[0]["Its own claims"].endswith(": reproduced")


def test_the_answer_counts_the_diverged_trials(tmp_path):
    stored(tmp_path, 8.4, world=World(8.4, diverged=[("code", 1), ("code", 2)]))
    answer = re.search(
        '<p class="answer">.*?</p>', (report(tmp_path)[0] / "index.html").read_text()
    )
    assert "2 diverged" in answer[0]


def test_a_paper_with_only_a_title_is_reported(tmp_path):
    unsaid = ('repository = "https://example.org/Linear.git"', ""), ('commit = "0123abC"', "")
    no_claim = ('[claims.error]\nvalue = 8.4\nmargin = 0.5\narm = "code"\nruns = 1', "")
    stored(tmp_path, 8.4, *unsaid, no_claim)
    out, results = report(tmp_path)
    assert results["claims"] == {}
    assert "src/train.py:7" in page_text(out)
    assert broken_links(out) == []


def test_a_users_words_stay_text(tmp_path):
    words = "<b>x</b> & [y](z) | $1_2$"
    changes = [(old, words) for old in ("A linear baseline", "batches of fifty", "0123abC")]
    second = f'[claims."{words}"]\nvalue = 9\nmargin = 1\narm = "code"\n[settings]'
    stored(tmp_path, 8.4, *changes, ("[settings]", second), ("src/train.py:7", f"{words}:{words}"))
    out, results = report(tmp_path)
    assert len(results["claims"]) == 2
    for html in (
        (out / "index.html").read_text(),
        markdown_as_html((out / "README.md").read_text()),
    ):
        assert "<b>x</b>" not in html
        assert 'href="z"' not in html
    assert page_text(out).count(words) > 3
    assert broken_links(out) == []


def test_a_users_claim_never_decides_one_of_ours(tmp_path):
    """Even under our protocol's, claim's and arm's names, on our network and without code."""
    ours = [
        ('dataset = "mnist"', 'dataset = "mnist"\nreference = "reported"'),
        ("claims.error", "claims.mnist-error"),
        ("value = 8.4", "value = 0.26"),
        ('arm = "code"', 'arm = "reported"'),
        ('network = "model.py:linear"', ""),
    ]
    study = resolve_study(load_protocol(write_paper(tmp_path, *ours)))
    store_study(tmp_path, study.model_copy(update={"protocol": "mnist-discrepancies"}), 0.26)
    assert report(tmp_path, None)[1]["claims"]["mnist-error"]["first"]["verdict"] == "reproduced"
    fill(tmp_path / "store", full_length("mnist-ablations"), [0], ["code"])
    first = report(tmp_path, None)[1]["claims"]["mnist-error"]["first"]
    assert (first["obstacles"], first["measured"]) == (["not-run"], None)
