"""The first screen. Each sentence is computed, and names what it rests on."""

from collections.abc import Callable, Iterator

from audit.analysis.findings import Findings
from audit.analysis.judgement import ClaimResult, Judgement, Verdict
from audit.report import commands, wording
from audit.report.document import (
    Block,
    Code,
    Number,
    Panel,
    Panels,
    Paragraph,
    Section,
    Strong,
    Text,
    Tone,
    joined,
)
from audit.report.provenance import Provenance
from audit.report.sections import (
    claim_cells,
    crosscheck,
    public_logs,
    selection,
    unsettled,
    weights,
)
from audit.report.sections.claim_tables import claim_tables
from audit.report.sections.effect_sentences import effect_sentence
from audit.study.claims import ErrorClaim


def section(findings: Findings, provenance: Provenance) -> Section:
    checks = findings.crosschecks
    agree = [crosscheck.sentence(run) for run in checks[:1] if run.passed]
    differ = [crosscheck.sentence(run) for run in checks if not run.passed]
    holds = [*_counts(findings, "reproduced"), *_decided(findings, "reproduced"), *agree]
    fails = [*_counts(findings, "not reproduced"), *_text_network(findings)]
    fails += [*_decided(findings, "not reproduced"), *differ]
    open_questions = [
        *_decided(findings, "inconclusive"),
        *_decided(findings, "undecided so far"),
        *unsettled.sentences(findings, provenance),
    ]
    panels = [
        _panel("What holds", "good", holds),
        _panel("What does not", "bad", fails),
        _panel("What is not settled, and why", "neutral", open_questions),
        _panel("What we measured", "notable", list(_measured(findings))),
    ]
    return Section(
        "summary", "Summary", [Panels(panels), *_terms(findings), *claim_tables(findings)]
    )


def _panel(title: str, tone: Tone, items: list[Text]) -> Panel:
    return Panel(title, tone, items or ["Nothing, among the claims examined."])


def _headline(findings: Findings) -> list[ClaimResult]:
    return [result for result in findings.claims.values() if result.claim.headline]


def _counts(findings: Findings, verdict: Verdict) -> Iterator[Text]:
    if chosen := [r for r in _headline(findings) if r.counts and r.first.verdict == verdict]:
        fit = "fit" if verdict == "reproduced" else "do not fit"
        yield [
            "Counted without training, the published ",
            _by_kind(chosen, _printed),
            " ",
            Strong(f"{fit} the networks in the authors' code"),
            ".",
        ]


def _text_network(findings: Findings) -> Iterator[Text]:
    def in_text(result: ClaimResult) -> str:
        assert result.counts is not None
        return claim_cells.counted(result.claim, result.counts.text or 0)

    if misfits := [r for r in _headline(findings) if r.counts and r.counts.text_fits is False]:
        yield [
            "The published ",
            _by_kind(misfits, _printed),
            " ",
            Strong("do not fit the networks as the paper's text describes them"),
            ": by our count, those have ",
            _by_kind(misfits, in_text),
            ".",
        ]


def _printed(result: ClaimResult) -> str:
    return result.claim.printed


def _by_kind(results: list[ClaimResult], figure: Callable[[ClaimResult], str]) -> Text:
    """As in "1K and 2K parameters and 3 G operations"."""
    figures: dict[str, list[Text]] = {}
    for result in results:
        figures.setdefault(result.claim.kind, []).append(Number(figure(result)))
    return joined([joined(own), f" {kind}"] for kind, own in figures.items())


def _decided(findings: Findings, verdict: Verdict) -> Iterator[Text]:
    table_5 = []
    for result in findings.claims.values():
        if isinstance(result.claim, ErrorClaim):
            for judgement in filter(None, (result.first, result.second, *result.repeats)):
                if judgement.verdict == verdict:
                    yield _verdict_sentence(findings, result.claim, judgement)
        elif not result.counts and result.first.verdict == verdict:
            table_5.append(result)
    for trained in (True, False):
        if chosen := [r for r in table_5 if (r.claim.kind == "equivariance") == trained]:
            row = "trained networks" if trained else "random vectors"
            sources = dict.fromkeys(claim_cells.basis(findings, result.first) for result in chosen)
            what = "; ".join(sources) if trained else "with uniform vectors; no training"
            yield [
                f"Table 5's figures for {row}, ",
                joined(result.claim.printed.partition("±")[0] for result in chosen),
                ", are " if len(chosen) > 1 else ", is ",
                Strong(verdict),
                f" ({what}).",
            ]


def _verdict_sentence(findings: Findings, claim: ErrorClaim, judgement: Judgement) -> Text:
    holdout = " without selection on the test set" if judgement.arm == claim.second_arm else ""
    ours: Text = "no trial passes the paper's threshold"
    if judgement.measured:
        ours = ["we measure ", wording.estimated(judgement.measured, unit=" %")]
    return [
        f"The {claim.title} of {claim.value:g} % is ",
        Strong(judgement.verdict),
        f"{holdout}: ",
        ours,
        f" ({claim_cells.basis(findings, judgement)}).",
    ]


def _full_length(findings: Findings) -> Iterator[Text]:
    """Error rates that lack nothing but more trials."""
    for result in _headline(findings):
        claim = result.claim
        ours: list[Text] = [
            [Strong(f"{wording.mean(j.measured)} %"), f" ({claim_cells.basis(findings, j)})"]
            for j in (result.first, result.second)
            if j and j.measured and j.obstacles == ("few-trials",) and claim.kind == "error"
        ]
        if ours:
            yield [
                f"After full training, our {claim.title} is ",
                joined(ours),
                f". These are too few trials to judge the published {claim.value:g} %.",
            ]


def _measured(findings: Findings) -> Iterator[Text]:
    yield from _full_length(findings)
    yield from public_logs.sentences(findings)
    yield from selection.sentences(findings)
    run = [study for study in findings.leading if study.results.trials]
    for study in run:
        if study is run[0] or study.has_outcomes:
            yield effect_sentence(study, most=3)
    for study in findings.featured:
        if study not in run and study.has_outcomes and not study.results.stopped_early:
            yield effect_sentence(study, most=3)
    yield from weights.sentences(findings)
    if not run:
        first = commands.run_protocol(findings.published.paper.protocols[0], "quick")
        yield ["No finished trial is stored, so no effect is known. Begin with ", Code(first), "."]


def _terms(findings: Findings) -> list[Block]:
    if not (findings.main and findings.main.results.trials):
        return []
    study = findings.main.results.study
    steps = study.arms[study.reference].trial.steps_per_epoch
    text = (
        "A trial is one training of our implementation, from one seed. A budget fixes how many "
        f"trials run and where they stop; one epoch of {wording.data_title(study.data)} is "
        f"{wording.count(steps, 'step')} here. “Exploratory” marks another length or number of "
        "trials than we fixed beforehand. Points are percentage points of test error."
    )
    return [Paragraph(text, small=True)]
