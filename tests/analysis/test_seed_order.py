"""The test for a step between earlier and later seeds."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from audit.analysis import seed_order
from audit.analysis.seed_order import largest_step


def largest_t(values):
    splits = range(1, len(values))
    return max(abs(stats.ttest_ind(values[:n], values[n:]).statistic) for n in splits)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_it_matches_the_exact_test_on_scipys_t_statistic():
    values = np.array([1, 1, 0, 1, 0, 0, 0, 0, 0, 0.0])
    orders = [np.isin(range(10), ones) * 1.0 for ones in combinations(range(10), 3)]
    exact = np.mean([largest_t(order) >= largest_t(values) - 1e-9 for order in orders])
    step = largest_step(dict(enumerate(values, start=5)))
    assert (step.first_later_seed, step.before, step.after) == (9, 0.75, 0)
    assert step.p_value == pytest.approx(exact, abs=0.003)


def test_choosing_the_split_raises_no_false_alarms(monkeypatch):
    monkeypatch.setattr(seed_order, "PERMUTATIONS", 499)
    samples = np.random.default_rng(0).normal(size=(1000, 20))
    alarms = np.mean([largest_step(dict(enumerate(own))).p_value <= 0.05 for own in samples])
    assert alarms == pytest.approx(0.05, abs=0.02)


@pytest.mark.parametrize("values", [range(9), [0.26] * 20])
def test_few_or_equal_values_have_no_step(values):
    assert largest_step(dict(enumerate(values))) is None
