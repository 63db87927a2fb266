import numpy as np
import pytest
from scipy import stats

from audit.analysis.effects import Effect, with_outcomes
from audit.stats.estimators import Estimate, estimate, holm, size_against, smallest_detectable
from audit.study.protocol import Budget

RUNS = 2000


def samples(mean, n, runs=RUNS, seed=0):
    return [estimate(row) for row in np.random.default_rng(seed).normal(mean, 1, (runs, n))]


def about(rate, runs=RUNS):
    """Three standard errors of a simulated rate."""
    return pytest.approx(rate, abs=3 * (rate * (1 - rate) / runs) ** 0.5)


def test_interval_and_p_value_are_scipys():
    values = [0.3, -0.1, 0.25, 0.4, 0.05]
    found, expected = estimate(values), stats.ttest_1samp(values, 0)
    bounds = found.interval()
    assert found.p_value() == pytest.approx(expected.pvalue)
    assert (bounds.low, bounds.high) == pytest.approx(tuple(expected.confidence_interval()))


@pytest.mark.parametrize("n", [2, 10, 30])
def test_intervals_cover(n):
    intervals = [found.interval() for found in samples(0.3, n)]
    assert np.mean([bounds.low <= 0.3 <= bounds.high for bounds in intervals]) == about(0.95)


def test_equivalence_is_falsely_declared_at_its_level_on_the_margin():
    sizes = [size_against(found, 0, 1.0) for found in samples(1.0, 30)]
    assert sizes.count("within") / RUNS == about(0.05)
    assert sizes.count("beyond") / RUNS == about(0.025)


def test_false_alarms_over_a_list_that_shares_a_baseline_stay_at_the_level():
    errors = np.random.default_rng(1).normal(size=(1000, 9, 12))
    alarms, unadjusted = [], []
    for baseline, *arms in errors:
        differences = (estimate(arm - baseline) for arm in arms)
        effects = {
            str(n): Effect(str(n), "code", "tested", difference, at_looks=(difference,))
            for n, difference in enumerate(differences)
        }
        found = with_outcomes(effects, Budget(trials=12)).values()
        alarms.append(any(effect.direction != "not shown" for effect in found))
        unadjusted.append(any(effect.p_value < 0.05 for effect in found))
    assert 0.02 < np.mean(alarms) <= 0.05 + 2 * (0.05 * 0.95 / 1000) ** 0.5
    assert np.mean(unadjusted) > 0.2


def test_the_smallest_detectable_effect_has_its_power():
    alpha, n = 0.05 / 17, 10
    effect = smallest_detectable(Estimate(n, 0, n**-0.5), alpha)
    assert np.mean([found.p_value() < alpha for found in samples(effect, n)]) == about(0.8)


def test_holm_steps_down_and_keeps_the_order():
    adjusted = holm({"a": 0.04, "b": 0.01, "c": 0.03, "d": 1.0})
    assert adjusted == pytest.approx({"a": 0.09, "b": 0.04, "c": 0.09, "d": 1.0})


def test_one_value_has_no_interval_and_none_has_no_estimate():
    found = estimate([2.0])
    assert (found.interval(), found.p_value(), smallest_detectable(found, 0.05)) == (None,) * 3
    assert size_against(found, 2.0, 1) == "undetermined"
    assert estimate([]) is None


def test_differences_that_are_only_rounding_are_no_effect():
    found = estimate([0.1 + 0.2 - 0.3] * 12)
    assert (found.mean, found.p_value(), size_against(found, 0, 0.2)) == (0, 1, "within")
