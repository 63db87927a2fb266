import atexit
import gc
from pathlib import Path

import click

from audit.cli import options
from audit.store.evidence import unlisted_line
from audit.store.locations import WHERE_PUBLISHED, default_stores


@click.command("report")
@click.option("--out", type=options.FOLDER, required=True, help="The folder to write to.")
@options.stores
@click.option(
    "--protocol",
    metavar="NAME",
    help="Report on this protocol's studies alone, and on its own claims if it has any.",
)
def command(out: Path, stores: tuple[Path, ...], protocol: str | None) -> None:
    """Write index.html, its appendix, tables, figures and trials.csv from stored records.

    Where several stores that ran a study hold the same trial, the first one named wins.
    """
    from audit.report.build import write_report
    from audit.report.commands import report_protocol

    atexit.register(gc.freeze)  # Spares the last search for garbage, which is long.
    written = write_report(stores or default_stores(own_first=protocol is not None), out, protocol)
    for message in written.damaged:
        click.echo(f"warning: not used: {message}", err=True)
    for conflict in written.conflicts:
        click.echo(f"warning: conflict: {conflict}", err=True)
    if written.unlisted:
        click.echo(f"warning: {unlisted_line(written.unlisted)}", err=True)
    elif not written.trials:
        click.echo(
            f"note: no finished trial is stored; `audit run` trains some. {WHERE_PUBLISHED}",
            err=True,
        )
    for name in written.users_protocols:
        click.echo(f"note: for a report on your own study, run: {report_protocol(name)}", err=True)
    click.echo(written.page)
