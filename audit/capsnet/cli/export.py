from pathlib import Path
from typing import Any

import click

from audit.atomic import write_atomically
from audit.capsnet.cli.weights_options import choose_weights, weights_options
from audit.capsnet.weights.onnx_file import BATCH_SIZES, onnx_file
from audit.capsnet.weights.packaging import packaged_files
from audit.capsnet.weights.reading import Weights
from audit.cli import options
from audit.data.preparation import Preparation
from audit.errors import InputError
from audit.store.locations import default_stores
from implementations.model_file import PACKAGED

_FILE = click.Path(dir_okay=False, path_type=Path)
_USAGE = (
    "give --out, alone or with --weights or with --protocol and --arm; or give --package. "
    "Only the last two take --store"
)


@click.command("export")
@weights_options("the lowest")
@click.option("--out", type=_FILE, metavar="NAME.safetensors|NAME.onnx", help="The file to write.")
@click.option(
    "--package",
    is_flag=True,
    help="Instead, write the packaged model and its card, from their trial's record.",
)
@options.stores
@options.backend
def command(
    out: Path | None, package: bool, stores: tuple[Path, ...], backend: str | None, **weights: Any
) -> None:
    """Write trained weights as safetensors, for `pretrained(path)`, or as ONNX, to deploy.

    Without --weights or an arm, it writes the packaged model.
    """
    options.check_suffix("--out", out, ".safetensors", ".onnx")
    if package and not out and all(value is None for value in weights.values()):
        files = packaged_files(stores or default_stores())
    elif package or not out or (stores and not weights["protocol"]):
        raise InputError(_USAGE)
    else:
        chosen = choose_weights(**weights, stores=stores)
        trained = chosen.load(chosen.files[0] if chosen.files else PACKAGED, assumed="mnist")
        is_onnx = out.suffix.lower() == ".onnx"
        files = {out: _onnx(trained, backend) if is_onnx else trained.as_model_file().to_bytes()}
        if out.exists() and out.read_bytes() != files[out]:
            raise InputError(f"--out: {out} exists; remove it, or choose another name")
    for path, content in files.items():
        write_atomically(path, content)
        click.echo(path)


def _onnx(trained: Weights, backend: str | None) -> bytes:
    content, difference = onnx_file(trained, backend)
    click.echo(
        f"note: ONNX Runtime's scores are within {difference:.1e} of ours, "
        f"in batches of {min(BATCH_SIZES)} to {max(BATCH_SIZES)}",
        err=True,
    )
    if trained.trained_on:
        for stretch in Preparation(scale=trained.trained_on.preparation.scale).notes:
            click.echo(f"note: in training, {stretch}. Stretch your inputs likewise", err=True)
    return content
