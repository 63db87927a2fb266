from pathlib import Path

import click

from audit.cli import options
from audit.cli.unlisted import unlisted_line
from audit.store.locations import default_stores


@click.command("report")
@click.option("--out", type=options.FOLDER, required=True, help="The folder to write to.")
@options.stores
def command(out: Path, stores: tuple[Path, ...]) -> None:
    """Write index.html, README.md, results.json and trials.csv from stored records.

    Where several stores hold the same trial, the first one named wins.
    """
    from audit.report.build import write_report

    written = write_report(stores or default_stores(), out)
    for message in written.damaged:
        click.echo(f"warning: not used: {message}", err=True)
    for conflict in written.conflicts:
        click.echo(f"warning: conflict: {conflict}", err=True)
    if written.unlisted:
        click.echo(f"warning: {unlisted_line(written.unlisted)}", err=True)
    elif not written.trials:
        click.echo("note: no finished trial is stored; `audit run` trains some", err=True)
    click.echo(written.page)
