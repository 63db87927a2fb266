import json
from dataclasses import asdict
from pathlib import Path

import click

from audit.analysis.completion import completions
from audit.cli import options
from audit.cli.tables import print_table
from audit.store.evidence import Evidence
from audit.store.locations import default_stores
from audit.verify.integrity import check_integrity


@click.command("status")
@options.stores
@options.as_json
def command(stores: tuple[Path, ...], as_json: bool) -> None:
    """Count finished, unfinished and failed trainings, and name damaged files."""
    evidence = Evidence(stores or default_stores())
    studies = completions(evidence)
    damaged = check_integrity(evidence.stores).problems
    if as_json:
        click.echo(
            json.dumps({"studies": list(map(asdict, studies)), "damaged": damaged}, indent=2)
        )
        return
    if studies:
        print_table(
            ("protocol", "budget", "backend", ">finished", ">diverged", ">unfinished", ">failed"),
            (
                (
                    s.protocol + ("" if s.canonical_data else " (not the official data)"),
                    *(f"{s.budget}, {s.length}", s.backend, f"{s.finished:,}/{s.trainings:,}"),
                    *(s.diverged, len(s.unfinished), len(s.failed)),
                )
                for s in studies
            ),
        )
    else:
        click.echo("No runs are stored. Start one with: audit run --protocol mnist-discrepancies")
    for study in studies:
        for training in (*study.unfinished, *study.failed):
            state = f"failed: {training.failure}" if training.failure else "unfinished"
            click.echo(
                f"{study.protocol} {training.arm} seed {training.seed}, "
                f"at step {training.steps_done:,} of {training.steps:,}: {state}"
            )
    for problem in damaged:
        click.echo(f"damaged: {problem}")
