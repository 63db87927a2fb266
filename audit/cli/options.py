"""Options that several verbs share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from audit.errors import InputError
from audit.store.locations import DEFAULT_STORE

Command = Callable[..., Any]

FOLDER = click.Path(file_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

_FORMATS = {
    *(".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".pkl", ".onnx", ".h5", ".hdf5", ".keras"),
    *(".tflite", ".npy", ".npz", ".mat", ".csv", ".tsv", ".txt", ".json", ".zip"),
}

store = click.option(
    "--store", type=FOLDER, default=DEFAULT_STORE, show_default=True, help="Where results are kept."
)
stores = click.option(
    "--store",
    "stores",
    type=EXISTING_FOLDER,
    multiple=True,
    help="A store to read; repeat it to merge several. [default: reports/evidence and runs]",
)
backend = click.option(
    "--backend",
    metavar="NAME",
    help="torch, tensorflow or a plug-in. [default: torch if installed]",
)
device = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"], case_sensitive=False),
    default="auto",
    show_default=True,
)
data_dir = click.option(
    "--data-dir",
    type=click.Path(path_type=Path),
    help="The data set's folder, or one of its files. [default: bundled, or downloaded]",
)
dataset = click.option(
    "--dataset",
    type=click.Path(path_type=Path),
    help="Your own images: a folder or zip with train/CLASS/* and test/CLASS/*, or an .npz.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """One decorator, which lists them in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def check_suffix(flag: str, path: Path | None, *suffixes: str) -> None:
    """An option takes no name that promises a format that it does not write."""
    if path and path.suffix.lower() not in ("", *suffixes):
        # The end of `model-v1.2` is part of the name.
        stem = path.with_suffix("") if path.suffix.lower() in _FORMATS else path
        raise InputError(
            f"{flag} writes only {' and '.join(suffixes)} files, not {path.suffix}; "
            f"name it {stem}{suffixes[0]}"
        )
