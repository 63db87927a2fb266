"""Designs are orthogonal and fixed, and their estimates keep their error rates."""

import hashlib
import json
from itertools import combinations

import numpy as np
import pytest
from scipy import optimize, stats

from audit.stats.designs import design_rows, is_mirrored, mirrored_runs, possible_runs
from audit.stats.estimators import holm, size_against, smallest_detectable
from audit.stats.main_effects import detectable_in_design, main_effects, pairs_to_detect

ALL = [(factors, runs) for factors in range(2, 24) for runs in possible_runs(factors)]
TEN = design_rows(10, 24)
DEVIATION, MARGIN = 0.025, 0.03


def signs(rows):
    return 2 * np.array(rows, int) - 1


def simulated(truth, repeats, seed=0, deviation=DEVIATION):
    noise = np.random.default_rng(seed).normal(0, deviation, (repeats, len(truth)))
    return [main_effects(TEN, outcomes) for outcomes in 0.3 + truth + noise]


def test_the_smallest_mirrored_design_grows_by_eight_runs_for_four_factors():
    smallest = {factors: mirrored_runs(factors)[0] for factors in (2, 4, 5, 8, 9, 12, 13, 17, 23)}
    assert smallest == {2: 8, 4: 8, 5: 16, 8: 16, 9: 24, 12: 24, 13: 32, 17: 40, 23: 48}


def test_every_design_is_balanced_orthogonal_and_leaves_an_error():
    for factors, runs in ALL:
        rows = design_rows(factors, runs)
        model = np.column_stack([np.ones(runs), signs(rows)])
        assert np.array_equal(model.T @ model, runs * np.eye(factors + 1)), (factors, runs)
        assert runs > factors + 1
        assert not any(rows[0])


def test_exactly_the_mirrored_designs_keep_main_effects_clear_of_interactions():
    for factors, runs in ALL:
        x = signs(rows := design_rows(factors, runs))
        products = np.stack([a * b for a, b in combinations(x.T, 2)], axis=1)
        assert is_mirrored(rows) == (not (x.T @ products).any()), (factors, runs)
        assert is_mirrored(rows) or runs not in mirrored_runs(factors)


def test_the_rows_never_change():
    """Stored studies and registered designs rest on them."""
    rows = json.dumps([design_rows(*size) for size in ALL])
    assert hashlib.sha256(rows.encode()).hexdigest()[:16] == "a569981ae26cae1b"


@pytest.mark.parametrize("lost", [(), (3,), (0, 7, 20)])
def test_the_estimates_are_those_of_an_independent_fit(lost):
    kept = [row for number, row in enumerate(TEN) if number not in lost]
    outcomes = np.random.default_rng(1).normal(0.3, DEVIATION, len(kept))
    # An iterative fit, on levels of ±½, that works out its own covariance.
    model = np.column_stack([np.ones(len(kept)), signs(kept) / 2])
    fitted, covariance = optimize.curve_fit(
        lambda x, *weights: x @ weights, model, outcomes, np.ones(11), jac=lambda x, *_: x
    )
    errors, t = np.sqrt(np.diag(covariance))[1:], stats.t(len(kept) - 11)
    for found, mean, error in zip(main_effects(kept, outcomes), fitted[1:], errors, strict=True):
        assert (found.mean, found.standard_error) == pytest.approx((mean, error), abs=1e-7)
        assert found.p_value() == pytest.approx(2 * t.sf(abs(mean / error)), abs=1e-5)
        assert found.interval().high == pytest.approx(mean + t.ppf(0.975) * error, abs=1e-6)


def test_nothing_is_estimated_from_rows_that_cannot_give_it():
    assert main_effects([], []) is None
    assert main_effects(TEN[:11], range(11)) is None
    one_level = [row for row in TEN * 2 if not row[0]]
    assert main_effects(one_level, range(24)) is None


@pytest.mark.parametrize(
    ("deviation", "half_width", "effect", "negligible", "direction"),
    [
        (DEVIATION, 0.022, 0, 0.744, 0.005),
        (DEVIATION, 0.022, 0.03, 0.05, 0.381),
        (DEVIATION, 0.022, 0.05, 0, 0.906),
        (0.037, 0.032, 0, 0.225, 0.005),
        (0.037, 0.032, 0.03, 0.039, 0.134),
        (0.037, 0.032, 0.05, 0.002, 0.503),
    ],
)
def test_outcomes_and_coverage_are_as_stated(deviation, half_width, effect, negligible, direction):
    """Each of the ten factors has the effect, so 4,000 studies give 40,000 outcomes."""
    studies = simulated(effect * np.array(TEN).sum(axis=1), 4_000, deviation=deviation)

    def near(holds, share):
        # The outcomes of one study share its deviation, so only studies are independent.
        each = [np.mean([holds(found) for found in study]) for study in studies]
        return abs(np.mean(each) - share) <= 3 * stats.sem(each) + 0.0005

    assert near(lambda found: size_against(found, 0, MARGIN) == "within", negligible)
    assert near(lambda found: found.p_value() <= 0.005, direction)
    assert near(lambda found: found.interval().low <= effect <= found.interval().high, 0.95)
    reach = np.mean([study[0].interval().high - study[0].mean for study in studies])
    assert round(reach, 3) == half_width


def test_false_alarms_over_the_ten_factors_stay_under_five_percent():
    studies = simulated(np.zeros(24), 4_000)
    adjusted = (holm({n: found.p_value() for n, found in enumerate(study)}) for study in studies)
    assert 0.035 < np.mean([min(own.values()) <= 0.05 for own in adjusted]) < 0.055


def test_an_interaction_of_two_factors_biases_no_main_effect():
    x, effects = signs(TEN), np.linspace(-0.04, 0.05, 10)
    for a, b in combinations(range(10), 2):
        truth = x @ effects / 2 + 0.1 * x[:, a] * x[:, b]
        assert [found.mean for found in main_effects(TEN, truth)] == pytest.approx(effects)
    means = np.array([[found.mean for found in study] for study in simulated(truth, 2_000)])
    assert (np.abs(means.mean(axis=0) - effects) < 3.5 * stats.sem(means)).all()
    # Without the mirror image it would.
    half = [found.mean for found in main_effects(TEN[:12], truth[:12])]
    assert np.abs(half - effects).max() > 0.06


def test_the_smallest_detectable_effect_is_found_four_times_in_five():
    effect = DEVIATION * detectable_in_design(10, 24)
    studies = simulated(effect * np.array(TEN).sum(axis=1), 2_000)
    assert np.mean([e.p_value() <= 0.005 for s in studies for e in s]) == pytest.approx(
        0.8, abs=0.02
    )
    found = studies[0][0]
    assert smallest_detectable(found, 0.005) == pytest.approx(found.deviation * effect / DEVIATION)

    def power(pairs):
        differences = np.random.default_rng(2).normal(effect, DEVIATION * 2**0.5, (40_000, pairs))
        return np.mean(stats.ttest_1samp(differences, 0, axis=1).pvalue <= 0.005)

    pairs = pairs_to_detect(effect / DEVIATION, 10)
    assert power(pairs - 1) < 0.8 < power(pairs)
