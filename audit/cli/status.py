import json
from dataclasses import asdict
from pathlib import Path

import click

from audit import registry
from audit.analysis.completion import OpenTraining, completions
from audit.checks.verify.integrity import check_integrity
from audit.cli import options
from audit.cli.tables import print_table
from audit.durations import format_duration
from audit.store.documents import fault
from audit.store.evidence import Evidence, unlisted_line
from audit.store.locations import default_stores


@click.command("status")
@options.stores
@options.as_json
def command(stores: tuple[Path, ...], as_json: bool) -> None:
    """Count trainings, show how the running ones are doing, and name unsound files."""
    evidence = Evidence(stores or default_stores())
    studies = completions(evidence)
    damaged = check_integrity(evidence.stores).problems
    conflicts, unlisted = list(map(str, evidence.conflicts())), evidence.unlisted()
    if as_json:
        files = {"damaged": damaged, "conflicts": conflicts, "unlisted": unlisted}
        click.echo(json.dumps({"studies": list(map(asdict, studies)), **files}, indent=2))
        return
    if studies:
        print_table(
            (
                *("protocol", "budget", "backend"),
                *(">finished", ">diverged", ">unfinished", ">failed", "data"),
            ),
            (
                (
                    s.protocol + ("" if s.canonical_data else " (not the official data)"),
                    *(f"{s.budget}, {s.length}", s.backend, f"{s.finished:,}/{s.trainings:,}"),
                    *(s.diverged, len(s.unfinished), len(s.failed), s.data),
                )
                for s in studies
            ),
        )
    elif not (unlisted or damaged):
        start = f"audit run --protocol {registry.FIRST_PROTOCOL}"
        click.echo(f"No runs are stored. Start one with: {start}")
    for study in studies:
        for training in (*study.unfinished, *study.failed):
            click.echo(f"{study.protocol} {_open_line(training)}")
        for move in study.moved:
            changes = "; ".join(f"{k}: {', then '.join(v)}" for k, v in move.changes.items())
            click.echo(f"{study.protocol} {move.arm} seed {move.seed} moved on the way ({changes})")
    for problem in damaged:
        click.echo(f"{fault(problem)}: {problem}")
    for conflict in conflicts:
        click.echo(f"conflict: {conflict}")
    if unlisted:
        click.echo(unlisted_line(unlisted))


def _open_line(training: OpenTraining) -> str:
    place = f"at step {training.steps_done:,} of {training.steps:,}"
    head = f"{training.arm} seed {training.seed}, {place}"
    if training.failure:
        return f"{head}: failed: {training.failure}"
    parts = ["running" if training.running else "paused"]
    parts.append(f"epoch {training.epoch:,} of {training.epochs:,}")
    if training.loss is not None:
        parts.append(f"loss {training.loss:.4g}")
    if training.error_percent is not None:
        parts.append(f"test error {training.error_percent:.2f} %")
    if training.seconds_left is not None:
        parts.append(f"{format_duration(training.seconds_left)} left")
    saved = f"\n  checkpoint: {training.checkpoint}" if training.checkpoint else ""
    return f"{head}: {', '.join(parts)}{saved}"
