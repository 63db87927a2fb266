import json
from dataclasses import asdict
from pathlib import Path

import click

from audit.cli import options
from audit.errors import InputError
from implementations.interface import Device


@click.command("predict")
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@click.option(
    "--weights",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Any file that `audit evaluate` reads. [default: the packaged model]",
)
@options.backend
@options.device
@options.as_json
def command(
    images: tuple[str, ...],
    weights: Path | None,
    backend: str | None,
    device: Device,
    as_json: bool,
) -> None:
    """Read the handwritten digit in each picture, and print it with its capsule's length.

    A blank or unreadable picture is named, the others are answered, and the exit status is 2.
    """
    from audit.probes.prediction import predict, trained_on_other_digits, weights_to_predict_with

    trained = weights_to_predict_with(weights)
    if trained_on_other_digits(trained):
        click.echo(
            "warning: these weights were not trained on the official MNIST, "
            "but pictures are prepared as its digits were",
            err=True,
        )
    predictions = predict(images, trained, backend, device)
    for each in predictions:
        if each.error:
            click.echo(f"error: {each.error}", err=True)
        elif not as_json:
            click.echo(f"{each.image}\t{each.name}\t{each.length:.3f}")
    if as_json:
        click.echo(json.dumps([asdict(each) for each in predictions], indent=2))
    if any(each.error for each in predictions):
        raise SystemExit(InputError.exit_code)
