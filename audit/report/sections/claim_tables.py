"""The tables of claims and verdicts."""

from audit.analysis import looks
from audit.analysis.findings import Findings
from audit.analysis.judgement import ClaimResult, Verdict
from audit.report import commands
from audit.report.document import (
    Badge,
    Block,
    Code,
    Commands,
    Fold,
    Heading,
    Note,
    Number,
    Paragraph,
    Row,
    Strong,
    Table,
    Text,
    joined,
)
from audit.report.sections.claim_cells import TONES, badge, counted, explained, printed
from audit.study.claims import Claim, CountClaim
from audit.study.order import registered_budget

_RULE = (
    "Reproduced: our 90 % interval lies within the margin, which was fixed before any run. Not "
    "reproduced: our 95 % interval lies wholly outside it. Otherwise inconclusive. Brackets hold "
    "the 95 % interval over seeds. A figure marked “so far” neither confirms nor refutes a claim, "
    "and two such figures compare only if their runs are equally long. "
    "The paper does not define its ±; we read it as a fraction printed beside a percentage."
)


def claim_tables(findings: Findings) -> list[Block]:
    results = list(findings.claims.values())
    errors = [result for result in results if result.claim.headline and not result.counts]
    others = [result for result in results if not result.claim.headline]
    columns = ("Claim", "Published", "Verdict")
    return [
        Heading("Claims that need no training"),
        _count_table([result for result in results if result.claim.headline and result.counts]),
        Heading("Claims about error rates"),
        Table(
            (
                *columns[:2],
                "Picking checkpoints as the code does",
                "Picking them without the test set",
            ),
            [Row([*_row(findings, r), explained(findings, r, r.second)]) for r in errors],
            _RULE,
            wordy=True,
            widths=(20, 18, 31, 31),
        ),
        _registered(findings),
        *_how_to_decide(errors),
        Fold(
            f"The other {len(others)} claims: {_tally([r.first.verdict for r in others])}",
            [
                Table(columns, [Row(_row(findings, r)) for r in others], "", True, (30, 20, 50)),
                *_how_to_decide(others),
            ],
        ),
    ]


def _registered(findings: Findings) -> Paragraph:
    page, budget = findings.published.preregistration, registered_budget()
    own = looks.levels(budget)
    text: Text = [
        "Full-length MNIST trials are examined at ",
        joined(map(str, budget.looks)),
        " seeds, with intervals of "
        f"{100 * own.within:g} % and {100 * own.beyond:g} % in place of those above; the first "
        "look that decides stands, and an ensemble has only the last. These rules were fixed "
        "before any such trial had finished, in ",
        Code(page.page),
        " at commit ",
        Code(page.commit[:12]),
        f". {page.seen}",
    ]
    return Paragraph(text, small=True)


def _how_to_decide(results: list[ClaimResult]) -> list[Block]:
    undecided = [
        (result.claim, judgement.arm)
        for result in results
        for judgement in filter(None, (result.first, result.second))
        if judgement.obstacles and "undecidable" not in judgement.obstacles
    ]
    lines = commands.decide_claims(undecided)
    return [Paragraph("To test what is not tested:", small=True), Commands(lines)] if lines else []


def _tally(verdicts: list[Verdict]) -> str:
    return ", ".join(f"{verdicts.count(name)} {name}" for name in TONES if name in verdicts)


def _count_table(results: list[ClaimResult]) -> Table:
    rows = []
    for result in results:
        claim, counts = result.claim, result.counts
        assert counts is not None
        text: Text = "not described"
        if counts.text is not None:
            fit = Badge("fits", "good") if counts.text_fits else Badge("does not fit", "bad")
            text = [Number(counted(claim, counts.text)), " ", fit]
        code: Text = [Number(counted(claim, counts.code)), " ", badge(result.first)]
        rows.append(Row([_title(claim), printed(claim), code, text]))
    columns = ("Claim", "Published", "The network in the code", "The network in the text")
    caption = (
        "Trainable parameters, and operations for one image, without the decoder. A count fits if "
        "cutting or rounding it gives the printed digits. The verdict is on the code's network. "
        "Section 2 shows where the two networks differ."
    )
    return Table(columns, rows, caption, wordy=True, widths=(20, 18, 31, 31))


def _title(claim: Claim) -> Text:
    return [Strong(claim.title), Note(claim.source)]


def _row(findings: Findings, result: ClaimResult) -> list[Text]:
    claim = result.claim
    margin = None if isinstance(claim, CountClaim) else claim.margin
    published: Text = [
        printed(claim),
        Note(f"margin ±{margin:g} points") if margin else "",
        Note(claim.note) if claim.note else "",
    ]
    return [_title(claim), published, explained(findings, result, result.first)]
