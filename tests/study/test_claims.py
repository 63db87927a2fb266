"""A protocol's [paper] and [claims]: where its settings start, and what is refused."""

import pytest

from audit.errors import InputError
from audit.study.loading import load_protocol
from audit.study.resolution import resolve_study
from tests.study.papers import PROTOCOL, write_paper


def resolved(folder, *changes, **options):
    return resolve_study(load_protocol(write_paper(folder, *changes)), **options)


def test_a_paper_starts_from_plain_settings_and_has_none_of_our_axes(tmp_path):
    study = resolved(tmp_path)
    trial, settings = study.arms["code"].trial, study.arms["code"].settings
    assert (trial.data["augmentation"], trial.data["pixel_scale"]) == ("none", 255)
    assert (trial.model.decoder, settings.analysis.selection) == ("none", "last")
    assert trial.rates == (1e-5,) * 3
    assert trial.evaluation_steps == (600, 1200, 1800)
    assert load_protocol(tmp_path / "linear.toml").protocol.axes.keys() == {
        "holdout",
        "selection",
        "batch",
        "unrun",
    }


def test_addresses_keep_their_case_and_lead_to_the_line(tmp_path):
    paper = resolved(tmp_path).paper
    assert paper.code_url("src/My (1).py:3-5") == (
        "https://example.org/Linear/blob/0123abC/src/My%20%281%29.py#L3-L5"
    )


@pytest.mark.parametrize("place", ["a/b.py:3-5", " a\\b.py:3-5", "a/b.py#L3-L5"])
def test_a_place_may_be_written_as_people_copy_it(tmp_path, place):
    paper = resolved(tmp_path).paper
    assert paper.code_url(place) == (
        address := f"{paper.repository[:-4]}/blob/0123abC/a/b.py#L3-L5"
    )
    assert paper.code_url(address) == address


def test_the_arm_with_a_holdout_gives_the_second_verdict(tmp_path):
    assert resolved(tmp_path).claims["error"].second_arm == "holdout=on"
    assert resolved(tmp_path, ('"holdout", ', "")).claims["error"].second_arm is None


def test_another_margin_is_another_study_and_other_wording_is_not(tmp_path):
    first = resolved(tmp_path)
    wider, reworded = (
        resolved(tmp_path, ("margin = 0.5", "margin = 2")),
        resolved(tmp_path, ("A linear", "The linear")),
    )
    assert reworded.id == first.id != wider.id
    assert wider.arms["code"].trial == first.arms["code"].trial


def test_the_last_checkpoint_needs_no_other_to_be_scored(tmp_path):
    study = resolved(tmp_path, ("trials = 10", 'trials = 10\nevaluate = "end"'))
    assert study.arms["code"].whole_schedule
    assert study.arms["code"].trial.evaluation_steps == (1800,)


def test_one_budget_that_decides_is_enough(tmp_path):
    quick = "[budgets.quick]\ntrials = 2\nsteps = 5\n[budgets.paper]"
    assert resolved(tmp_path, ("[budgets.paper]", quick)).budget_name == "quick"


def test_claims_do_not_follow_a_protocol_to_other_data(tmp_path):
    assert not load_protocol(write_paper(tmp_path), "images").protocol.claims


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('arm = "code"', "", "claims.error.arm: this key is required"),
        ('arm = "code"', 'arm = "cod"', "claims.error.arm: .*'cod'"),
        ("margin = 0.5", "", "claims.error.margin: this key is required"),
        ("margin = 0.5", "margin = 0", "claims.error.margin: .*greater than 0"),
        ("value = 8.4", "value = 91.6", "claims.error.value: .*write 8.4"),
        ("runs = 1", 'second_arm = "batch=50"', "second_arm: .*holdout and no other"),
        ("runs = 1", 'budget = "papr"', "claims.error.budget: .*paper"),
        ('"mnist"', '"mnist"\nname = "mnist-ablations"', "a name that none of ours has"),
        ("trials = 10", "trials = 10\nepochs = 2", "no budget can decide.*stops after 2 epochs"),
        ("trials = 10", "trials = 1", "no budget can decide.*one trial"),
        ("trials = 10", "trials = 10\ndata.test_examples = 9", "no budget can.*test_examples"),
        ("trials = 10", "trials = 10\ndata.train_examples = 99", "no budget can.*train_examples"),
        ('title = "A linear baseline"', "", "paper.title: this key is required"),
        ("repository", "repo", "paper.repo: .*repository"),
        ("https://example.org/Linear.git", "javascript:alert(1)", "paper.repository: .*https"),
        (PROTOCOL[PROTOCOL.index("[paper]") : PROTOCOL.index("[claims")], "", r"add a \[paper\]"),
        ('"mnist"', '"multimnist"', "multimnist has no plain pipeline"),
    ],
)
def test_a_claim_that_cannot_be_judged_is_refused_with_its_cause(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        resolved(tmp_path, (old, new))
