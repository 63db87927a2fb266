"""From stores to a folder of report files."""

import gc
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from audit import registry
from audit.errors import InputError
from audit.report.folder import PAGE, RESULTS, TRIALS, write_folder
from audit.runner.workers.hardware import usable_cores
from audit.runner.workers.second_process import GC_THRESHOLD, later, second_process
from audit.store.evidence import Evidence
from audit.store.manifest import MANIFEST

if TYPE_CHECKING:
    from audit.report.view import Report

# With fewer, the figures are drawn before a second process has started.
_MANY_RUNS = 4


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
    with ExitStack() as stack:
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(GC_THRESHOLD)
        runs = sum(len(store.keys(MANIFEST)) for store in evidence.stores)
        if protocol is None and runs >= _MANY_RUNS and usable_cores() > 1:
            stack.enter_context(second_process())
            later(_warm_up)
        # Slow imports, during which the second process starts.
        from audit.report.export import results_json, trials_csv
        from audit.report.rendering import render

        report = _report(evidence, protocol)
        files = render(report) | {TRIALS: trials_csv(report.findings)}
        files[RESULTS] = results_json(report.results(), sorted([*files, RESULTS]))
    write_folder(out, files)
    return WrittenReport(
        page=out / PAGE,
        trials=report.inventory.trials,
        damaged=sorted(evidence.damaged),
        conflicts=list(map(str, evidence.conflicts())),
        unlisted=evidence.unlisted(),
        users_protocols=report.users_protocols,
    )


def _warm_up() -> None:
    """Loads Matplotlib and its fonts, while no figure waits for them."""
    from audit.report.figures import canvas, plots

    canvas.drawn("first", plots.strip, "first", {"first": [0]})


def _report(evidence: Evidence, protocol: str | None) -> "Report":
    """Stores that hold one paper's protocol and nothing else need not have it named."""
    from audit.analysis.results import of_protocol
    from audit.report.view import paper_report

    manifests = evidence.manifests()
    if protocol is not None:
        manifests = of_protocol(manifests, protocol)
    elif len({manifest.study.protocol for manifest in manifests}) > 1:
        return registry.report(evidence, None)
    if papers := [manifest for manifest in manifests if manifest.study.paper]:
        return paper_report(papers, evidence)
    return registry.report(evidence, protocol)


def _check_folders(stores: Sequence[Path], out: Path) -> None:
    for store in stores:
        if not store.is_dir():
            raise InputError(f"{store}: there is no such store")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder")
