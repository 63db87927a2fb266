"""The paper's statements that get figures and no verdict, and the disputed labels."""

from audit.analysis.findings import Findings
from audit.analysis.observations import Observations
from audit.report import wording
from audit.report.document import Block, Heading, Line, Link, Note, Paragraph, Row, Table, Text
from audit.study.claims import Statement

_NEEDS = {
    "fit": "a full-length trial",
    "two-components": "Table 5's experiment on full-length weights",
}


def blocks(findings: Findings) -> list[Block]:
    rows = [
        Row([[each.text, Note(each.source)], _ours(findings, each)])
        for each in findings.published.statements
    ]
    caption = "The statements are in our words. No margin was fixed for them."
    return [
        Heading("Statements that get no verdict"),
        Table(("The paper", "This audit"), rows, caption, wordy=True),
        Heading("Disputed test labels"),
        _disputed(findings),
    ]


def _ours(findings: Findings, statement: Statement) -> Text:
    found = findings.observations.get(statement.claim)
    if found and findings.results(found.study).arms[found.arm].design.whole_schedule:
        if statement.figure == "fit" and (fit := found.fit):
            return [
                wording.estimated(fit.training, unit=" %"),
                " error on the unaugmented training set, and ",
                wording.estimated(fit.test, unit=" %"),
                " on the test set",
                Note(f"{wording.count(fit.gap.n, 'full-length trial')}, selected checkpoints"),
            ]
        if statement.figure == "two-components" and found.two_components:
            return [
                [
                    Line([f"{name}: ", wording.estimated(share, unit=" %")]),
                    Note(wording.count(share.n, "seed")),
                ]
                for name, share in found.two_components.items()
            ]
    return f"not measured: it needs {_NEEDS[statement.figure]}"


def _disputed(findings: Findings) -> Paragraph:
    labels = findings.published.disputed_labels
    found = findings.observations.get(labels.claim)
    return Paragraph(
        [
            "In the crowd review by ",
            Link(labels.credit, labels.url),
            f", {len(labels.positions)} MNIST test digits {labels.rule}. ",
            _among_ours(findings, found) if found else "",
            "Verdicts use the official labels.",
        ]
    )


def _among_ours(findings: Findings, found: Observations) -> str:
    if not (own := found.disputed):
        return ""
    results = findings.results(found.study)
    conditions = wording.arm_conditions(results, results.planned(found.arm))
    marked = ", ".join(f"{position} ({n})" for position, n in own.missed_by.items() if n)
    return (
        f"They are {own.disputed.mean:.3g} of the {own.wrong.mean:.3g} digits that our selected "
        f"checkpoint gets wrong, on average ({conditions}). "
        + (f"By position, with the trials that miss each: {marked}. " if marked else "")
    )
