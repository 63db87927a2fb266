"""A study's effects in a sentence that can be quoted alone."""

import re

from audit.analysis.effects import LEAST_PAIRS, Effect
from audit.analysis.estimators import estimate
from audit.analysis.findings import Findings, StudyFindings
from audit.analysis.results import ArmResults, StudyResults
from audit.report import wording
from audit.report.document import Code, Strong, Text, joined

_LONGEST_QUOTE = 60


def effect_sentence(study: StudyFindings, most: int) -> Text:
    """It names the `most` largest effects whose direction is shown."""
    results = study.results
    opening = f"{_stage(results)} ({results.study.protocol}: {wording.conditions(results)}), "
    tested = [effect for effect in distinct_effects(study) if effect.state == "tested"]
    if not tested:
        return [opening, _without_outcomes(results), "."]
    shown = [effect for effect in tested if effect.direction != "not shown"]
    shown.sort(key=lambda effect: -abs(effect.difference.mean if effect.difference else 0))
    moved = f"{len(shown) or 'none'} of {wording.count(len(tested), 'tested change')}"
    sentence: list[Text] = [opening, Strong(f"{moved} detectably moved the error")]
    reference = results.arms[results.study.reference]
    if level := estimate(reference.errors("last").values()):
        sentence.append(f" of {wording.mean(level)} %")
    if shown:
        named = [_named(results, effect) for effect in shown[:most]]
        sentence += [", most of all " if len(shown) > most else ": ", joined(named)]
    if margin := results.study.budget.margin:
        within = [effect for effect in tested if effect.size == "within"]
        verb = "is" if len(within) < 2 else "are"
        sentence.append(f"; {len(within) or 'none'} {verb} shown to be within ±{margin:g} points")
        if 0 < len(within) <= most:
            sentence += [": ", joined(_name(results, effect) for effect in within)]
    return [*sentence, "."]


def distinct_effects(study: StudyFindings) -> list[Effect]:
    """Without the arms that repeat an earlier arm's comparison at this budget."""
    distinct: dict[object, Effect] = {}
    for effect in study.effects.values():
        arms = (study.results.arms[name] for name in (effect.arm, effect.baseline))
        distinct.setdefault(tuple(arm.reading for arm in arms), effect)
    return list(distinct.values())


def optimism_sentence(findings: Findings) -> Text | None:
    """From the longest training that had checkpoints to choose among."""
    options = [
        (study.results, study.results.arms[found.arm], found.split_half_gap)
        for study in findings.studies
        for found in study.optimism
        if found.split_half_gap and found.substantial
    ]
    if not options:
        return None
    results, arm, gap = max(options, key=lambda o: (o[1].arm.trial.steps, len(o[1].trials)))
    early = " early in training" if arm.stopped_early else ""
    return [
        f"Choosing among {arm.candidates} checkpoints on the test set{early} made the error look ",
        f"{wording.mean(gap)} points lower than a split-half estimate does",
        f" ({wording.arm_conditions(results, arm)}).",
    ]


def _stage(results: StudyResults) -> str:
    return "Early in training" if results.stopped_early else "After training"


def _named(results: StudyResults, effect: Effect) -> Text:
    assert effect.difference is not None
    return [_name(results, effect), f" ({wording.mean(effect.difference, signed=True)} points)"]


def _name(results: StudyResults, effect: Effect) -> Text:
    words = results.arms[effect.arm].arm.description
    if len(words) > _LONGEST_QUOTE:
        words = re.split("[,:;]", words)[0]
    return f"“{words}”" if 0 < len(words) <= _LONGEST_QUOTE else ["the arm ", Code(effect.arm)]


def _without_outcomes(results: StudyResults) -> Text:
    if not results.with_trials:
        return "nothing has been measured yet"
    reference = results.arms[results.study.reference]
    first = reference if reference.trials else results.with_trials[0]
    if first.too_short:
        return ["the arm ", Code(first.name), " is still near chance: too short to read"]
    most_changed = max(results.with_trials, key=lambda arm: len(arm.arm.levels))
    arms = {arm.name: arm for arm in (first, most_changed) if not arm.too_short}
    return [
        joined(map(_last_error, arms.values())),
        f"; no effect is called from fewer than {LEAST_PAIRS} seed pairs" if len(arms) > 1 else "",
    ]


def _last_error(arm: ArmResults) -> Text:
    found = estimate(arm.errors("last").values())
    error = f"{wording.mean(found)} % error" if found else "no score"
    diverged = f" with {len(arm.diverged)} diverged, scored as chance" if arm.diverged else ""
    return ["the arm ", Code(arm.name), f" ends at {error}{diverged}"]
