"""A study's effects in a sentence that can be quoted alone."""

import re

from audit.analysis.effects import Effect
from audit.analysis.estimators import estimate
from audit.analysis.findings import StudyFindings
from audit.analysis.looks import first_effect_look
from audit.analysis.results import ArmResults, StudyResults
from audit.report import wording
from audit.report.document import Number, Strong, Text, joined
from audit.study.claims import load_claims

_LONGEST_QUOTE = 60


def effect_sentence(study: StudyFindings, most: int) -> Text:
    """It names the `most` largest effects whose direction is shown."""
    results = study.results
    name = "" if results.study.shipped else f"{results.study.protocol}: "
    stage = "Early in training" if results.stopped_early else "After training"
    opening = f"{stage} ({name}{wording.conditions(results)}), "
    tested = [effect for effect in distinct_effects(study) if effect.state == "tested"]
    if not tested:
        return [opening, _without_outcomes(results), "."]
    return [opening, _moved(results, tested, most), _negligible(results, tested, most), "."]


def _moved(results: StudyResults, tested: list[Effect], most: int) -> Text:
    shown = [effect for effect in tested if effect.direction != "not shown"]
    shown.sort(key=lambda effect: -abs(effect.difference.mean if effect.difference else 0))
    moved = f"{len(shown) or 'none'} of {wording.count(len(tested), 'tested change')}"
    text: list[Text] = [Strong(f"{moved} detectably moved the error")]
    if (reference := results.arms[results.study.reference]).trials:
        level: Text = ["our test error is ", _last_error(results, reference), ", and "]
        text = [level, Strong(f"{moved} detectably moved it")]
    if shown:
        named = [_named(results, effect) for effect in shown[:most]]
        text += [", most of all " if len(shown) > most else ": ", joined(named)]
    return text


def _negligible(results: StudyResults, tested: list[Effect], most: int) -> Text:
    if not (margin := results.study.budget.margin):
        return ""
    within = [effect for effect in tested if effect.size == "within"]
    verb = "is" if len(within) < 2 else "are"
    text = f"; {len(within) or 'none'} {verb} shown to move it by under {margin:g} points"
    named = joined(_name(results, effect) for effect in within)
    early = joined(_name(results, effect) for effect in within if effect.too_early)
    return [
        [text, ": ", named] if 0 < len(within) <= most else text,
        [" (for ", early, f", {load_claims().too_early.reason})"] if early else "",
    ]


def distinct_effects(study: StudyFindings) -> list[Effect]:
    """Without the arms that repeat an earlier arm's comparison at this budget."""
    distinct: dict[object, Effect] = {}
    for effect in study.effects.values():
        arms = (study.results.arms[name] for name in (effect.arm, effect.baseline))
        distinct.setdefault(tuple(arm.reading for arm in arms), effect)
    return list(distinct.values())


def _named(results: StudyResults, effect: Effect) -> Text:
    assert effect.difference is not None
    about: list[Text] = [f"{wording.mean(effect.difference, signed=True)} points"]
    own, other = (
        results.arms[name].design.settings.analysis for name in (effect.arm, effect.baseline)
    )
    if effect.baseline != results.study.reference:
        about.append(["against ", wording.plain_arm(results, effect.baseline)])
    if (own.view, own.metric) != (other.view, other.metric):
        about.append("scored another way")
    if effect.diverged_pairs:
        about.append("with diverged trials scored as chance")
    if effect.later_looks_differ:
        about.append("a later look would have decided otherwise")
    return [_name(results, effect), " (", joined(about, last=None), ")"]


def _name(results: StudyResults, effect: Effect) -> Text:
    if isinstance(plain := wording.plain_arm(results, effect.arm), str):
        return plain
    words = results.arms[effect.arm].design.description
    if len(words) > _LONGEST_QUOTE:
        words = re.split("[,:;]", words)[0]
    return f"“{words}”" if 0 < len(words) <= _LONGEST_QUOTE else plain


def _without_outcomes(results: StudyResults) -> Text:
    if not results.with_trials:
        return "nothing has been measured yet"
    reference = results.arms[results.study.reference]
    first = reference if reference.trials else results.with_trials[0]
    if first.too_short:
        name = wording.plain_arm(results, first.name)
        return ["our error with ", name, " is still near chance: too short to read"]
    most_changed = max(results.with_trials, key=lambda arm: len(arm.design.levels))
    arms = [first]
    if most_changed.reading != first.reading and not most_changed.too_short:
        arms.append(most_changed)
    least = first_effect_look(results.study.budget)
    caution = f"; we judge a difference only from {least} or more paired seeds"
    errors = joined(_last_error(results, arm) for arm in arms)
    return ["our test error is ", errors, caution if len(arms) > 1 else ""]


def _last_error(results: StudyResults, arm: ArmResults) -> Text:
    found = estimate(arm.errors("last").values())
    error = Number(f"{wording.mean(found)} %") if found else "not scored"
    diverged = f" ({len(arm.diverged)} diverged, scored as chance)" if arm.diverged else ""
    return [error, " with ", wording.plain_arm(results, arm.name), diverged]
