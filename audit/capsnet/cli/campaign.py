"""`audit campaign --table-5`."""

from pathlib import Path

import click

from audit.capsnet.probes.every_seed import measure_every_seed
from audit.capsnet.probes.probe import Setup
from audit.cli.progress import shown_progress
from implementations.interface import Device


def measure_table_5(evidence: Path, backend: str, device: Device, data_dir: Path | None) -> None:
    with shown_progress() as progress:
        for path in measure_every_seed(evidence, Setup(backend, device, data_dir), progress):
            click.echo(path)
    click.echo("No full-length seed lacks Table 5. --publish puts it in the report.", err=True)
