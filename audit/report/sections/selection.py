"""Choosing checkpoints and ensemble members on the test set, and without it."""

from collections.abc import Iterator

from audit.analysis.ensembles import LEAST_TO_RESAMPLE, Ensemble, Ensembles
from audit.analysis.estimators import Estimate
from audit.analysis.findings import Findings, StudyFindings
from audit.analysis.looks import LEAST_PAIRS
from audit.analysis.optimism import LAST_EPOCHS
from audit.analysis.results import ArmResults
from audit.report import commands, wording
from audit.report.document import (
    Block,
    Bullets,
    Code,
    Commands,
    Fold,
    Heading,
    Note,
    Number,
    Paragraph,
    Row,
    Section,
    Strong,
    Table,
    Text,
    joined,
)
from audit.report.sections.arm_errors import error_tables

_RULES = {
    "best-test": "the checkpoint with the fewest test errors, as the authors' code keeps for MNIST "
    "and smallNORB. The earliest wins a tie.",
    "best-validation": "the checkpoint with the fewest errors on held-out training data.",
    "last": "the final checkpoint, with no choosing.",
    "split-half": "choose on half of the test set and score on the other half, both ways, over "
    "many splits. It needs no holdout.",
}
_OPTIMISM = (
    "Points above best-test, with 95 % intervals over seeds. The best-validation gap is optimism "
    "plus the cost of the validation set's own noise, and cannot be negative, so has no p-value. "
    "Split-half chooses on fewer examples, so overstates it a little. Optimism grows with the "
    "number of checkpoints."
)
_FAIRNESS = (
    "Choosing on the test set was common in this literature, so the other rows of the paper's "
    "tables may carry the same optimism."
)
_ENSEMBLES = (
    "An ensemble averages its members' capsule lengths. The paper's rule takes the trials above a "
    "test accuracy (MNIST, MultiMNIST) or the best two on test (smallNORB). Without the test "
    "set, we take the best third on validation. The last four columns are the equal-size "
    "comparison, at a size that the test set may have set: the best on test, the same by "
    "split-half, the best on validation, and the mean of random draws."
)
_ENSEMBLE_COLUMNS = (
    "Arm",
    "Single",
    "Paper's rule",
    "All trials",
    "Without the test set",
    "Best on test",
    "Split-half",
    "Best on validation",
    "Random",
)


def section(findings: Findings) -> Section:
    featured = [s for s in findings.featured if s is findings.main or _substantial(s)]
    rest = [study for study in findings.studies if study not in featured]
    blocks: list[Block] = [
        Bullets([[Strong(rule), f": {meaning}"] for rule, meaning in _RULES.items()]),
        Heading("What choosing on the test set is worth"),
        *(_optimism(featured) or _missing(findings, "has learnt and has several checkpoints")),
        Paragraph(_FAIRNESS),
        *_holdout_costs(findings.studies),
        Heading("Ensembles"),
        Paragraph(_ENSEMBLES),
        *(_ensembles(featured) or _missing(findings, "has learnt and has two trials' scores")),
    ]
    if others := [*_optimism(rest), *_ensembles(rest)]:
        blocks.append(Fold("Selection and ensembles in the other runs", others))
    if run := [study for study in findings.studies if study.results.trials]:
        blocks.append(Heading("Every arm under every rule"))
        blocks += error_tables(findings, run[0])
        blocks += [Fold(wording.study_name(s.results), error_tables(findings, s)) for s in run[1:]]
    return Section("selection", "Selection and ensembles", blocks)


def sentences(findings: Findings) -> Iterator[Text]:
    """What choosing on the test set is worth, in the longest training that had a choice."""
    options = [
        (study.results, study.results.arms[found.arm], found.split_half_gap)
        for study in findings.studies
        for found in study.optimism
        if found.split_half_gap and found.substantial
    ]
    if not options:
        return
    results, arm, _ = max(options, key=lambda o: (o[1].design.trial.steps, len(o[1].trials)))
    conditions = wording.arm_conditions(results, arm)
    options.sort(key=lambda option: wording.backend(option[1].design.trial.backend))
    gaps: list[Text] = [
        [Strong(f"{wording.mean(gap)} points"), f" ({wording.backend(own.design.trial.backend)})"]
        for other, own, gap in options
        if (own.name, own.candidates) == (arm.name, arm.candidates)
        if wording.arm_conditions(other, own) == conditions
    ]
    rule = results.arms[results.study.reference].design.settings.analysis.selection
    theirs = (
        ", the rule in the authors' code," if results.study.shipped and rule == "best-test" else ""
    )
    yield [
        "Early in training" if arm.stopped_early else "After training",
        f" ({conditions}), picking the best of {arm.candidates} checkpoints ",
        f"on the test set{theirs} made the error look ",
        joined(gaps),
        " lower than picking on one half of it and scoring on the other. ",
        _FAIRNESS,
    ]


