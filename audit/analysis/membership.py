"""How an ensemble's error depends on the choice of its members. None of it decides a claim."""

from dataclasses import dataclass

import numpy as np

from audit.analysis.ensembles import candidates
from audit.analysis.results import ArmResults, percent
from audit.analysis.voting import Voters
from audit.store.evidence import Evidence
from audit.study.settings import Rule


@dataclass(frozen=True)
class Threshold:
    """The ensemble of the trials with at most this test error."""

    at_most: float
    members: int
    error: float
    by_vote: float
    """If each member has one vote, and the mean class score breaks ties."""


@dataclass(frozen=True)
class Membership:
    thresholds: list[Threshold]
    """Each that leaves two or more members. The last takes all."""
    pooled_members: int
    pooled: float | None
    """Of all, with the holdout's trials at the checkpoints that it picks."""


def membership(
    arm: ArmResults, rule: Rule, holdout: ArmResults | None, evidence: Evidence
) -> Membership | None:
    """None unless two or more trials have class scores, or with several objects in an image."""
    own = candidates(arm, rule, "test", evidence)
    if len(own) < 2 or arm.setup.trial.model.objects > 1:
        return None
    others = candidates(holdout, "best-validation", "test", evidence) if holdout else []
    labels, scores = own[0].labels, [each.scores for each in (*own, *others)]
    pool = Voters(scores, labels, "per-object")
    errors = np.array([percent(each.evaluation.views["test"]) for each in own])
    passing = {float(limit): np.flatnonzero(errors <= limit) for limit in np.unique(errors)}
    # One vote outweighs all the scores together.
    vote = np.eye(scores[0].shape[1]) * 2 * len(own)
    ballots = [vote[each.scores.argmax(axis=1)] + each.scores for each in own]
    voting = Voters(ballots, labels, "per-object")
    thresholds = [
        Threshold(limit, len(members), pool.error(members), voting.error(members))
        for limit, members in passing.items()
        if len(members) > 1
    ]
    pooled = pool.error(np.arange(pool.size)) if others else None
    return Membership(thresholds, pool.size, pooled)
