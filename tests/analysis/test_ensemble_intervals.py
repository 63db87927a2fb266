"""Reruns a whole experiment many times, and counts how often an ensemble's interval holds."""

import numpy as np
import pytest

from audit.analysis.ensembles import best_of, chosen_ensemble
from audit.analysis.voting import Voters

pytestmark = pytest.mark.slow

EXAMPLES, RERUNS = 150, 100
DIFFICULTY = np.random.default_rng(0).normal(1.2, 1.2, EXAMPLES)


def trials(stream, count):
    """Networks of unequal skill on one test set, with their errors."""
    scores = np.zeros((count, EXAMPLES, 2), np.float32)
    scores[..., 0] = DIFFICULTY + stream.normal(
        stream.normal(0, 0.15, (count, 1)), 1, scores.shape[:2]
    )
    pool = Voters(list(scores), np.zeros((EXAMPLES, 1), np.int64), "per-object")
    return pool, 100 * (scores[..., 0] < 0).mean(axis=1)


RULES = {
    "all": lambda errors: lambda offered: offered,
    "best two": lambda errors: best_of(list(errors), 2),
    "threshold": lambda errors: lambda offered: offered[errors[offered] < 21],
}


@pytest.mark.parametrize(("rule", "count"), [("all", 5), ("best two", 30), ("threshold", 10)])
def test_the_interval_covers_what_reruns_give_on_average(rule, count):
    stream, choice = np.random.default_rng(1), RULES[rule]
    pools = [trials(stream, count) for _ in range(5 * RERUNS)]
    members = [(pool, choice(errors)(np.arange(count))) for pool, errors in pools]
    reruns = [pool.error(own) for pool, own in members if len(own) > 1]
    formed = (chosen_ensemble(pool, choice(errors)) for pool, errors in pools[:RERUNS])
    found = [each.error for each in formed if each and each.members > 1]
    assert len(found) > RERUNS / 2
    for level in (0.9, 0.95):
        intervals = [error.interval(level) for error in found]
        covered = np.mean([i.low <= np.mean(reruns) <= i.high for i in intervals])
        assert covered >= level - np.sqrt(level * (1 - level) / len(found))
    # Neither too narrow, nor covering by sheer width.
    assert 0.95 < np.mean([error.standard_error for error in found]) / np.std(reruns) < 1.7
