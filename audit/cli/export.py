from pathlib import Path

import click

from audit.atomic import write_atomically
from audit.cli import options
from audit.errors import InputError
from audit.store.locations import default_stores

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("export")
@click.option("--weights", type=_FILE, help="Any file that `audit evaluate` reads.")
@click.option("--dataset", metavar="NAME", help="As for `audit evaluate`. [default: mnist]")
@click.option("--out", type=_FILE, metavar="NAME.safetensors", help="The file to write.")
@click.option(
    "--package",
    is_flag=True,
    help="Instead, write the packaged model and its card, from their trial's record.",
)
@options.stores
def command(
    weights: Path | None,
    dataset: str | None,
    out: Path | None,
    package: bool,
    stores: tuple[Path, ...],
) -> None:
    """Write trained weights as safetensors, which `pretrained(path)` loads on either backend."""
    from audit.probes.packaging import packaged_files
    from audit.probes.weights import load_weights

    if package and not (weights or dataset or out):
        files = packaged_files(stores or default_stores())
    elif weights and out and not (package or stores):
        files = {out: load_weights(weights, dataset, assumed="mnist").as_model_file().to_bytes()}
        if out.exists() and out.read_bytes() != files[out]:
            raise InputError(f"--out: {out} exists; remove it, or choose another name")
    else:
        raise InputError("give --weights and --out, or else --package with any --store")
    for path, content in files.items():
        write_atomically(path, content)
        click.echo(path)
