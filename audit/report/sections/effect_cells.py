"""An arm's measured effect and its outcome, or the reason why there is none."""

from audit.analysis.effects import Effect, choice_effect
from audit.analysis.findings import StudyFindings
from audit.analysis.results import ArmResults, StudyResults
from audit.report import commands, wording
from audit.report.document import Badge, Code, Note, Number, Text, joined
from audit.study.claims import load_claims


def measured_effect(study: StudyFindings, arm: ArmResults) -> Text:
    results = study.results
    if effect := study.effects.get(arm.name):
        return _contrast(results, arm, effect)
    if not arm.trials or arm.design.baseline is None:
        return not_run(results, arm)
    if arm.too_short:
        return Badge("too short to read", "neutral")
    if arm.design.settings.analysis.ensemble != "none":
        return _ensemble(study, arm)
    return _choice(results, arm, results.arms[arm.design.baseline])


def not_run(results: StudyResults, *arms: ArmResults) -> Text:
    begun = any(arm.unfinished for arm in arms)
    command = commands.run_study(results, [arm.name for arm in arms])
    return [Badge("unfinished" if begun else "not run", "neutral"), Note(Code(command))]


def outcome(effect: Effect) -> Badge:
    if effect.state != "tested":
        return Badge("too few seeds to judge", "neutral")
    if effect.direction == "not shown":
        if effect.size == "within":
            return Badge("negligible", "good")
        return Badge(f"direction not shown{_size(effect)}", "neutral")
    if effect.size == "within":
        return Badge(f"{effect.direction} error, negligibly", "good")
    return Badge(f"{effect.direction} error{_size(effect)}", "notable")


def _size(effect: Effect) -> str:
    if effect.size is None:
        return ""
    return "; beyond the margin" if effect.size == "beyond" else "; size undetermined"


def _contrast(results: StudyResults, arm: ArmResults, effect: Effect) -> Text:
    baseline = results.arms[effect.baseline]
    if effect.state == "not-yet-acting":
        return Badge(f"first acts at epoch {arm.design.first_acts_at_epoch}", "neutral")
    if effect.state == "same-trials":
        return ["the same trials as ", Code(effect.baseline), ", so nothing to compare"]
    if effect.difference is None:
        return not_run(results, baseline, arm)
    if effect.state == "too-short":
        near = joined(Code(a.name) for a in (arm, baseline) if a.too_short)
        return [Badge("too short to read", "neutral"), Note(["still near chance: ", near])]
    notes = _cautions(results, arm, baseline, effect)
    return [
        wording.estimated(effect.difference, signed=True),
        " ",
        outcome(effect),
        Note(joined(notes, "; ", None)) if notes else "",
    ]


def _cautions(
    results: StudyResults, arm: ArmResults, baseline: ArmResults, effect: Effect
) -> list[Text]:
    own, other = arm.design, baseline.design
    notes: list[Text] = []
    if baseline.name != results.study.reference:
        notes.append(["against ", Code(baseline.name)])
    most = max(len(each.trials) for each in results.arms.values())
    if effect.difference and effect.difference.n < most:
        notes.append(wording.count(effect.difference.n, "pair"))
    if effect.too_early and effect.size == "within":
        notes.append(load_claims().too_early.reason)
    if results.study.budget.looks and effect.at_looks:
        notes += _looks(effect)
    if effect.diverged_pairs:
        sound = effect.without_diverged
        rest = wording.estimated(sound, signed=True) if sound else "nothing is left"
        diverged = wording.count(effect.diverged_pairs, "pair")
        notes.append([f"{diverged} with a diverged trial, scored as chance; without them ", rest])
    if own.settings.analysis.view != other.settings.analysis.view:
        notes.append(f"the test set changes too, to {own.settings.analysis.view}")
    if own.settings.analysis.metric != other.settings.analysis.metric:
        notes.append(f"the metric changes, to {own.settings.analysis.metric}")
    if own.trial.batch_size != other.trial.batch_size and own.trial.steps == other.trial.steps:
        notes.append(f"sees {own.trial.batch_size / other.trial.batch_size:g}× as many images")
    if own.same_trials_as not in (None, baseline.name):
        notes.append(["at this budget, the same trainings as ", Code(str(own.same_trials_as))])
    return notes


def _looks(effect: Effect) -> list[str]:
    notes = []
    if effect.direction_look:
        notes.append(f"direction from the look at {effect.direction_look} pairs")
    if effect.sizes and effect.sizes.deciding:
        notes.append(f"size from the look at {effect.sizes.deciding.estimate.n} pairs")
    if effect.later_looks_differ:
        notes.append("a later look would have decided otherwise")
    if effect.next_look and not effect.decided:
        notes.append(f"the next look is at {effect.next_look} pairs")
    return notes


def _choice(results: StudyResults, arm: ArmResults, baseline: ArmResults) -> Text:
    if (found := choice_effect(arm, baseline)) is None:
        return not_run(results, baseline, arm)
    if arm.candidates == 1:
        return Badge("one checkpoint scored, so the rules agree", "neutral")
    rule = baseline.design.settings.analysis.selection
    about = f"against {rule} in the same trials, among {arm.candidates} checkpoints"
    return [wording.estimated(found, signed=True, gap=rule == "best-test"), Note(about)]


def _ensemble(study: StudyFindings, arm: ArmResults) -> Text:
    if (formed := study.ensembles.get(arm.name)) is None:
        command = commands.run_study(study.results, [arm.name])
        return [Badge("needs class scores of two trials", "neutral"), Note(Code(command))]
    chosen_on = arm.design.settings.analysis.ensemble
    chosen = formed.paper_rule if chosen_on == "test" else formed.everyone
    if chosen_on == "validation":
        chosen = formed.without_test
    if chosen is None:
        return Badge("no trial passes the paper's threshold", "neutral")
    gain = wording.number(chosen.error.mean - formed.single, signed=True)
    about = f"{chosen.members} of {formed.trials} trials, against their mean single error"
    return [Number(gain), Note(about)]
