"""From stores to a folder of report files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from audit.analysis.findings import Findings, analyse
from audit.errors import InputError
from audit.report.capsules import render_capsule_page
from audit.report.document import Document, Link, Text
from audit.report.export import results_json, trials_csv
from audit.report.folder import MARKDOWN, PAGE, RESULTS, TRIALS, write_folder
from audit.report.provenance import Provenance, gather_provenance
from audit.report.render import FIGURES, render_html, render_markdown
from audit.report.sections import (
    crosscheck,
    curves,
    discrepancies,
    paper_tables,
    selection,
    summary,
)
from audit.report.sections import provenance as provenance_section
from audit.store.evidence import Evidence

CAPSULE_PAGE = "capsules.html"


@dataclass(frozen=True)
class WrittenReport:
    page: Path
    trials: int
    damaged: list[str]
    """A message for each stored file that could not be used, beginning with its path."""
    conflicts: list[str]
    unlisted: list[str]


def write_report(stores: Sequence[Path], out: Path) -> WrittenReport:
    """Writes each file whole. Of what else is in `out`, only an earlier report's files go."""
    _check_folders(stores, out)
    evidence = Evidence(stores)
    findings = analyse(evidence)
    capsules = render_capsule_page(evidence)
    provenance = gather_provenance(findings, evidence)
    document = compose(findings, provenance, CAPSULE_PAGE if capsules else None)

    files = {f"{FIGURES}/{picture.name}.svg": picture.svg for picture in document.pictures}
    if capsules:
        files[CAPSULE_PAGE] = capsules
    files |= {TRIALS: trials_csv(findings), MARKDOWN: render_markdown(document)}
    files[PAGE] = render_html(document)
    files[RESULTS] = results_json(findings, provenance, sorted([*files, RESULTS]))
    write_folder(out, files)
    damaged, conflicts = sorted(evidence.damaged), list(map(str, evidence.conflicts()))
    return WrittenReport(out / PAGE, provenance.trials, damaged, conflicts, evidence.unlisted())


def compose(findings: Findings, provenance: Provenance, capsule_page: str | None) -> Document:
    paper = findings.published.paper
    lead: Text = [
        Link(paper.title, paper.url),
        f" ({paper.citation}), checked against ",
        Link("its authors' code", f"{paper.repository}/tree/{paper.commit}"),
        " with an independent implementation.",
    ]
    sections = [
        summary.section(findings, provenance),
        discrepancies.section(findings),
        selection.section(findings),
        paper_tables.section(findings, capsule_page),
        curves.section(findings),
        crosscheck.section(findings),
        provenance_section.section(findings, provenance),
    ]
    return Document("Efficient-CapsNet: a reproducibility audit", lead, sections)


def _check_folders(stores: Sequence[Path], out: Path) -> None:
    for store in stores:
        if not store.is_dir():
            raise InputError(f"{store}: there is no such store")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder")
