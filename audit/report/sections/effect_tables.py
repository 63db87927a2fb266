"""The forest plot, and the tables that stand behind a study's effects."""

import math

from audit.analysis.effects import Effect, single_changes
from audit.analysis.estimators import POWER
from audit.analysis.findings import Findings, StudyFindings
from audit.analysis.looks import levels
from audit.analysis.results import ArmResults
from audit.report import wording
from audit.report.document import (
    Badge,
    Block,
    Code,
    Figure,
    Fold,
    Heading,
    Line,
    Note,
    Number,
    Paragraph,
    Row,
    Strong,
    Table,
    Text,
    joined,
)
from audit.report.figures.plots import ForestRow, forest
from audit.report.sections.effect_cells import measured_effect
from audit.report.sections.effect_sentences import distinct_effects
from audit.study.claims import ErrorClaim

_ADDS_UP = {
    "yes": Badge("they add up, within the margin", "good"),
    "no": Badge("they do not add up", "notable"),
    "undetermined": Badge("undetermined", "neutral"),
    None: Badge("too few seeds to judge", "neutral"),
}


def caption(study: StudyFindings) -> Text:
    results = study.results
    margin = results.study.budget.margin
    size = f"The margin is ±{margin:g} points" if margin else "This budget fixes no margin"
    against: Text = [". Effects are against ", Code(results.study.reference), " unless marked."]
    return [
        f"{wording.conditions(results)}; {wording.backend(results.study.backend)}. {size}",
        against,
    ]


def forest_plot(study: StudyFindings) -> list[Block]:
    results = study.results
    rows = [
        ForestRow(
            effect.arm if effect.baseline == results.study.reference else f"* {effect.arm}",
            effect.difference,
            effect.direction in ("raises", "lowers"),
        )
        for effect in distinct_effects(study)
        if effect.difference and effect.state != "too-short"
    ]
    if not rows:
        return []
    rows.sort(key=lambda row: -row.estimate.mean)
    margin = results.study.budget.margin
    legend = " Bars are unadjusted 95 % intervals over seeds."
    if any(row.shown for row in rows):
        legend += " A diamond marks a direction shown after Holm's adjustment."
    if margin:
        legend += " The band is the margin."
    if any(row.label.startswith("* ") for row in rows):
        legend += " An arm with * has a baseline of its own, which the table names."
    picture = forest(f"{wording.slug(results)}-effects", wording.conditions(results), rows, margin)
    return [Figure([picture], [caption(study), legend])]


def other_arms(study: StudyFindings) -> list[Block]:
    """Those that have no place in the table of axes."""
    results = study.results
    placed = {arm.name for axis in results.study.axes for arm in single_changes(results, axis)}
    arms = [arm for arm in results.arms.values() if arm.design.baseline and arm.name not in placed]
    return _arm_table(study, arms)


def arms_run(study: StudyFindings) -> list[Block]:
    arms = [arm for arm in study.results.with_trials if arm.design.baseline]
    results = study.results
    return _arm_table(study, [a for a in arms if results.arms[str(a.design.baseline)].trials])


def sums(study: StudyFindings) -> list[Block]:
    rows = [
        Row(
            [
                [Code(found.arm), Note(wording.count(found.remainder.n, "seed"))],
                wording.estimated(found.combined, signed=True),
                [
                    wording.estimated(found.summed, signed=True),
                    Note(joined(map(Code, found.parts), " + ", None)),
                ],
                [wording.estimated(found.remainder, signed=True), " ", _ADDS_UP[found.adds_up]],
            ]
        )
        for found in study.additivity
    ]
    columns = ("Arm", "All changes at once", "Sum of each alone", "Difference")
    question = Paragraph(Strong("Do the effects of the single changes add up?"))
    return [question, Table(columns, rows, wordy=True)] if rows else []


