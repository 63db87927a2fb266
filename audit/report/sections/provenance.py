"""What was run, where, at what cost, what went wrong, and how to do it again."""

import shlex

from audit.analysis.findings import Findings
from audit.data.interface import DataIdentity
from audit.durations import format_duration
from audit.report import commands, wording
from audit.report.document import (
    Block,
    Bullets,
    Code,
    Commands,
    Heading,
    Line,
    Link,
    Note,
    Paragraph,
    Row,
    Section,
    Strong,
    Table,
    Text,
    joined,
)
from audit.report.provenance import Provenance
from audit.store.documents import fault
from audit.store.evidence import UNLISTED_REMEDY
from audit.store.probes import Inspection, Subject


def section(findings: Findings, provenance: Provenance) -> Section:
    paper = findings.published.paper
    code = Link(f"commit {paper.commit[:7]}", f"{paper.repository}/tree/{paper.commit}")
    files = joined(Link(name, name) for name in ("results.json", "trials.csv"))
    facts: list[Text] = [
        ["Identifier, hashed from the stored results: ", Code(provenance.identifier), "."],
        ["Audited: ", Link(paper.citation, paper.url), ", and the authors' code at ", code, "."],
        _compute(provenance),
        *map(_data_hash, provenance.data),
        ["The numbers are also in ", files, ", beside this page."],
    ]
    blocks = [
        Bullets(facts),
        *_environments(provenance),
        Heading("What went wrong, or is unfinished"),
        *_mishaps(provenance),
        Heading("Reproducing each table"),
        *_reproduce(findings),
    ]
    return Section("provenance", "Provenance", blocks)


def _data_hash(data: DataIdentity) -> Text:
    return [f"{wording.data_title(data)}, SHA-256 of its content: ", Code(data.sha256), "."]


def _compute(provenance: Provenance) -> str:
    if not provenance.trials:
        return "No finished trial is stored."
    return (
        f"{wording.count(provenance.trials, 'distinct trial')} took "
        f"{format_duration(provenance.wall_seconds)} of worker time, of which training was "
        f"{format_duration(provenance.training_seconds)} and scoring "
        f"{format_duration(provenance.evaluation_seconds)}."
    )


def _environments(provenance: Provenance) -> list[Block]:
    if not (environments := provenance.environments):
        return []
    shared = dict(set.intersection(*(set(each.facts.items()) for each in environments)))
    blocks: list[Block] = [Heading("Versions and hardware")]
    if shared:
        blocks.append(Paragraph(f"All trials: {wording.environment(shared)}."))
    if len(environments) > 1:
        own = [{k: v for k, v in e.facts.items() if k not in shared} for e in environments]
        rows = [
            Row([wording.environment(facts), f"{each.trials:,}"])
            for facts, each in zip(own, environments, strict=True)
        ]
        recounted = sum(each.trials for each in environments) > provenance.trials
        caption = "A trial that was resumed in another set-up counts in both." if recounted else ""
        blocks.append(Table(("Where they differ", "Trials"), rows, caption))
    return blocks


def _mishaps(provenance: Provenance) -> list[Block]:
    kinds = {
        "failed; running again retries it": provenance.failed,
        "two different records": provenance.conflicts,
        "unfinished; running again resumes it": provenance.unfinished,
        "diverged; scored as chance where a rule leaves it no checkpoint": provenance.diverged,
    }
    rows = [
        Row(
            [
                [Code(m.arm), f", seed {m.seed}", Note([f"{m.protocol}, ", Code(m.trial)])],
                what,
                m.detail,
            ]
        )
        for what, mishaps in kinds.items()
        for m in mishaps
    ]
    notes: list[Text] = [
        [Strong(f"{fault(m).capitalize()}, and not used:"), f" {m}"] for m in provenance.damaged
    ]
    if provenance.not_begun:
        notes.append(f"Asked for and not begun: {wording.count(provenance.not_begun, 'trial')}.")
    if provenance.unlisted:
        records = wording.count(provenance.unlisted, "record")
        notes.append(f"In no readable manifest, and so not shown: {records}. {UNLISTED_REMEDY}.")
    blocks: list[Block] = [Bullets(notes)] if notes else []
    if rows:
        blocks.append(Table(("Trial", "State", "Detail"), rows, wordy=True))
    return blocks or [
        Paragraph("No trial failed, diverged or is unfinished, and no file is damaged.")
    ]


def _reproduce(findings: Findings) -> list[Block]:
    items: list[tuple[Text, list[str]]] = [
        (
            [wording.study_name(study.results), Note(["study ", Code(study.results.id)])],
            commands.reproduce_study(study.results),
        )
        for study in findings.studies
    ]
    scores = [_probe("evaluate", score.subject) for score in findings.scores]
    table_5 = [
        _probe("equivariance", p.subject, "--interpolation", p.interpolation, "--border", p.border)
        for p in findings.equivariance
    ]
    items += [("Weights files, scored", scores), ("Table 5", table_5)]
    items.append(("Inside the capsules", [_inspect(each) for each in findings.inspections]))
    items.append(("The cross-check", [commands.CROSSCHECK]))
    rows = [Row([what, [Line(Code(line)) for line in lines]]) for what, lines in items if lines]
    caption = (
        "Each table names the data, length and trials of its study. DIR stands for a folder with "
        "the data of the hash above, and a weights file is named without its folder."
    )
    return [
        Table(("Tables from", "Command"), rows, caption, wordy=True),
        Paragraph(
            "Counts and layer shapes need no run. This builds the report from what is stored:"
        ),
        Commands([commands.REPORT]),
    ]


def _inspect(inspection: Inspection) -> str:
    options = ["--no-live-decoder"] if inspection.decoder_error is None else []
    return _probe("inspect", inspection.subject, *options)


def _probe(verb: str, subject: Subject, *options: str) -> str:
    words = ["audit", verb, "--weights", subject.weights.name, "--dataset", subject.data.name]
    for axis, level in subject.switched.items():
        words += ["--set", f"{axis}={level}"]
    if examples := subject.data_settings.get("test_examples"):
        words += ["--examples", str(examples)]
    if (partners := subject.data_settings.get("partners")) and verb == "evaluate":
        words += ["--partners", str(partners)]
    words += [*options, "--backend", subject.backend]
    return shlex.join(words if subject.data.canonical else [*words, "--data-dir", "DIR"])
