from dataclasses import replace
from functools import partial
from typing import Any

import click

from audit.capsnet.cli.probing import ProbeRequest, probe_options, read_request
from audit.capsnet.cli.weights_options import weights_options
from audit.capsnet.probes.inspection import inspect
from audit.capsnet.stored import INSPECTION, Subject
from audit.capsnet.weights.by_name import retraining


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
    if result.subject.model.decoder == "none":
        click.echo(
            f"note: no reconstructions, since {_why_no_decoder(request, result.subject)}", err=True
        )
    values = {"stored": str(path), "bytes": size, "decoder_error": result.decoder_error}
    request.print_result(result.subject, text, values)


def _why_no_decoder(request: ProbeRequest, subject: Subject) -> str:
    if subject.trained_model.decoder == "none":
        return "this network has no decoder"
    how = "audit run --save-weights"
    if arm := request.chosen.arm:
        how = retraining(arm.stored, replace(arm.query, seed=min(arm.seeds)))
    return f"these weights were stored without their decoder. To train again and keep it: {how}"
