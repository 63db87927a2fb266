"""The tables of claims and verdicts, and the cells that other tables borrow from them."""

from audit.analysis.findings import Findings
from audit.analysis.verdicts import ClaimResult, Judgement, Obstacle, Verdict
from audit.report import commands, wording
from audit.report.document import (
    Badge,
    Block,
    Commands,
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
    Tone,
)
from audit.study.claims import Claim, CountClaim, ErrorClaim

_TONES: dict[Verdict, Tone] = {
    "reproduced": "good",
    "not reproduced": "bad",
    "inconclusive": "notable",
    "not tested": "neutral",
}
_REASONS: dict[Obstacle, str] = {
    "not-run": "no finished run is stored",
    "edited-protocol": "the protocol was edited",
    "other-data": "not the official data",
    "short": "stopped before the end of training",
    "partial-test": "only part of the test set",
    "few-trials": "fewer trials than planned",
    "no-scores": "class scores on this test set were not kept",
    "other-weights": "not from a full-length run",
}
_RULE = (
    "Reproduced: our 90 % interval lies within the margin, which was fixed before any run. Not "
    "reproduced: our 95 % interval lies wholly outside it. Otherwise inconclusive. Brackets hold "
    "the 95 % interval over seeds. A figure marked “so far” neither confirms nor refutes a claim."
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
            (*columns[:2], "Selecting as the code does", "Selecting on a holdout"),
            [Row([*_row(findings, r), _explained(findings, r, r.second)]) for r in errors],
            _RULE,
            wordy=True,
            widths=(20, 18, 31, 31),
        ),
        *_how_to_decide(errors),
        Fold(
            f"The other {len(others)} claims: {_tally([r.first.verdict for r in others])}",
            [
                Table(columns, [Row(_row(findings, r)) for r in others], "", True, (30, 20, 50)),
                *_how_to_decide(others),
            ],
        ),
    ]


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
    return ", ".join(f"{verdicts.count(name)} {name}" for name in _TONES if name in verdicts)


def printed(claim: Claim) -> Text:
    return [Number(claim.printed), Note(f"read as {claim.reading}") if claim.reading else ""]


def counted(claim: Claim, value: int) -> str:
    return f"{value / 1e9:.4f} G" if claim.kind == "operations" else f"{value:,}"


def reasons(claim: Claim, judgement: Judgement) -> str:
    if isinstance(claim, ErrorClaim) and claim.undecidable:
        return claim.undecidable
    return "; ".join(_REASONS[obstacle] for obstacle in judgement.obstacles)


def basis(findings: Findings, judgement: Judgement) -> str:
    """What a measurement comes from."""
    if judgement.study and judgement.arm:
        results = findings.results(judgement.study)
        arm = results.arms[judgement.arm].first(results.study.budget.trials)
        members = f"{wording.count(judgement.members, 'member')}; " if judgement.members else ""
        return f"{members}{wording.arm_conditions(results, arm)}; {arm.arm.trial.backend}"
    size = judgement.measured.n if judgement.measured else 0
    if judgement.resamples == "seeds":
        return f"{size} full-length trials"
    sample = f"interval over {size:,} {judgement.resamples}"
    return f"{judgement.weights}; {sample}" if judgement.weights else sample


def too_short(findings: Findings, judgement: Judgement) -> bool:
    study, arm = judgement.study, judgement.arm
    return bool(study and arm and findings.results(study).arms[arm].too_short)


def our_cell(findings: Findings, result: ClaimResult) -> Text:
    """Our figure and the verdict, to go under a published figure."""
    claim, judgement = result.claim, result.first
    if result.counts:
        return [Number(counted(claim, result.counts.code)), " ", _badge(judgement)]
    why = "" if judgement.obstacles == ("undecidable",) else reasons(claim, judgement)
    return [_badge(judgement), Note(why) if why else "", _measurement(findings, judgement)]


def _count_table(results: list[ClaimResult]) -> Table:
    rows = []
    for result in results:
        claim, counts = result.claim, result.counts
        assert counts is not None
        text: Text = "not described"
        if counts.text is not None:
            fit = Badge("fits", "good") if counts.text_fits else Badge("does not fit", "bad")
            text = [Number(counted(claim, counts.text)), " ", fit]
        code = [Number(counted(claim, counts.code)), " ", _badge(result.first)]
        rows.append(Row([_title(claim), printed(claim), code, text]))
    columns = ("Claim", "Published", "The network in the code", "The network in the text")
    caption = (
        "Trainable parameters, and operations for one image, without the decoder. A count fits if "
        "cutting or rounding it gives the printed digits. The verdict is on the code's network."
    )
    return Table(columns, rows, caption, wordy=True, widths=(20, 18, 31, 31))


def _title(claim: Claim) -> Text:
    return [Strong(claim.title), Note(claim.source)]


def _row(findings: Findings, result: ClaimResult) -> list[Text]:
    claim = result.claim
    margin = None if isinstance(claim, CountClaim) else claim.margin
    published = [
        printed(claim),
        Note(f"margin ±{margin:g} points") if margin else "",
        Note(claim.note) if claim.note else "",
    ]
    return [_title(claim), published, _explained(findings, result, result.first)]


def _explained(findings: Findings, result: ClaimResult, judgement: Judgement | None) -> Text:
    claim = result.claim
    if judgement is None or result.counts:
        return our_cell(findings, result) if judgement else "no arm has a holdout"
    cell: list[Text] = [_badge(judgement), " ", reasons(claim, judgement)]
    cell.append(_measurement(findings, judgement))
    for repeat in (repeat for repeat in result.repeats if repeat.arm == judgement.arm):
        cell += [Line(["Another study: ", _badge(repeat)]), _measurement(findings, repeat)]
    return cell


def _measurement(findings: Findings, judgement: Judgement) -> Text:
    if too_short(findings, judgement):
        return Note(f"Still near chance, too short to read ({basis(findings, judgement)}).")
    if judgement.members == 0:
        return Note(f"No trial passes the paper's threshold ({basis(findings, judgement)}).")
    if judgement.measured is None:
        return ""
    figure: list[Text] = [wording.estimated(judgement.measured, unit=" %")]
    if judgement.without_diverged:
        sound = wording.estimated(judgement.without_diverged, unit=" %")
        figure += ["; without the diverged trials ", sound]
    source = basis(findings, judgement) + (f"; {judgement.rule}" if judgement.rule else "")
    if judgement.verdict == "not tested":
        return Note(["So far ", figure, f": {source}."])
    return Line([figure, Note(source)])


def _badge(judgement: Judgement) -> Badge:
    return Badge(judgement.verdict, _TONES[judgement.verdict])
