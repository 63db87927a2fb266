"""Which seeds count at each look, what stands, and the error rates that follow."""

import numpy as np
import pytest

from audit.analysis.effects import Effect, paired_effects, with_outcomes
from audit.analysis.results import results_of
from audit.analysis.verdicts import judge_error
from audit.capsnet.analysis.table_5 import judge_equivariance
from audit.capsnet.paper import load_paper
from audit.stats import looks
from audit.stats.estimators import Estimate
from audit.store.evidence import Evidence
from audit.study.protocol import Budget
from tests.report.made_up import World, equivariance, fill, full_length, study

pytestmark = pytest.mark.slow

THREE_LOOKS = (10, 20, 30)
PAPER = study(budget="paper").budget


def registered():
    return full_length(trials=30, looks=THREE_LOOKS)


def train(root, seeds, error=0.26, arms=("reported",), **world):
    world = {"seed_noise": 0.005, "trial_noise": 0, "scores": False} | world
    fill(root, registered(), seeds, arms, World(error, **world))
    return results_of(registered(), Evidence([root]))


def verdict(root, name="mnist-error", probes=()):
    evidence, claim = Evidence([root]), load_paper().claims[name]
    studies = [results_of(registered(), evidence)]
    if claim.kind == "equivariance":
        return judge_equivariance(claim, studies, probes)
    return judge_error(claim, studies, evidence).first


def simulated(budget, distance, runs, seed=0):
    """The estimates at each look of many studies, with a deviation of 0.02."""
    values = np.random.default_rng(seed).normal(distance, 0.02, (runs, budget.trials))
    at_looks = []
    for seeds in looks.claim_looks(budget, range(budget.trials)):
        own, n = values[:, seeds], len(seeds)
        pairs = zip(own.mean(1).tolist(), (own.std(1, ddof=1) / n**0.5).tolist(), strict=True)
        at_looks.append([Estimate(n, mean, error) for mean, error in pairs])
    return list(zip(*at_looks, strict=True))


def near(rate, runs):
    """Three standard errors, and the rounding of the expected figure."""
    return pytest.approx(rate, abs=3 * (rate * (1 - rate) / runs) ** 0.5 + 0.0005)


@pytest.mark.parametrize(
    ("distance", "reproduced", "refuted", "trials"),
    [(0, 1, 0, 10.3), (0.02, 0.778, 0, 21.5), (0.03, 0.05, 0.025, 29.1), (0.05, 0, 0.998, 13.8)],
)
def test_three_looks_have_the_registered_error_rates(distance, reproduced, refuted, trials):
    runs = 20_000
    found = [looks.examine(PAPER, own, 0, 0.03) for own in simulated(PAPER, distance, runs)]
    sizes = [each.size for each in found]
    assert sizes.count("within") / runs == near(reproduced, runs)
    assert sizes.count("beyond") / runs == near(refuted, runs)
    used = [each.deciding.estimate.n if each.deciding else 30 for each in found]
    assert np.mean(used) == pytest.approx(trials, abs=0.2)


def test_two_looks_keep_the_error_rates_of_one():
    budget, runs = Budget(trials=20, looks=(10, 20)), 20_000
    sizes = [looks.examine(budget, own, 0, 0.03).size for own in simulated(budget, 0.03, runs)]
    assert sizes.count("within") / runs == near(0.05, runs)
    assert sizes.count("beyond") / runs == near(0.025, runs)


def test_three_looks_at_three_effects_keep_the_false_alarm_rate():
    runs, alarms = 4000, 0
    for at_looks in zip(*(simulated(PAPER, 0, runs, seed) for seed in range(3)), strict=True):
        effects = {str(i): Effect("", "", "tested", at_looks=own) for i, own in enumerate(at_looks)}
        alarms += any(e.direction != "not shown" for e in with_outcomes(effects, PAPER).values())
    assert alarms / runs == near(0.05, runs)


