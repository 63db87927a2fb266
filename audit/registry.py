"""Where the harness meets Efficient-CapsNet: the one module that names `audit.capsnet`.

Each function imports what it returns, so that a command loads only what it uses.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathlib import Path

    import click

    from audit.capsnet.data.augmentation import Augmentation
    from audit.data.interface import Dataset
    from audit.runner.scheduling.planning import RunOptions
    from audit.store.documents import Kind
    from audit.store.manifest import Manifest
    from implementations.interface import Device

VERBS: Mapping[str, str] = {
    "evaluate": "Score a weights file on a test set.",
    "equivariance": "Run the paper's Table 5 experiment on a weights file.",
    "inspect": "Record the inside of the capsules, for the report's second page.",
    "predict": "Read the handwritten digit in each picture.",
    "export": "Write trained weights as safetensors.",
}


def command(verb: str) -> "click.Command":
    found: click.Command = import_module(f"audit.capsnet.cli.{verb}").command
    return found


def datasets() -> "tuple[Dataset[Any], ...]":
    from audit.capsnet.data.multimnist import MultiMnist
    from audit.capsnet.data.smallnorb import SmallNorb

    return SmallNorb(), MultiMnist()


def augmentation() -> "type[Augmentation]":
    """Behind the named values of `data.augmentation`."""
    from audit.capsnet.data.augmentation import Augmentation

    return Augmentation


def stored_kinds() -> "tuple[Kind[Any], ...]":
    from audit.capsnet.stored import EQUIVARIANCE, INSPECTION, WEIGHTS_SCORE

    return WEIGHTS_SCORE, EQUIVARIANCE, INSPECTION


def port_check() -> Callable[..., None]:
    """Behind `audit crosscheck --module`."""
    from audit.capsnet.cli.port import check_port

    return check_port


def table_5() -> "Callable[[Path, str, Device, Path | None], None]":
    """Behind `audit campaign --table-5`."""
    from audit.capsnet.cli.table_5 import measure_table_5

    return measure_table_5


def weights_hint() -> "Callable[[RunOptions, Manifest], str | None]":
    """The command with which `audit run` ends."""
    from audit.capsnet.cli.run_hint import evaluate_command

    return evaluate_command
