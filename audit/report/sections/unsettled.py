"""The summary's sentences on what is open: run too briefly, never run, or not counted."""

from collections.abc import Iterator, Sequence

from audit.analysis import looks
from audit.analysis.effects import Effect, single_changes
from audit.analysis.findings import Findings, StudyFindings
from audit.analysis.judgement import ClaimResult
from audit.report import wording
from audit.report.document import Code, Link, Strong, Text, joined
from audit.report.provenance import Provenance
from audit.report.sections import claim_cells
from audit.study.claims import ErrorClaim

_TOO_BRIEF = "Run too briefly to judge:"
_NEVER = "Never run:"
_UNFINISHED = "Asked for, and not finished:"
_STATES = ("not-run", "same-trials", "not-yet-acting", "too-short", "few-pairs", "tested")


def sentences(findings: Findings, provenance: Provenance) -> list[Text]:
    return [*_claims(findings), *_changes(findings), *_acting_later(findings), *_gaps(provenance)]


def _claims(findings: Findings) -> Iterator[Text]:
    groups: dict[str, list[ErrorClaim]] = {}
    for result in findings.claims.values():
        claim = result.claim
        if isinstance(claim, ErrorClaim) and claim.headline and result.first.obstacles:
            groups.setdefault(_why_untested(findings, result), []).append(claim)
    for why, claims in groups.items():
        singles = {claim.protocol for claim in claims if claim.kind == "error"}
        ensembles = [c for c in claims if c.kind == "ensemble" and c.protocol in singles]
        named = [c for c in claims if c not in ensembles or len(ensembles) == 1]
        names = [f"{claim.title} ({claim.value:g} %)" for claim in named]
        if len(ensembles) > 1:
            names.append(f"{len(ensembles)} ensemble errors")
        verb = " are " if len(names) > 1 else " is "
        yield [
            "The published ",
            joined(names),
            verb,
            Strong("neither confirmed nor refuted"),
            f": {why}.",
        ]


def _why_untested(findings: Findings, result: ClaimResult) -> str:
    if "not-run" in result.first.obstacles:
        return "we have no finished run of that training"
    if "short" in result.first.obstacles:
        return "our runs stopped before the end of training"
    if result.first.obstacles == ("few-trials",) and result.first.study and result.first.arm:
        results = findings.results(result.first.study)
        budget, seeds = results.study.budget, results.planned(result.first.arm).trials
        needed = (
            budget.trials if result.claim.kind == "ensemble" else looks.planned_looks(budget)[0]
        )
        done = sum(seed < needed for seed in seeds) if budget.looks else len(seeds)
        return f"we have {done} of the {needed} full-length trials needed"
    return claim_cells.reasons(result.claim, result.first)


def _changes(findings: Findings) -> Iterator[Text]:
    groups: dict[str, list[Text]] = {_TOO_BRIEF: [], _UNFINISHED: [], _NEVER: []}
    last_topic: dict[str, str] = {}
    for name, studies in findings.protocols.items():
        for label, notes in _shortfalls(studies).items():
            topic: Text = ["the changes in ", Code(name)]
            if plain := findings.published.plain.protocols.get(name):
                topic, last_topic[label] = _after(last_topic.get(label, ""), plain), plain
            groups[label].append([topic, f" ({'; '.join(notes)})" if notes else ""])
    for label, topics in groups.items():
        if topics and findings.main:
            yield [Strong(label), " ", joined(topics), "."]


def _after(previous: str, topic: str) -> str:
    """Following "the differences on A", "the differences on B" becomes "those on B"."""
    what, on, where = topic.rpartition(" on ")
    return f"those on {where}" if on and previous.startswith(what + on) else topic


def _shortfalls(studies: Sequence[StudyFindings]) -> dict[str, list[str]]:
    """For each label that applies to a protocol, the notes that follow its name."""
    if not studies:
        return {_NEVER: []}
    furthest = _furthest(studies).values()
    pairs = [
        (e.difference.n, looks.first_effect_look(study.results.study.budget))
        for study, e in furthest
        if e.state == "few-pairs" and e.difference
    ]
    short = [study.results for study, e in furthest if e.state == "too-short"]
    asked = [study.results.arms[e.arm].asked for study, e in furthest if e.state == "not-run"]
    details: dict[str, list[str]] = {}
    if len(short) > len(pairs):
        details[_TOO_BRIEF] = [f"near chance after {wording.stop(short[0])}"]
    elif pairs:
        details[_TOO_BRIEF] = [_seeds_needed(*max(pairs))]
    details |= {_UNFINISHED if seeds else _NEVER: [] for seeds in asked}
    some = ["some of them"] if len(details) > 1 or any(s.has_outcomes for s in studies) else []
    return {label: some + notes for label, notes in details.items()}


def _seeds_needed(paired: int, needed: int) -> str:
    if paired < needed:
        return f"{paired} of the {needed} seeds needed"
    return f"some of seeds 0 to {needed - 1} are missing"


def _furthest(studies: Sequence[StudyFindings]) -> dict[str, tuple[StudyFindings, Effect]]:
    """By contrast of the leading study, the study that says most about it."""

    def progress(found: tuple[StudyFindings, Effect]) -> tuple[int, int]:
        effect = found[1]
        return _STATES.index(effect.state), effect.difference.n if effect.difference else 0

    return {
        name: max(((s, s.effects[name]) for s in studies if name in s.effects), key=progress)
        for name in studies[0].effects
    }


def _acting_later(findings: Findings) -> Iterator[Text]:
    if not (findings.main and findings.main.results.trials):
        return
    results = findings.main.results
    furthest = _furthest(findings.protocols[results.study.protocol])
    later = {name for name, (_, effect) in furthest.items() if effect.state == "not-yet-acting"}
    waiting = [
        axis.title[:1].lower() + axis.title[1:] or name
        for name, axis in results.study.axes.items()
        if any(arm.name in later for arm in single_changes(results, name))
    ]
    if waiting:
        compared = (
            f"{wording.stop(results)} of our {wording.data_title(results.study.data)} comparison"
        )
        yield [
            Strong("Not measured"),
            f", since they act only after the {compared}: ",
            joined(waiting),
            ".",
        ]


def _gaps(provenance: Provenance) -> Iterator[Text]:
    gaps = {
        "damaged file": len(provenance.damaged),
        "failed trial": len(provenance.failed),
        "unfinished trial": len(provenance.unfinished),
    }
    if present := [wording.count(number, noun) for noun, number in gaps.items() if number]:
        yield ["Not counted: ", joined(present), " (see ", Link("Provenance", "#provenance"), ")."]
