from typing import Any

import click

from audit import registry
from audit.cli.run_options import run_options
from audit.durations import format_duration
from audit.runner.scheduling.planning import RunOptions
from audit.runner.scheduling.run import RunSummary, run_with_manifest


@click.command("run")
@run_options
def command(**values: Any) -> None:
    """Train a protocol's trials. What is stored is skipped, and what was interrupted resumes."""
    options = RunOptions(**values)
    summary, manifest = run_with_manifest(options)
    print_summary(summary)
    if hint := registry.weights_hint()(options, manifest, summary.finished > 0):
        click.echo(hint, err=True)


def print_summary(summary: RunSummary) -> None:
    """Exits with status 1 if a trial failed."""
    counts = {
        "finished": summary.finished,
        "diverged": summary.diverged,
        "already stored": summary.already_stored - summary.reused,
        "reused from the published evidence": summary.reused,
        "failed": summary.failed,
        "left for the next run": summary.remaining,
    }
    parts = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    click.echo(f"{parts or 'nothing to run'} ({format_duration(summary.seconds)})")
    if summary.failed:
        raise SystemExit(1)
