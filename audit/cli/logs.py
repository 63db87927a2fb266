import json
from pathlib import Path
from typing import Any

import click

from audit.cli import options
from audit.cli.tables import print_table
from audit.counts import counted
from audit.logs.findings import Figure, LogFindings, Question, analyse_logs

_BETTER = click.Choice(["higher", "lower"], case_sensitive=False)


@click.command("logs")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--test", metavar="COLUMN", help="The test set's. Without it, columns are listed.")
@click.option("--validation", metavar="COLUMN", help="The one to pick on without the test set.")
@click.option("--better", type=_BETTER, help="Which way is. [default: as the column's name says]")
@click.option("--validation-better", type=_BETTER, help="The same for --validation.")
@click.option("--seed", metavar="COLUMN", help="Tells a table's runs apart. [default: seed, run …]")
@click.option("--step", metavar="COLUMN", help="Counts checkpoints. [default: epoch, step …]")
@click.option("--claim", type=float, help="A published figure, in the log's own unit.")
@click.option("--margin", type=float, help="How far from it a mean may lie.")
@click.option("--out", type=options.FOLDER, help="Write a page with curves and tables here.")
@options.as_json
def command(paths: tuple[Path, ...], out: Path | None, as_json: bool, **asked: Any) -> None:
    """Say what picking checkpoints on the test set was worth, from logs of runs made anywhere.

    PATHS are CSV files, JSON lines, TensorBoard event files, or folders of them.
    """
    found = analyse_logs(paths, Question(**asked))
    for note in found.notes:
        click.echo(f"note: {note}", err=True)
    if out:
        from audit.logs.page import write_page

        page = write_page(found, out)
    if as_json:
        click.echo(json.dumps(found.fields(), indent=2))
        return
    _print(found)
    if out:
        click.echo(f"\n{page}")


def _print(found: LogFindings) -> None:
    digits, claim = found.decimals, found.claim

    def shown(figure: Figure | None, sign: str = "") -> str:
        if figure is None:
            return ""
        ends = (figure.interval.low, figure.interval.high) if figure.interval else ()
        mean, *bounds = (f"{value:{sign}z.{digits}f}" for value in (figure.mean, *ends))
        return f"{mean} ({' to '.join(bounds)})" if bounds else mean

    click.echo(f"{found.test} over {counted(found.runs, 'run')}; {found.better} is better\n")
    interval = " (95 % interval)" * (found.runs > 1)
    print_table(
        ("rule", f"mean{interval}", "minus best-test", *["verdict"] * bool(claim)),
        (
            (
                rule,
                shown(own),
                shown(found.gaps.get(rule), "+"),
                *([claim.verdicts[rule]] if claim else []),
            )
            for rule, own in found.rules.items()
        ),
    )
    if claim:
        click.echo(f"\nVerdicts are on {claim.value:g} ± {claim.margin:g}, and not preregistered.")
    click.echo("\nThe best among so many last checkpoints and so many runs, on average:\n")
    # A terminal has room for a few.
    counts = [each.seeds for each in found.best_of_rows[1]]
    counts = counts if len(counts) <= 5 else [*counts[:-1:3], counts[-1]]
    print_table(
        (">checkpoints", *(f">{counted(seeds, 'run')}" for seeds in counts)),
        (
            (checkpoints, *(f"{each.mean:.{digits}f}" for each in row if each.seeds in counts))
            for checkpoints, row in found.best_of_rows.items()
        ),
    )