def _substantial(study: StudyFindings) -> bool:
    many = any(formed.trials >= LEAST_PAIRS for formed in study.ensembles.values())
    return many or any(found.substantial for found in study.optimism)


def _missing(findings: Findings, what: str) -> list[Block]:
    command = commands.run_protocol(findings.published.paper.protocols[0], "standard")
    return [
        Paragraph(f"No arm of the main study {what}. This would fill the table:"),
        Commands([command]),
    ]


def _optimism(studies: list[StudyFindings]) -> list[Block]:
    rows = []
    for study in studies:
        for found in study.optimism:
            left_out = Note(f"without {found.left_out} diverged") if found.left_out else ""
            cells: list[Text] = [
                [wording.study_cell(study.results, study.results.arms[found.arm]), left_out],
                [str(found.candidates), Note(f"steps {found.first_step:,} to {found.last_step:,}")],
                wording.stacked(found.best_test),
                _gap(found.split_half_gap, "predictions not kept"),
                _gap(found.validation_gap, "no holdout"),
                _gap(found.last_gap, "not scored"),
                _gap(found.last_epochs_gap, "not scored"),
            ]
            rows.append(Row(cells))
    columns = ("Arm", "Checkpoints", "best-test (%)", "split-half", "best-validation", "last")
    return [Table((*columns, f"last {LAST_EPOCHS} epochs"), rows, _OPTIMISM)] if rows else []


def _holdout_costs(studies: list[StudyFindings]) -> list[Block]:
    rows = [
        Row(
            [
                wording.study_cell(study.results, study.results.counted(found.arm)),
                _gap(found.selection, ""),
                [
                    wording.stacked(found.data, signed=True),
                    Note(wording.count(found.data.n, "pair")),
                ]
                if found.data
                else Note(["needs ", Code(found.baseline)]),
            ]
        )
        for study in studies
        for found in study.holdout_costs
    ]
    caption = (
        "The holdout's two costs, in points. Selection: best-validation minus best-test, within "
        "its trials. Less training data: their best-test minus that of the same seeds without a "
        "holdout."
    )
    return [Table(("Arm", "Selection", "Less training data"), rows, caption)] if rows else []


def _gap(found: Estimate | None, why_not: str) -> Text:
    return wording.stacked(found, signed=True, gap=True) if found else Note(why_not)


def _ensembles(studies: list[StudyFindings]) -> list[Block]:
    rows = []
    for study in studies:
        # Arms that share their trials share one result.
        distinct = {id(formed): name for name, formed in reversed(list(study.ensembles.items()))}
        for name in (name for name in study.ensembles if name in distinct.values()):
            rows.append(_ensemble_row(study, study.results.arms[name], study.ensembles[name]))
    caption = (
        "Test error in percent. Intervals are 95 %, from a bootstrap over the trials, which takes "
        f"{LEAST_TO_RESAMPLE} or more."
    )
    return [Table(_ENSEMBLE_COLUMNS, rows, caption)] if rows else []


def _ensemble_row(study: StudyFindings, arm: ArmResults, formed: Ensembles) -> Row:
    about: list[Text] = [f"checkpoints by {formed.rule}"]
    if formed.view != (own := arm.design.settings.analysis.view):
        about += ["; scored on ", Code(formed.view), f", as class scores on {own} are not kept"]
    compared: list[Text] = [Note("needs 3 trials")] * 4
    if equal := formed.equal_size:
        size = Note(Number(wording.count(equal.members, "member")))
        compared = [
            [wording.number(equal.by_test), size],
            wording.number(equal.by_test_split_half),
            _ensemble(equal.by_validation, "no holdout"),
            wording.number(equal.at_random),
        ]
    return Row(
        [
            [wording.study_cell(study.results, arm), Note(about)],
            wording.number(formed.single),
            _ensemble(formed.paper_rule, "no trial passes"),
            _ensemble(formed.everyone, ""),
            _ensemble(formed.without_test, "no holdout"),
            *compared,
        ]
    )


def _ensemble(found: Ensemble | None, why_not: str) -> Text:
    if found is None:
        return Note(why_not)
    return [wording.stacked(found.error), Note(Number(wording.count(found.members, "member")))]
