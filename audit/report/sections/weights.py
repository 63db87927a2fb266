"""What was measured on weights files: Table 5's experiment, and test scores."""

from typing import get_args

from audit.analysis.findings import Findings
from audit.analysis.results import percent
from audit.report import commands, wording
from audit.report.document import (
    Block,
    Code,
    Figure,
    Heading,
    Link,
    Note,
    Paragraph,
    Row,
    Strong,
    Table,
    Text,
    joined,
)
from audit.report.figures.plots import Chart, Curve, Series, lines
from audit.store.probes import Equivariance, Subject, Transformation, VarianceShares, WeightsScore
from audit.study.claims import load_claims

_MOST_SWITCHES = 2
_TRANSFORMATIONS: tuple[Transformation, ...] = get_args(Transformation)


def blocks(findings: Findings, capsule_page: str | None) -> list[Block]:
    inside: Text = ["Nothing is stored; ", Code("audit inspect --weights FILE"), " adds the page."]
    if capsule_page:
        link = Link("A second page", capsule_page)
        inside = [link, " shows reconstructions, mistakes, capsule dimensions and couplings."]
    return [
        Heading("Table 5's experiment, on each set of weights"),
        *(_equivariance(findings.equivariance) or _nothing(commands.EQUIVARIANCE)),
        Heading("Weights files, scored"),
        *(_scores(findings) or _nothing("audit evaluate --weights FILE --dataset NAME")),
        Heading("Inside the capsules"),
        Paragraph(inside),
    ]


def sentences(findings: Findings) -> list[Text]:
    """The error of the authors' released weights, and what a switch does on the same examples."""
    released = [score for score in findings.scores if score.subject.weights.released]
    found: dict[object, Text] = {}
    for score in sorted(released, key=lambda score: -score.subject.examples):
        subject, question = score.subject, _question(score)
        if not subject.switched:
            switched: dict[object, Text] = {
                tuple(other.subject.switched.items()): [
                    _error(other),
                    " with ",
                    _in_words(other.subject),
                ]
                for other in released
                if other.subject.switched and _question(other) == question
            }
            changes: Text = joined(list(switched.values())[:_MOST_SWITCHES])
            sentence: Text = [
                f"The authors' released {subject.network_title} weights",
                ", which derive from Sabour's," if subject.model.kind == "capsnet" else "",
                " have ",
                _error(score),
                f" error on {subject.examples:,} test examples of {subject.data_title}",
                ["; without retraining, that becomes ", changes] if switched else "",
                ".",
            ]
            found.setdefault(subject.weights.sha256, sentence)
    return list(found.values())


def _error(score: WeightsScore) -> Text:
    return Strong(f"{wording.number(percent(score.outcome, score.metric))} %")


def _in_words(subject: Subject) -> Text:
    switches = (f"{axis}={level}" for axis, level in subject.switched.items())
    return joined(load_claims().plain.arms.get(switch, Code(switch)) for switch in switches)


def _question(score: WeightsScore) -> tuple[object, ...]:
    subject = score.subject
    return subject.weights.sha256, subject.data, subject.view, subject.examples, score.metric


def _switches(subject: Subject) -> Text:
    return joined(Code(f"{axis}={level}") for axis, level in subject.switched.items())


def _nothing(command: str) -> list[Block]:
    return [Paragraph(["Nothing is stored; ", Code(command), " fills this."])]


def _subject(subject: Subject) -> Text:
    file = subject.weights
    return [
        f"{subject.network_title} on {subject.data_title}",
        [", switched after training to ", _switches(subject)] if subject.switched else "",
        Note([Code(file.name), f": {file.origin}", f". {file.note}" if file.note else ""]),
        Note("trained on other data than this") if subject.trained_on_other_data else "",
    ]


def _scores(findings: Findings) -> list[Block]:
    rows = []
    for score in sorted(
        findings.scores, key=lambda s: (s.subject.weights.name, len(s.subject.switched))
    ):
        subject = score.subject
        about = [subject.view, score.metric if score.outcome.objects > 1 else ""]
        about.append("" if subject.whole_test else "less than the paper's test")
        cells: list[Text] = [
            _subject(subject),
            f"{score.errors:,.1f}".removesuffix(".0"),
            [f"{score.outcome.examples:,}", Note(", ".join(filter(None, about)))],
            wording.number(percent(score.outcome, score.metric)),
            subject.backend,
        ]
        rows.append(Row(cells))
    caption = "One set of weights is not a mean over trials, so these decide no claim."
    columns = ("Weights", "Errors", "Examples", "Error (%)", "Backend")
    return [Table(columns, rows, caption)] if rows else []


def _equivariance(probes: list[Equivariance]) -> list[Block]:
    if not probes:
        return []
    rows = [
        Row([[_subject(p.subject), Note(_method(number, p))], *_shares(p.network)])
        for number, p in enumerate(probes, start=1)
    ]
    largest = max(probes, key=lambda probe: probe.subject.examples)
    for name, shares in (("Uniform", largest.random), ("Gaussian", largest.gaussian)):
        draws = Note(wording.count(shares["rotation"].series, "draw"))
        rows.append(Row([[f"{name} random vectors", draws], *_shares(shares)]))
    columns = ("Weights", *(name.replace("-", " in ").capitalize() for name in _TRANSFORMATIONS))
    caption = "The first component's share in percent, ± its standard error over images or draws."
    pictures = [
        lines(f"variance-{name}", _chart(name, probes, largest)) for name in _TRANSFORMATIONS
    ]
    sizes = "; ".join(
        f"weights {number}: {p.subject.data_title}, {p.subject.examples:,} images, "
        f"{p.subject.weights.origin}"
        for number, p in enumerate(probes, start=1)
    )
    return [Table(columns, rows, caption), Figure(pictures, f"Cumulative variance. For {sizes}.")]


def _method(number: int, probe: Equivariance) -> str:
    return (
        f"weights {number} in the figure; {probe.subject.examples:,} images, "
        f"{probe.interpolation} interpolation, {probe.border} border; {probe.subject.backend}"
    )


def _shares(shares: dict[Transformation, VarianceShares]) -> list[Text]:
    cells: list[Text] = []
    for found in (shares[name] for name in _TRANSFORMATIONS):
        error = found.standard_error
        spread = Note("no interval" if error is None else f"± {100 * error:.2f}")
        cells.append([wording.number(100 * found.first), spread])
    return cells


def _chart(name: Transformation, probes: list[Equivariance], largest: Equivariance) -> Chart:
    curves = {"uniform random vectors": largest.random[name]}
    for number, probe in enumerate(probes, start=1):
        curves[f"weights {number}: {probe.subject.network_title}"] = probe.network[name]
    series = [
        Series(label, Curve(range(1, len(s.cumulative) + 1), [100 * c for c in s.cumulative]))
        for label, s in curves.items()
    ]
    title = name.replace("-", " in ").capitalize()
    return Chart(title, "Principal components", "Share of variance (%)", series)
