from pathlib import Path
from typing import Any

import click

from audit.atomic import write_atomically
from audit.capsnet.cli.weights_options import choose_weights, weights_options
from audit.capsnet.weights.packaging import packaged_files
from audit.cli import options
from audit.errors import InputError
from audit.store.locations import default_stores

_FILE = click.Path(dir_okay=False, path_type=Path)
_USAGE = (
    "give --weights and --out; or --protocol, --arm and --out; or --package. "
    "Only the last two take --store"
)


@click.command("export")
@weights_options("the lowest")
@click.option("--out", type=_FILE, metavar="NAME.safetensors", help="The file to write.")
@click.option(
    "--package",
    is_flag=True,
    help="Instead, write the packaged model and its card, from their trial's record.",
)
@options.stores
def command(out: Path | None, package: bool, stores: tuple[Path, ...], **weights: Any) -> None:
    """Write trained weights as safetensors, which `pretrained(path)` loads on either backend."""
    options.check_suffix("--out", out, ".safetensors")
    if package and not out and all(value is None for value in weights.values()):
        files = packaged_files(stores or default_stores())
    elif package or not out or (weights["weights"] and stores):
        raise InputError(_USAGE)
    else:
        chosen = choose_weights(**weights, stores=stores)
        if not chosen.files:
            raise InputError(_USAGE)
        trained = chosen.load(chosen.files[0], assumed="mnist")
        files = {out: trained.as_model_file().to_bytes()}
        if out.exists() and out.read_bytes() != files[out]:
            raise InputError(f"--out: {out} exists; remove it, or choose another name")
    for path, content in files.items():
        write_atomically(path, content)
        click.echo(path)
