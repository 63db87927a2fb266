"""From stores to a folder of report files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from audit.analysis.findings import analyse, analyse_protocol
from audit.capsnet.capsule_page import render_capsule_page
from audit.errors import InputError
from audit.report.export import results_json, trials_csv
from audit.report.folder import PAGE, RESULTS, TRIALS, write_folder
from audit.report.highlights import routing_inspection
from audit.report.inventory import take_inventory
from audit.report.rendering import render
from audit.runner.trial.provenance import code_commit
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
    users_protocols: list[str]
    """Those with a study of a user's own, which the audit's report folds away."""


def write_report(stores: Sequence[Path], out: Path, protocol: str | None = None) -> WrittenReport:
    """The audit's report, or one on that protocol's studies alone. Each file is written whole."""
    _check_folders(stores, out)
    evidence = Evidence(stores)
    if protocol is None:
        findings, routing = analyse(evidence), routing_inspection(evidence)
        capsules = render_capsule_page(evidence)
    else:
        findings, routing = analyse_protocol(evidence, protocol), None
        trials = {key for study in findings.studies for key in study.results.trials}
        capsules = render_capsule_page(evidence, trials)
    inventory = take_inventory(findings, evidence)
    context = {
        "findings": findings,
        "inventory": inventory,
        "routing": routing,
        "capsule_page": capsules and CAPSULE_PAGE,
        "commit": code_commit(),
    }
    files = render("audit" if protocol is None else "study", context)
    if capsules:
        files[CAPSULE_PAGE] = capsules
    files[TRIALS] = trials_csv(findings)
    files[RESULTS] = results_json(findings, inventory, sorted([*files, RESULTS]))
    write_folder(out, files)
    users = (study.results.study.protocol for study in findings.users if protocol is None)
    return WrittenReport(
        page=out / PAGE,
        trials=inventory.trials,
        damaged=sorted(evidence.damaged),
        conflicts=list(map(str, evidence.conflicts())),
        unlisted=evidence.unlisted(),
        users_protocols=list(dict.fromkeys(users)),
    )


def _check_folders(stores: Sequence[Path], out: Path) -> None:
    for store in stores:
        if not store.is_dir():
            raise InputError(f"{store}: there is no such store")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder")
