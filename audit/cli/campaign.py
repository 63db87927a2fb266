from pathlib import Path
from typing import Any

import click

from audit import registry
from audit.cli import options
from audit.cli.run import print_summary
from audit.cli.run_options import machine_options
from audit.errors import InputError
from audit.runner.scheduling.campaign import Campaign
from audit.runner.scheduling.planning import RunOptions
from audit.store.clone import GitError, uncommitted
from audit.store.locations import CAMPAIGN_STORE, PUBLISHED_STORE
from audit.store.publishing import PUBLISHED_BYTES, publish, published_bytes, published_files
from audit.study.order import Order, load_order

_MEASUREMENTS = [
    click.option(f"--{flag}", "measurement", flag_value=flag, help=f"Train nothing: {what}")
    for flag, what in registry.MEASUREMENTS.items()
]


@click.command("campaign")
@click.option(
    "--store",
    type=options.FOLDER,
    default=CAMPAIGN_STORE,
    show_default=True,
    help="Where trials are trained.",
)
@click.option(
    "--evidence",
    type=options.EXISTING_FOLDER,
    default=PUBLISHED_STORE,
    show_default=True,
    help="The published store. Its trials are skipped.",
)
@click.option(
    "--order",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Another order of work than the registered one. --publish takes its studies too.",
)
@click.option("--dry-run", is_flag=True, help="Train nothing: list what is missing.")
@click.option(
    "--publish",
    "publishing",
    is_flag=True,
    help="Train nothing: copy finished trials into the evidence, and write its report again.",
)
@options.together(*_MEASUREMENTS)
@click.option(
    "--out",
    type=options.FOLDER,
    help="Where --publish writes the report. [default: published, beside the evidence]",
)
@machine_options
def command(
    store: Path,
    evidence: Path,
    order: Path | None,
    dry_run: bool,
    publishing: bool,
    measurement: str | None,
    out: Path | None,
    **machine: Any,
) -> None:
    """Train the missing full-length trials in their registered order, until the rules say stop.

    Stop it at any time, and run it again to go on. --publish is safe while it runs.
    """
    if dry_run + publishing + bool(measurement) > 1:
        others = " and ".join(f"--{flag}" for flag in registry.MEASUREMENTS)
        raise InputError(f"give only one of --dry-run, --publish and {others}")
    if out and not publishing:
        raise InputError("--out acts only with --publish")
    if publishing:
        out = out or evidence.parent / "published"
        _publish(store, evidence, out, load_order(order) if order else None)
        return
    work = load_order(order)
    if measurement:
        measure = registry.measurement(measurement)
        measure(evidence, work.backend, machine["device"], machine["data_dir"])
        return
    campaign = Campaign(work, evidence, RunOptions(work.steps[0].protocol, store=store, **machine))
    if not dry_run:
        print_summary(campaign.run())
    stages = campaign.stages()
    if not stages:
        click.echo("The rules ask for nothing more.")
    for stage in stages if dry_run else ():
        seeds = ", ".join(map(str, stage.seeds))
        click.echo(f"{stage.protocol} {', '.join(stage.arms) or 'design'}: seeds {seeds}")


def _publish(store: Path, evidence: Path, out: Path, order: Order | None) -> None:
    from audit.report.build import write_report

    if not store.is_dir():
        raise InputError(f"--store: there is no store at {store}")
    publication = publish(store, evidence, order)
    written = write_report([evidence], out)
    for conflict in publication.conflicts:
        click.echo(f"warning: conflict: {conflict}", err=True)
    for problem in (problems := [*publication.problems, *written.damaged]):
        click.echo(f"warning: left out: {problem}", err=True)
    size = published_bytes(evidence)
    excess = f", over its limit of {PUBLISHED_BYTES / 1e6:.0f}" if size > PUBLISHED_BYTES else ""
    paths = _to_commit(evidence, publication.files, out)
    click.echo(
        f"New records: {publication.records:,}. The evidence is {size / 1e6:.1f} MB{excess}. "
        + ("To commit:" if paths else "Nothing to commit."),
        err=True,
    )
    for path in paths:
        click.echo(path)
    if problems:
        raise SystemExit(1)


def _to_commit(evidence: Path, written: list[Path], out: Path) -> list[Path]:
    """Git knows what earlier commands left uncommitted too, and what is ignored."""
    try:
        files = sorted(uncommitted(evidence) & published_files(evidence))
    except GitError as error:
        click.echo(
            f"note: only the files written now are listed, and {evidence} may hold more to commit; "
            f"{error}",
            err=True,
        )
        return [*written, out]
    try:
        return [*files, out] if uncommitted(out) else files
    except GitError:
        return files  # The report is outside the clone.
