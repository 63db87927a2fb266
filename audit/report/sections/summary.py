"""The first screen. Each sentence is computed, and names what it rests on."""

from collections.abc import Callable, Iterator

from audit.analysis.effects import LEAST_PAIRS, single_changes
from audit.analysis.findings import Findings, StudyFindings
from audit.analysis.verdicts import ClaimResult, Judgement, Verdict
from audit.report import commands, wording
from audit.report.document import (
    Code,
    Link,
    Number,
    Panel,
    Panels,
    Section,
    Strong,
    Text,
    Tone,
    joined,
)
from audit.report.provenance import Provenance
from audit.report.sections import crosscheck, verdicts, weights
from audit.report.sections.effect_sentences import effect_sentence, optimism_sentence
from audit.study.claims import ErrorClaim


def section(findings: Findings, provenance: Provenance) -> Section:
    checks = findings.crosschecks
    agree = [crosscheck.sentence(run) for run in checks[:1] if run.passed]
    differ = [crosscheck.sentence(run) for run in checks if not run.passed]
    holds = [*_counts(findings, "reproduced"), *_decided(findings, "reproduced"), *agree]
    fails = [*_counts(findings, "not reproduced"), *_text_network(findings)]
    fails += [*_decided(findings, "not reproduced"), *differ]
    open_questions = [*_decided(findings, "inconclusive"), *_untested(findings)]
    open_questions += _unmeasured(findings)
    panels = [
        _panel("What holds", "good", holds),
        _panel("What does not", "bad", fails),
        _panel("What is not settled, and why", "neutral", [*open_questions, *_gaps(provenance)]),
        _panel(
            "What changes the result",
            "notable",
            [*_effects(findings), *weights.sentences(findings)],
        ),
    ]
    return Section("summary", "Summary", [Panels(panels), *verdicts.claim_tables(findings)])


def _panel(title: str, tone: Tone, items: list[Text]) -> Panel:
    return Panel(title, tone, items or ["Nothing, among the claims examined."])


def _headline(findings: Findings) -> list[ClaimResult]:
    return [result for result in findings.claims.values() if result.claim.headline]


def _counts(findings: Findings, verdict: Verdict) -> Iterator[Text]:
    if chosen := [r for r in _headline(findings) if r.counts and r.first.verdict == verdict]:
        fit = "fit" if verdict == "reproduced" else "do not fit"
        yield [
            "Counted without training, the published ",
            _by_kind(chosen, lambda result: result.claim.printed),
            " ",
            Strong(f"{fit} the networks in the authors' code"),
            ".",
        ]


def _text_network(findings: Findings) -> Iterator[Text]:
    def in_text(result: ClaimResult) -> str:
        assert result.counts is not None
        return verdicts.counted(result.claim, result.counts.text or 0)

    if misfits := [r for r in _headline(findings) if r.counts and r.counts.text_fits is False]:
        yield [
            "The published ",
            _by_kind(misfits, lambda result: result.claim.printed),
            " ",
            Strong("do not fit the networks as the paper's text describes them"),
            ", which, counted without training, have ",
            _by_kind(misfits, in_text),
            ".",
        ]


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
            what = "full-length training" if trained else "uniform random vectors, no training"
            yield [
                f"Table 5's {'' if trained else 'random-row '}figures ",
                joined(result.claim.printed.partition("±")[0] for result in chosen),
                " are ",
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
        f" ({verdicts.basis(findings, judgement)}).",
    ]


def _untested(findings: Findings) -> Iterator[Text]:
    untested = [r for r in _headline(findings) if r.first.verdict == "not tested"]
    claims = [result.claim for result in untested if isinstance(result.claim, ErrorClaim)]
    if claims:
        singles = [claim for claim in claims if claim.kind == "error"]
        names = [f"{claim.title} ({claim.value:g} %)" for claim in singles or claims]
        if singles and (ensembles := len(claims) - len(singles)):
            names.append(wording.count(ensembles, "ensemble figure"))
        unscored = all(result.first.obstacles == ("no-scores",) for result in untested)
        why = "that takes every planned trial, at full length on official data, which was not run"
        yield [
            "The published ",
            joined(names),
            " are " if len(names) > 1 else " is ",
            Strong("neither confirmed nor refuted"),
            f": {verdicts.reasons(claims[0], untested[0].first) if unscored else why}.",
        ]
    yield from _closest(findings, untested)


def _closest(findings: Findings, untested: list[ClaimResult]) -> Iterator[Text]:
    """The longest training behind an untested error rate."""
    so_far = []
    for result in untested:
        for judgement in filter(None, (result.first, result.second)):
            if result.claim.kind == "error" and judgement.study and judgement.arm:
                arm = findings.results(judgement.study).arms[judgement.arm]
                if judgement.measured and not arm.too_short:
                    epochs = arm.arm.trial.steps / arm.arm.trial.steps_per_epoch
                    so_far.append((epochs, judgement.measured, judgement))
    if so_far:
        _, measured, judgement = max(so_far, key=lambda found: found[0])
        yield (
            f"Our longest run towards a published figure has {wording.mean(measured)} % error, "
            f"which decides nothing ({verdicts.basis(findings, judgement)}; {judgement.rule})."
        )


def _gaps(provenance: Provenance) -> Iterator[Text]:
    gaps = {
        "damaged file": len(provenance.damaged),
        "failed trial": len(provenance.failed),
        "unfinished trial": len(provenance.unfinished),
    }
    if present := [wording.count(number, noun) for noun, number in gaps.items() if number]:
        yield ["Not counted: ", joined(present), " (see ", Link("Provenance", "#provenance"), ")."]


def _effects(findings: Findings) -> Iterator[Text]:
    run = [study for study in findings.leading if study.results.trials]
    if not run:
        first = commands.run_protocol(findings.published.paper.protocols[0], "quick")
        yield ["No finished trial is stored, so no effect is known. Begin with ", Code(first), "."]
        return
    for study in list(filter(_has_outcomes, run)) or run[:1]:
        yield effect_sentence(study, most=3)
    if optimism := optimism_sentence(findings):
        yield optimism


def _unmeasured(findings: Findings) -> Iterator[Text]:
    if findings.main:
        results = findings.main.results
        waiting = [
            axis.title[:1].lower() + axis.title[1:] or name
            for name, axis in results.study.axes.items()
            if any(arm.arm.first_acts_at_epoch for arm in single_changes(results, name))
        ]
        if waiting:
            within = f"{wording.stop(results)} ({results.study.budget_name} budget)"
            yield [
                wording.count(len(waiting), "setting"),
                f" cannot act within {within}, so went unmeasured: ",
                joined(waiting),
                ".",
            ]
    weak: dict[str, list[Text]] = {}
    for name, studies in findings.protocols.items():
        if not (studies and studies[0].results.trials):
            weak.setdefault("no finished run", []).append(name)
        elif not _has_outcomes(studies[0]):
            weak.setdefault(f"{studies[0].results.study.budget_name} budget", []).append(name)
    if weak and findings.main:
        groups: list[Text] = [[joined(names), f" ({state})"] for state, names in weak.items()]
        why = f"that takes {LEAST_PAIRS} seed pairs that have begun to learn"
        yield ["No effect is called for ", joined(groups, ", nor for ", None), f": {why}."]


def _has_outcomes(study: StudyFindings) -> bool:
    return any(effect.state == "tested" for effect in study.effects.values())
