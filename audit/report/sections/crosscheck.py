"""The backends against each other, and against numbers recorded from the authors' code."""

from audit.analysis.findings import Findings
from audit.report import commands, wording
from audit.report.document import (
    Badge,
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
from audit.report.provenance import without_paths
from audit.store.crosscheck import AUTHORS, Crosscheck, Summary

_ABOUT = (
    "The networks were written twice, in PyTorch and in TensorFlow. The cross-check gives both the "
    "same weights and inputs, and compares stage outputs, losses, gradients and optimiser steps "
    "with each other and with numbers recorded from the authors' code."
)


def section(findings: Findings) -> Section:
    blocks: list[Block] = [Paragraph(_ABOUT)]
    for index, run in enumerate(findings.crosschecks):
        shown = index == 0 or not run.passed
        blocks += _run(run) if shown else [Fold(f"Also checked, {run.written}", _run(run))]
    if not findings.crosschecks:
        blocks.append(Paragraph("No cross-check is stored. This runs and stores one:"))
        blocks.append(Commands([commands.CROSSCHECK]))
    return Section("crosscheck", "Backend cross-check", blocks)


def sentence(run: Crosscheck) -> Text:
    total = wording.count(len(run.comparisons), "comparison")
    if run.failures:
        failed = Strong(f"{len(run.failures)} of {total} failed")
        return ["In the cross-check of our own implementations, ", failed, "."]
    if not run.passed:
        return [
            "The cross-check compared nothing for ",
            joined(run.unchecked or ["any backend"]),
            ".",
        ]
    others = {comparison.against for comparison in run.comparisons}
    what = ["each other"] if others & run.environments.keys() else []
    what += ["numbers recorded from the authors' code"] if AUTHORS in others else []
    several = len(run.environments) > 1
    return [
        "Our ",
        joined(map(wording.backend, run.environments)),
        " implementations " if several else " implementation ",
        Strong(f"{'agree' if several else 'agrees'} with {' and with '.join(what)}"),
        f" ({total} on equal weights and inputs{', chosen cases only' if run.narrowed else ''}).",
    ]


def _run(run: Crosscheck) -> list[Block]:
    blocks: list[Block] = [Paragraph(sentence(run))]
    failures: list[Text] = []
    for comparison in run.failures:
        if check := comparison.first_failure:
            pair = f", {comparison.backend} against {comparison.against}: {check.name}, first at "
            problem = f" ({without_paths(check.problem)})" if check.problem else ""
            where = Code(check.first_difference or check.where)
            failures.append([Code(comparison.case), pair, where, problem])
    notes = failures + [f"Skipped {skip.what}: {without_paths(skip.why)}" for skip in run.skipped]
    if notes:
        blocks.append(Bullets(notes))
    pairs: dict[str, list[Summary]] = {}
    for summary in run.summaries():
        pairs.setdefault(f"{summary.backend} against {summary.against}", []).append(summary)
    for pair, summaries in pairs.items():
        blocks.append(Heading(pair))
        columns = ("Check", "Worst deviation", "Tolerance", "Where", "Result")
        blocks.append(Table(columns, [_row(summary) for summary in summaries], wordy=True))
    versions = "; ".join(
        f"{name}: {wording.environment(e)}" for name, e in run.environments.items()
    )
    return [*blocks, Paragraph(f"Run at {run.written}. {versions}.", small=True)]


def _row(summary: Summary) -> Row:
    check, cases = summary.worst, wording.count(summary.cases, "case")
    result = Badge(f"{summary.failed} of {cases} failed", "bad")
    return Row(
        [
            check.name,
            "no number" if check.worst is None else Number(f"{check.worst:.1e}"),
            [Number(f"{check.tolerance:.0e}"), " ", check.measure],
            [Code(check.where), Note(summary.worst_case)],
            result if summary.failed else Badge(f"{cases} passed", "good"),
        ]
    )
