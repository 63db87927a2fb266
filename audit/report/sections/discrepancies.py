"""Where paper and code differ, and what each difference does."""

from collections import Counter
from collections.abc import Mapping, Sequence

from audit.analysis.effects import single_changes
from audit.analysis.findings import Findings, StudyFindings
from audit.analysis.looks import LEAST_PAIRS
from audit.report import commands, wording
from audit.report.document import (
    Badge,
    Block,
    Bullets,
    Code,
    Commands,
    Fold,
    Heading,
    Line,
    Note,
    Paragraph,
    Row,
    Section,
    Strong,
    Table,
    Text,
    joined,
)
from audit.report.sections import effect_tables, networks
from audit.report.sections.effect_cells import measured_effect
from audit.report.sections.effect_sentences import effect_sentence
from audit.study.arms import expand_arms
from audit.study.claims import Remark
from audit.study.loading import load_protocol
from audit.study.protocol import Axis

_KINDS = {
    "conflict": "paper and code conflict",
    "default": "conflicts with a default in config.json",
    "unstated": "the paper leaves it open",
    "paper-only": "in the paper, with no code",
    "ablation": "an ablation",
}
_INTRODUCTION = (
    "An arm is one set-up that we train: that of the authors' code, in our implementation, with "
    "something switched. Its effect is the change in test error at the last checkpoint, in "
    "percentage points, between trials that share a seed: positive is worse. Brackets hold the "
    "95 % interval over seeds, not adjusted for multiple comparisons. We say that a change raises "
    "or lowers the error only if that survives Holm's adjustment, and “negligible” only if it is "
    f"shown to lie within the margin; both take {LEAST_PAIRS} seeds or more. An effect early in "
    "training need not last to the end, and a change that first acts after our runs stop has not "
    "been measured."
)


def section(findings: Findings) -> Section:
    blocks: list[Block] = [Paragraph(_INTRODUCTION)]
    run_first = sorted(findings.protocols.items(), key=lambda item: not item[1])
    for index, (protocol, studies) in enumerate(run_first):
        if studies:
            blocks += _protocol(findings, studies)
        else:
            blocks += _not_run(protocol, opened=index == 0)
    published = findings.published
    blocks += [
        *effect_tables.noise(findings),
        *networks.layer_tables(findings),
        Heading("Checked, and in agreement"),
        _remarks(published.agreements),
        Heading("Findings that have no switch"),
        _remarks(published.findings),
    ]
    return Section("discrepancies", "Paper against code", blocks)


def _protocol(findings: Findings, studies: Sequence[StudyFindings]) -> list[Block]:
    lead, *others = studies
    study = lead.results.study
    details = [
        *effect_tables.forest_plot(lead),
        *_mixed_devices(lead),
        *_axis_table(study.axes, lead),
        *effect_tables.other_arms(lead),
        *_how_to_fill(lead),
        *effect_tables.sums(lead),
        *effect_tables.statistics(lead),
    ]
    blocks: list[Block] = [Heading(study.title or study.protocol)]
    if study.description:
        blocks.append(Paragraph(study.description, small=True))
    blocks.append(Paragraph(effect_sentence(lead, most=len(lead.effects))))
    opened = lead is findings.main or lead.has_outcomes
    blocks += details if opened else [Fold("Each change and its effect", details)]
    for other in others:
        sentence = effect_sentence(other, most=3)
        tables = [*effect_tables.arms_run(other), *effect_tables.statistics(other)]
        if tables:
            title = f"Also run: {wording.study_name(other.results)}"
            blocks.append(Fold(title, [Paragraph(sentence), *tables]))
        else:
            backend = wording.backend(other.results.study.backend)
            blocks.append(Paragraph([f"Also run, on {backend}. ", sentence]))
    return blocks


def _mixed_devices(study: StudyFindings) -> list[Block]:
    devices = Counter(trial.device for trial in study.results.trials.values() if trial.device)
    if len(devices) < 2:
        return []
    shares = joined([f"{count:,} on ", Code(device)] for device, count in sorted(devices.items()))
    why = ". A device changes the rounding, and not the initial weights or the batches."
    return [Paragraph(["These trainings ran on several devices: ", shares, why], small=True)]


def _how_to_fill(study: StudyFindings) -> list[Block]:
    own, states = study.results.study, {effect.state for effect in study.effects.values()}
    steps: list[Text] = []
    if states & {"few-pairs", "too-short"}:
        # Full-length trials that lack only seeds are best continued.
        budget = "standard" if study.results.stopped_early else own.budget_name
        steps.append(
            [
                "For what has too few seeds or is too short: ",
                Code(commands.run_protocol(own.protocol, budget)),
            ]
        )
    if "not-yet-acting" in states:
        command = commands.run_protocol(own.protocol, commands.FULL_BUDGET)
        steps.append(["For the changes that first act later: ", Code(command)])
    return [Paragraph(step, small=True) for step in steps if own.shipped]


def _not_run(name: str, *, opened: bool) -> list[Block]:
    file = load_protocol(name)
    used = {axis for arm in expand_arms(file).values() for axis in arm.levels}
    table = _axis_table({k: axis for k, axis in file.protocol.axes.items() if k in used}, None)
    return [
        Heading(file.protocol.title),
        Paragraph("Not run, so no effect is known. To run it:"),
        Commands([commands.run_protocol(name, "standard")]),
        *(table if opened else [Fold("Each change", table)]),
    ]


def _axis_table(axes: Mapping[str, Axis], study: StudyFindings | None) -> list[Block]:
    rows = []
    for name, axis in sorted(axes.items(), key=lambda item: list(_KINDS).index(item[1].kind)):
        code = axis.levels[axis.code].description or axis.code
        cells: list[Text] = [
            [Strong(axis.title or name), Note(_KINDS[axis.kind])],
            [_paper_value(axis), Note(axis.section) if axis.section else ""],
            [code, Note(wording.code_links(axis.where)) if axis.where else ""],
            _effects(study, name, axis) if study else Badge("not run", "neutral"),
        ]
        if axis.note:
            cells[2] = [cells[2], Note(axis.note)]
        rows.append(Row(cells))
    columns = ("What", "The paper", "The code", "Effect of switching (points), and outcome")
    caption = effect_tables.caption(study) if study else ""
    return [Table(columns, rows, caption, wordy=True, widths=(17, 22, 27, 34))] if rows else []


def _paper_value(axis: Axis) -> str:
    if axis.paper_says:
        return axis.paper_says
    return (
        (axis.levels[axis.paper].description or axis.paper) if axis.paper else "no conflict noted"
    )


def _effects(study: StudyFindings, name: str, axis: Axis) -> Text:
    lines: list[Text] = []
    for arm in single_changes(study.results, name):
        label: Text = [Code(arm.name), ": ", axis.levels[arm.design.levels[name]].description]
        lines += [Note(label), Line(measured_effect(study, arm))]
    return lines or "switched only together with others; see the next table"


def _remarks(remarks: Sequence[Remark]) -> Bullets:
    return Bullets(
        [[r.text, [" (", wording.code_links(r.where), ")"] if r.where else ""] for r in remarks]
    )