def statistics(study: StudyFindings) -> list[Block]:
    readable = [e for e in study.effects.values() if e.state == "tested" or e.other_rules]
    rows = [_statistics_row(effect) for effect in readable if effect.state != "too-short"]
    columns = ("Arm", "Pairs", "Effect", "p", "p, Holm", "Smallest detectable", "Under other rules")
    alpha = levels(study.results.study.budget).alpha
    note = (
        f" Holm's adjustment runs over all {len(study.effects)} contrasts of the protocol; those "
        f"without an outcome count as p = 1. The smallest detectable effect has "
        f"{100 * POWER:g} % power at {alpha:g} divided by that number."
    )
    if study.results.study.budget.looks:
        note += (
            f" A direction needs an adjusted p of at most {alpha:g}. Each p is from the look that "
            "showed one, or else from the latest."
        )
    table = Table(columns, rows, [caption(study), note])
    return [Fold("p-values, power and other selection rules", [table])] if rows else []


def noise(findings: Findings) -> list[Block]:
    rows = []
    for study in findings.leading:
        if found := study.noise:
            arm = study.results.arms[found.arm]
            backends: Text = Note("no arm on the other backend")
            if found.backends is not None:
                pairs = wording.count(found.backend_pairs, "pair")
                backends = [wording.number(found.backends), Note(pairs)]
            cells: list[Text] = [
                wording.study_cell(study.results, arm),
                wording.number(found.error),
                Note("needs 2 trials") if found.seeds is None else wording.number(found.seeds),
                [wording.number(found.test_sample), Note(f"{found.test_examples:,} examples")],
                backends,
            ]
            rows.append(Row(cells))
    columns = ("Arm", "Error (%)", "Another seed", "Another test sample", "The other backend")
    note = (
        "Standard deviations of one trial's error, in points. Seeds say if a rerun would agree "
        "on this test set; the test sample says if the figure would hold on new examples; the "
        "arm on the other backend starts from the same weights and batches, and differs "
        "by rounding alone."
    )
    table = [Table(columns, rows, note), *_published_noise(findings)]
    return [Heading("Three kinds of noise, on one scale"), *table] if rows else []


def _published_noise(findings: Findings) -> list[Block]:
    """For the first published error rate, if a stored study tells the size of its test set."""
    claim = next(r.claim for r in findings.claims.values() if isinstance(r.claim, ErrorClaim))
    studies = (study.results.study for study in findings.protocols[claim.protocol])
    if (data := next((s.data for s in studies if s.shipped and s.data.canonical), None)) is None:
        return []
    error = math.sqrt(claim.value * (100 - claim.value) / data.test_size)
    text = (
        f"For scale: the published {claim.title} of {claim.value:g} %, on {data.test_size:,} "
        f"examples, has a standard error of {error:.2f} points from the test sample alone."
    )
    return [Paragraph(text)]


def _arm_table(study: StudyFindings, arms: list[ArmResults]) -> list[Block]:
    rows = []
    for arm in arms:
        levels = joined((Code(f"{k}={v}") for k, v in arm.design.levels.items()), last=None)
        about: Text = [arm.design.description, Note(levels) if levels else ""]
        rows.append(Row([Code(arm.name), about, measured_effect(study, arm)]))
    columns = ("Arm", "What it is", "Effect (points), and outcome")
    return [Table(columns, rows, wordy=True)] if rows else []


def _statistics_row(effect: Effect) -> Row:
    assert effect.difference is not None
    tests: list[Text] = ["too few pairs"] * 3
    if effect.p_value is not None and effect.adjusted_p_value is not None:
        smallest = effect.smallest_detectable
        tests = [Number(wording.p_value(p)) for p in (effect.p_value, effect.adjusted_p_value)]
        tests.append("no spread" if smallest is None else wording.number(smallest, digits=3))
    rules = [
        Line([f"{rule}: ", wording.estimated(found, signed=True)])
        for rule, found in (effect.other_rules or {}).items()
    ]
    effect_cell = wording.estimated(effect.difference, signed=True)
    others = rules or Note("no common choice of checkpoints")
    return Row([Code(effect.arm), str(effect.difference.n), effect_cell, *tests, others])
