import json
from pathlib import Path
from typing import Any

import click
import numpy as np

from audit.capsnet.cli.weights_options import choose_weights, weights_options
from audit.capsnet.prediction.predict import (
    predict,
    trained_on_other_digits,
    weights_to_predict_with,
)
from audit.cli import options
from audit.errors import InputError
from implementations.interface import Device


@click.command("predict")
@click.argument("images", metavar="PICTURE|FOLDER...", nargs=-1, required=True)
@weights_options("the lowest")
@click.option(
    "--save-inputs",
    metavar="DIR",
    type=options.FOLDER,
    help="Write what the model was shown for each picture there, as a PNG.",
)
@options.stores
@options.backend
@options.device
@options.as_json
def command(
    images: tuple[str, ...],
    save_inputs: Path | None,
    stores: tuple[Path, ...],
    backend: str | None,
    device: Device,
    as_json: bool,
    **weights: Any,
) -> None:
    """Read the handwritten digit in each picture, and print it with its capsule's length.

    Without --weights or an arm, the packaged model reads them.
    A picture that is unreadable or not of one digit is named, the others are answered, and the
    exit status is 2.
    """
    chosen = choose_weights(**weights, stores=stores)
    if not chosen.arm and (stores or chosen.dataset or chosen.data_dir):
        raise InputError("--store, --dataset and --data-dir act only with --protocol and --arm")
    trained = weights_to_predict_with(chosen.files[0] if chosen.files else None, chosen.permission)
    if trained_on_other_digits(trained):
        click.echo(
            "warning: these weights were not trained on the official MNIST, "
            "but pictures are prepared as its digits were",
            err=True,
        )
    predictions = predict(images, trained, backend, device, save_inputs)
    for each in predictions:
        if each.error:
            click.echo(f"error: {each.error}", err=True)
        elif not as_json:
            click.echo(f"{each.image}\t{each.name}\t{each.length:.3f}")
    if as_json:
        # A line each: indenting a thousand lengths for every picture takes longer than the network.
        lines = (json.dumps(vars(each), default=np.ndarray.tolist) for each in predictions)
        click.echo("[" + ",\n ".join(lines) + "]")
    if any(each.error for each in predictions):
        raise SystemExit(InputError.exit_code)
