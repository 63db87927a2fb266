"""Looks, and arms that only some budgets have."""

import pytest

from audit.errors import InputError
from audit.study.loading import load_protocol
from audit.study.resolution import Stop, resolve_study

FULL_LENGTH_ONLY = {"reported-uniform", "paper-no-holdout"}


def extended(folder, text):
    (folder / "own.toml").write_text(f'extends = "mnist-discrepancies"\n{text}')
    return resolve_study(load_protocol(folder / "own.toml"), "paper")


@pytest.mark.parametrize(
    ("budget", "stop", "identity"),
    [("quick", None, "dad26bc96d83"), ("paper", Stop(epochs=20), "cdbea2a1f927")],
)
def test_the_published_studies_still_resolve_to_their_identity(budget, stop, identity):
    assert resolve_study(load_protocol("mnist-discrepancies"), budget, stop).id == identity


def test_full_length_arms_are_compared_with_reported():
    arms = resolve_study(load_protocol("mnist-discrepancies"), "paper").arms
    for name in (*FULL_LENGTH_ONLY, "reported-holdout", "paper"):
        assert arms[name].baseline == "reported"
        assert arms[name].trial.rates == arms["reported"].trial.rates


def test_other_looks_are_another_study(tmp_path):
    three, two = (
        extended(tmp_path, f"budgets.paper.looks = {x}") for x in ([10, 20, 30], [15, 30])
    )
    assert three.id != two.id


def test_a_protocol_with_its_own_number_of_trials_inherits_no_looks(tmp_path):
    assert extended(tmp_path, "budgets.paper.trials = 5").budget.looks == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budgets.paper.looks = [10, 20]", "end at trials"),
        ("budgets.paper.looks = [5, 10, 30]", "equally spaced"),
        ("budgets.paper.looks = [6, 12, 18, 24, 30]", "at most 3"),
        ('budgets.paper.against.holdout = "reportd"', "against.holdout"),
        ('arms.extra.budgets = ["papr"]', "arms.extra.budgets"),
        ('arms.code.budgets = ["paper"]', "the reference is in every budget"),
        ('arms.extra.against = "reported-uniform"', "not in every budget"),
    ],
)
def test_slips_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        extended(tmp_path, text)
