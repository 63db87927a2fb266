"""Where the harness meets Efficient-CapsNet: the one module that names `audit.capsnet`.

Each function imports what it returns, so that a command loads only what it uses.
"""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathlib import Path

    import click

    from audit.analysis.named_trials import NamedTrials
    from audit.capsnet.data.augmentation import Augmentation
    from audit.data.interface import Dataset
    from audit.report.view import Report
    from audit.runner.scheduling.planning import RunOptions
    from audit.store.documents import Kind
    from audit.store.evidence import Evidence
    from audit.store.manifest import Manifest
    from audit.study.paper import Paper
    from implementations.interface import Device

ABOUT = "A reproducibility audit of Efficient-CapsNet (Mazzia et al., 2021)."
# A newcomer is pointed to it, and `audit bench` times its arm `code`.
FIRST_PROTOCOL = "mnist-discrepancies"
# Flags of `audit campaign` that measure the published seeds, in place of training.
MEASUREMENTS = {"table-5": "run the paper's Table 5 on each published seed that lacks it."}
# What the named values of `data.augmentation` do to a user's images.
AUGMENTATIONS = {
    "code": "the authors' for MNIST (rotate, shift, squeeze, erase), scaled to the images",
    "byerly": "rotate, shift, squeeze and erase as Byerly's paper has them, scaled to the images",
}

VERBS: Mapping[str, str] = {
    "evaluate": "Score trained weights on a test set.",
    "equivariance": "Run the paper's Table 5 experiment on trained weights.",
    "inspect": "Record the inside of the capsules, for the report's second page.",
    "predict": "Label pictures: handwritten digits, or with a model of your own images.",
    "export": "Write trained weights as safetensors or ONNX.",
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
    from audit.capsnet.cli.crosscheck import check_port

    return check_port


def measurement(flag: str) -> "Callable[[Path, str, Device, Path | None], None]":
    """One of `MEASUREMENTS`. It takes the evidence, a backend, a device and the data's place."""
    from audit.capsnet.cli.campaign import measure_table_5

    return {"table-5": measure_table_5}[flag]


def weights_hint() -> "Callable[[RunOptions, Manifest, bool], str | None]":
    """The line with which `audit run` ends."""
    from audit.capsnet.cli.run import weights_hint

    return weights_hint


def find_trials(**query: Any) -> "list[NamedTrials]":
    """Those that a protocol and an arm stand for. It takes the fields of `ArmQuery`."""
    from audit.capsnet.weights import by_name

    return by_name.find_trials(by_name.ArmQuery(**query))


def load_model(framework: str | None, **query: Any) -> tuple[Any, Sequence[str]]:
    """One trial's, as a module of that framework, and notes. It takes the same fields."""
    from audit.capsnet.weights import by_name, in_process

    return in_process.load_model(by_name.ArmQuery(**query), framework)


def paper() -> "Paper":
    """The one that a protocol is about, unless it has a `[paper]` of its own."""
    from audit.capsnet.paper import load_paper

    return load_paper()


def report(evidence: "Evidence", protocol: str | None) -> "Report":
    """On that paper, or on one protocol's studies of its network."""
    from audit.capsnet.report.view import capsnet_report

    return capsnet_report(evidence, protocol)
