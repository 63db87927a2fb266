"""The published tables, with our row under each that we can speak to."""

from collections.abc import Iterator

from audit.analysis.findings import Findings
from audit.report import commands, wording
from audit.report.document import (
    Block,
    Code,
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
from audit.report.sections import claim_cells, observations, weights
from audit.study.claims import ClaimCell, ErrorClaim, PaperRow, PaperTable, Printed

_STANDINGS = {
    "quoted": "quoted from other work",
    "no-code": "not tested: cannot be rebuilt",
    "ours": "",
}


def section(findings: Findings, capsule_page: str | None) -> Section:
    blocks: list[Block] = [
        Paragraph(
            "Published figures are as printed, and our rows are marked “This audit”. The authors' "
            "CNN and Base-CapsNet have no code and no layer-by-layer description, so cannot be "
            "rebuilt."
        )
    ]
    for table in findings.published.tables.values():
        rows = [row for published in table.rows for row in _rows(findings, published)]
        blocks += [Heading(table.title), Table(table.columns, rows, table.note)]
        blocks += _how_to_fill(findings, table)
    blocks += [Heading("Accuracy over the runs (§4.2, §4.3)"), _accuracies(findings)]
    blocks += observations.blocks(findings)
    blocks += weights.blocks(findings, capsule_page)
    return Section("tables", "The paper's tables", blocks)


def _rows(findings: Findings, row: PaperRow) -> Iterator[Row]:
    first, *rest = (_cell(findings, cell) for cell in row.cells)
    standing = _STANDINGS[row.standing]
    yield Row([[first, Note(standing) if standing else ""], *rest])
    if row.standing == "ours":
        ours = (
            claim_cells.our_cell(findings, findings.claims[c.claim])
            if isinstance(c, ClaimCell)
            else ""
            for c in row.cells[1:]
        )
        yield Row([Strong("This audit"), *ours], ours=True)


def _cell(findings: Findings, cell: str | Printed | ClaimCell) -> Text:
    if isinstance(cell, ClaimCell):
        return claim_cells.printed(findings.claims[cell.claim].claim)
    if isinstance(cell, Printed):
        return [Number(cell.printed), Note(f"read as {cell.reading}")]
    return cell


def _how_to_fill(findings: Findings, table: PaperTable) -> list[Block]:
    cells = (cell for row in table.rows for cell in row.cells if isinstance(cell, ClaimCell))
    results = (findings.claims[cell.claim] for cell in cells)
    lines = commands.decide_claims((r.claim, r.first.arm) for r in results if r.first.obstacles)
    text: Text = ["To fill our rows: ", joined(map(Code, lines), "; then ", None)]
    return [Paragraph(text, small=True)] if lines else []


def _accuracies(findings: Findings) -> Table:
    rows = []
    for name, result in findings.claims.items():
        claim, judgement = result.claim, result.first
        if not (isinstance(claim, ErrorClaim) and (runs := claim.accuracies) and runs.mean):
            continue
        rows.append(
            Row(
                [
                    claim.title.removesuffix(" error"),
                    str(runs.runs),
                    runs.mean,
                    runs.lowest,
                    runs.highest,
                    runs.deviation,
                ]
            )
        )
        cells: list[Text] = [[Strong("This audit"), Note("not run")], "", "", "", "", ""]
        if claim_cells.too_short(findings, judgement):
            cells[0] = [Strong("This audit"), Note("still near chance: too short to read")]
        elif found := findings.observations.get(name):
            results, deviation = findings.results(found.study), found.error.deviation
            conditions = wording.arm_conditions(results, results.planned(found.arm))
            cells = [
                [Strong("This audit"), Note(conditions)],
                str(found.error.n),
                *(f"{1 - e / 100:.4f}" for e in (found.error.mean, found.highest, found.lowest)),
                "" if deviation is None else wording.number(deviation, digits=3),
            ]
        rows.append(Row(cells, ours=True))
    caption = (
        "The mean restates the error rate, whose verdict and command are in the summary. The "
        "published deviation is our reading of its ±. No margin was fixed for it or for the "
        "extremes, so they get no verdict."
    )
    return Table(("Data", "Runs", "Mean", "Lowest", "Highest", "Deviation (points)"), rows, caption)
