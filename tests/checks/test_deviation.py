import numpy as np
import pytest

from audit.checks.crosscheck.deviation import Criterion, Tally, as_tensor, deviation
from tests.words import says

EXACT = Criterion("exact", "of the largest value", 1e-9)


def checked(expected, actual):
    tally = Tally(EXACT, "port", "torch")
    tally.add(*({n: as_tensor(x) for n, x in side.items()} for side in (expected, actual)))
    return tally.check()


@pytest.mark.parametrize(
    ("measure", "expected"), [("absolute", 1), ("relative", 0.5), ("of the largest value", 0.125)]
)
def test_measures(measure, expected):
    rule = Criterion("any", measure, 1e-9)
    assert deviation(rule, np.array([-8.0, 1.0]), np.array([-9.0, 1.5])) == expected


def test_the_floor_excuses_only_rounding_noise_around_zero():
    assert checked({"bias": [1e-15]}, {"bias": [-3e-15]}).passed
    assert checked({"bias": [0.0]}, {"bias": [0.0]}).worst == 0
    assert not checked({"bias": [1e-15]}, {"bias": [1e-11]}).passed
    assert not checked({"small": [1e-10]}, {"small": [1.0001e-10]}).passed


def test_the_first_difference_need_not_be_the_worst():
    check = checked({"a": 1.0, "b": 1.0, "c": 1.0}, {"c": 2.0, "b": 1.001, "a": 1.0})
    assert (check.first_difference, check.where, check.worst) == ("b", "c", 1)


@pytest.mark.parametrize(
    ("expected", "actual", "problem"),
    [
        (np.nan, np.nan, "x … NaN … in torch"),
        (np.inf, np.inf, "x … NaN … in torch"),
        (np.inf, 1.0, "x … NaN … in torch"),
        ([1.0, 1.0], [1.0, -np.inf], "x … NaN … in port"),
        ([1.0, 1.0], [1.0], "x has shape (1,), not (2,) in port"),
        (1.0, "one", "x … not an array … in port"),
        (None, None, "x is missing in torch"),
    ],
)
def test_what_cannot_be_measured_fails(expected, actual, problem):
    check = checked({"x": expected}, {"x": actual})
    assert (check.passed, check.worst) == (False, None)
    assert says(check.problem, problem)
