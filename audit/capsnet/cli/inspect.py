from functools import partial
from typing import Any

import click

from audit.capsnet.cli.probing import probe_options, read_request
from audit.capsnet.cli.weights_options import weights_options
from audit.capsnet.probes.inspection import inspect
from audit.capsnet.stored import INSPECTION


@click.command("inspect")
@weights_options("the lowest")
@probe_options
@click.option(
    "--live-decoder/--no-live-decoder",
    default=True,
    show_default=True,
    help="Keep the decoder, which is most of the size, so that the page can run it.",
)
def command(live_decoder: bool, **options: Any) -> None:
    """Record the inside of the capsules. `audit report` then draws it as capsules.html."""
    request = read_request(**options)
    (inspected,) = request.measured(partial(inspect, live_decoder=live_decoder))
    path = request.store.path(INSPECTION, inspected.save(request.store))
    size = sum(file.stat().st_size for file in path.parent.glob(f"{path.stem}.*"))
    result = inspected.inspection
    text = f"Stored {result.subject.examples:,} examples' summary as {path} ({size / 1e6:.2f} MB)"
    values = {"stored": str(path), "bytes": size, "decoder_error": result.decoder_error}
    request.print_result(result.subject, text, values)
