"""Ensembles of an arm's trials, with members chosen on test, on validation, or not at all."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np

from audit.analysis.results import ArmResults, StudyResults, TrialResult, percent
from audit.analysis.voting import Voters
from audit.stats.estimators import Estimate
from audit.stats.resampling import Indices, bootstrap_samples, subsets
from audit.store.evidence import Evidence
from audit.store.record import Evaluation
from audit.store.side_files import SCORES, read_scores, score_names
from audit.study.settings import Analysis, Rule
from implementations.interface import Array, Labels

LEAST_TO_RESAMPLE = 5
_READ_AT_ONCE = 4

Choose = Callable[[Indices], Indices]


@dataclass(frozen=True)
class Ensemble:
    members: int
    error: Estimate
    """Its standard error is from a bootstrap over the trials."""


@dataclass(frozen=True)
class EqualSize:
    """Ways of choosing members, compared at a size that the test set may have set."""

    members: int
    by_test: float
    by_test_split_half: float
    by_validation: Ensemble | None
    at_random: float


@dataclass(frozen=True)
class Ensembles:
    rule: Rule
    """What picked each member's checkpoint."""
    view: str
    """The view "test" where the arm's own is too large for class scores to be kept."""
    trials: int
    single: float
    paper_rule: Ensemble | None
    """None if no trial passes it."""
    everyone: Ensemble
    equal_size: EqualSize | None
    """None with two trials, which leave nothing to choose."""
    without_test: Ensemble | None
    """The best third on validation, and at least two. None without a holdout."""

    def chosen_on(self, members: str) -> Ensemble | None:
        """For a level of the setting `analysis.ensemble`."""
        chosen = {"test": self.paper_rule, "validation": self.without_test}
        return chosen.get(members, self.everyone)

    def gain(self, ensemble: Ensemble) -> float:
        return ensemble.error.mean - self.single


@dataclass(frozen=True)
class Candidate:
    evaluation: Evaluation
    scores: Array
    labels: Labels


def study_ensembles(results: StudyResults, evidence: Evidence) -> dict[str, Ensembles]:
    """By arm. Arms with a holdout take their checkpoints from it, and leave the test set out."""
    known: dict[object, Ensembles | None] = {}
    by_arm = {}
    for arm in (results.counted(arm.name) for arm in results.with_trials):
        if "scores" in arm.setup.keep and not arm.too_short:
            analysis = arm.setup.settings.analysis
            rule = "best-validation" if "best-validation" in arm.rules else analysis.selection
            reading = analysis.model_copy(update={"ensemble": "none", "selection": rule})
            key = (tuple(arm.asked.values()), reading)
            if key not in known:
                known[key] = ensembles(arm, rule, evidence)
            if found := known[key]:
                by_arm[arm.name] = found
    return by_arm


def ensembles(arm: ArmResults, rule: Rule, evidence: Evidence) -> Ensembles | None:
    """None unless two or more trials have class scores."""
    analysis = arm.setup.settings.analysis
    for view in dict.fromkeys((analysis.view, "test")):
        if len(found := candidates(arm, rule, view, evidence)) > 1:
            return _compare(found, rule, view, analysis)
    return None


def candidates(arm: ArmResults, rule: Rule, view: str, evidence: Evidence) -> list[Candidate]:
    """The trials that have class scores at the checkpoint that the rule selects."""

    def candidate(trial: TrialResult) -> Candidate | None:
        chosen = trial.chosen(rule)
        arrays = chosen and evidence.attachment(trial.found, SCORES, score_names(view, chosen.step))
        if chosen and arrays and (kept := read_scores(arrays, view, chosen.step)):
            return Candidate(chosen, *kept)
        return None

    with ThreadPoolExecutor(_READ_AT_ONCE) as threads:  # Unpacking takes the time, without the GIL.
        return list(filter(None, threads.map(candidate, arm.trials.values())))


def _compare(candidates: list[Candidate], rule: Rule, view: str, analysis: Analysis) -> Ensembles:
    pool = Voters([c.scores for c in candidates], candidates[0].labels, analysis.metric)
    views = [candidate.evaluation.views for candidate in candidates]
    test = [percent(outcomes[view], analysis.metric) for outcomes in views]
    validation = [percent(outcomes["validation"]) for outcomes in views if "validation" in outcomes]
    paper_rule = chosen_ensemble(pool, _paper_rule(test, analysis))
    everyone = chosen_ensemble(pool, lambda offered: offered)
    assert everyone is not None
    passing = paper_rule.members if paper_rule else 0
    third = max(2, pool.size // 3)
    size = passing if 1 < passing < pool.size else third
    by_validation = {
        count: chosen_ensemble(pool, best_of(validation, count)) if validation else None
        for count in {third, size}
    }
    equal_size = None
    if size < pool.size:
        equal_size = EqualSize(
            members=size,
            by_test=pool.error(best_of(test, size)(np.arange(pool.size))),
            by_test_split_half=pool.split_half_error(size),
            by_validation=by_validation[size],
            at_random=fmean(pool.errors(subsets(pool.size, size))),
        )
    return Ensembles(
        rule, view, pool.size, fmean(test), paper_rule, everyone, equal_size, by_validation[third]
    )


def _paper_rule(errors: list[float], analysis: Analysis) -> Choose:
    if analysis.ensemble_threshold is None:
        return best_of(errors, analysis.ensemble_size or len(errors))
    # Rounded, so that an accuracy exactly at the threshold is not taken to be above it.
    passes = np.round(1 - np.array(errors) / 100, 12) > analysis.ensemble_threshold
    return lambda offered: offered[passes[offered]]


def best_of(errors: list[float], size: int) -> Choose:
    values = np.array(errors)
    return lambda offered: offered[np.argsort(values[offered], kind="stable")[:size]]


def chosen_ensemble(pool: Voters, choose: Choose) -> Ensemble | None:
    if not len(members := choose(np.arange(pool.size))):
        return None
    standard_error = None
    # A lone member is in every sample that has any, so resampling would say nothing about it.
    if len(members) > 1 and pool.size >= LEAST_TO_RESAMPLE:
        standard_error = _standard_error(pool, choose, len(members))
    return Ensemble(len(members), Estimate(pool.size, pool.error(members), standard_error))


def _standard_error(pool: Voters, choose: Choose, members: int) -> float:
    """The larger of two bootstrap deviations: choosing anew, and taking as many unchosen.

    The first alone is too small, as it keeps meeting the same few best trials.
    """
    samples = list(bootstrap_samples(pool.size))
    chosen = pool.errors(own for own in map(choose, samples) if len(own))
    unchosen = pool.errors(sample[:members] for sample in samples)
    return max(stdev(chosen), stdev(unchosen)) * math.sqrt(pool.size / (pool.size - 1))