@pytest.mark.parametrize(
    ("trials", "reached"), [(1, 0), (9, 0), (10, 1), (11, 1), (29, 2), (30, 3), (31, 3)]
)
def test_a_claim_and_an_effect_are_examined_only_at_the_looks(tmp_path, trials, reached):
    arms = ("reported", "reported-uniform")
    results = train(tmp_path, range(trials), arms=arms, effects={arms[1]: 0.1})
    claim, effect = verdict(tmp_path), paired_effects(results)[arms[1]]
    assert claim.measured.n == effect.difference.n == min(trials, 30)
    assert tuple(found.n for found in effect.at_looks) == THREE_LOOKS[:reached]
    assert results.exploratory == (trials > 30)
    if reached:
        assert (claim.verdict, claim.decided_at) == ("reproduced", 10)
        assert tuple(look.estimate.n for look in claim.examination.looks) == THREE_LOOKS[:reached]
        assert (effect.direction, effect.size, effect.direction_look) == ("raises", "beyond", 10)
    else:
        assert (claim.verdict, claim.obstacles) == ("not tested", ("few-trials",))
        assert (effect.state, effect.direction, effect.size) == ("few-pairs", None, None)
    assert ("few-trials" in verdict(tmp_path, "mnist-ensemble").obstacles) == (trials < 30)


@pytest.mark.parametrize(
    ("trials", "expected"),
    [(10, "undecided so far"), (29, "undecided so far"), (30, "inconclusive")],
)
def test_a_claim_is_inconclusive_only_after_the_last_look(tmp_path, trials, expected):
    train(tmp_path, range(0, trials, 2), 0.24, seed_noise=0)
    train(tmp_path, range(1, trials, 2), 0.34, seed_noise=0)
    assert verdict(tmp_path).verdict == expected


def test_trials_between_looks_decide_nothing():
    errors = dict(enumerate([0.22, 0.30] * 5 + [0.26] * 10))
    before = looks.examine_claim(PAPER, looks.only(errors, range(19)), 0.26, 0.03)
    assert (before.size, before.next_look) == ("undetermined", 20)
    assert looks.examine_claim(PAPER, errors, 0.26, 0.03).deciding.estimate.n == 20


def test_a_missing_seed_is_not_replaced_and_may_arrive_alone(tmp_path):
    train(tmp_path, range(3))
    train(tmp_path, range(4, 31))
    assert (verdict(tmp_path).verdict, verdict(tmp_path).measured.n) == ("not tested", 29)
    train(tmp_path, [3])
    assert len(verdict(tmp_path).examination.looks) == 3


def test_the_first_deciding_look_stands_and_a_later_one_that_differs_is_named(tmp_path):
    arms = ("reported", "reported-uniform")
    train(tmp_path, range(10), arms=arms, effects={arms[1]: 0.1})
    results = train(tmp_path, range(10, 30), 0.6, arms, effects={arms[1]: -0.2})
    claim, effect = verdict(tmp_path), paired_effects(results)[arms[1]]
    assert (claim.verdict, claim.later_verdict) == ("reproduced", "not reproduced")
    assert claim.measured.mean == pytest.approx(0.487, abs=0.01)
    assert (effect.direction, effect.later_looks_differ) == ("raises", True)
    assert effect.difference.mean < 0


def test_a_diverged_trial_keeps_its_best_checkpoint_and_has_no_last(tmp_path):
    arms = ("reported", "reported-holdout")
    results = train(tmp_path, range(10), arms=arms, diverged_late=[(arm, 4) for arm in arms])
    claim = verdict(tmp_path)
    assert (claim.verdict, claim.diverged, claim.without_diverged.n) == ("reproduced", 1, 9)
    assert results.arms["reported"].errors("last")[4] == 90
    assert results.arms["reported-holdout"].errors("best-validation")[4] < 0.3


def test_a_trial_that_diverges_before_any_checkpoint_scores_as_chance(tmp_path):
    results = train(tmp_path, range(10), diverged=[("reported", 4)])
    assert results.arms["reported"].errors("best-test")[4] == 90
    assert verdict(tmp_path).verdict == "undecided so far"


@pytest.mark.parametrize(
    ("seeds", "expected"), [(1, "not tested"), (9, "not tested"), (10, "reproduced")]
)
def test_table_5_follows_the_looks(tmp_path, seeds, expected):
    arm = train(tmp_path, range(seeds), trial_noise=0.01).arms["reported"]
    probes = []
    for seed, trial in arm.trials.items():
        for step in arm.setup.trial.evaluation_steps:
            share = 0.89 + seed / 10_000 if step == trial.chosen("best-test").step else 0.5
            probes.append(equivariance(registered(), "reported", share, seed, step))
            # Somebody tries another method on the same weights.
            tried = equivariance(registered(), "reported", 0.6, seed, step)
            probes.append(tried.model_copy(update={"interpolation": "nearest"}))
    found = verdict(tmp_path, "efficient-capsnet-rotation", probes)
    assert (found.verdict, found.measured.n) == (expected, seeds)
    assert found.measured.mean == pytest.approx(89, abs=0.1)
