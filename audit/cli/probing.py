"""What `evaluate`, `equivariance` and `inspect` share: options, progress and printing."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from audit.cli import options
from audit.durations import format_duration

if TYPE_CHECKING:
    from audit.probes.probe import Progress, Setup
    from audit.probes.weights import Weights
    from audit.store.probes import Subject

_QUIET_SECONDS = 30

_OPTIONS = (
    click.option(
        "--weights",
        type=click.Path(dir_okay=False, path_type=Path),
        required=True,
        help="A Keras, PyTorch or safetensors file, or a trial's weights or checkpoint.",
    ),
    click.option(
        "--dataset",
        metavar="NAME|PATH",
        help="mnist, smallnorb or multimnist, which saved weights know; or your own images.",
    ),
    click.option(
        "--set",
        "switches",
        metavar="AXIS=LEVEL",
        multiple=True,
        help="Switch an axis on the trained weights, as in coupling=uniform. Can be repeated.",
    ),
    click.option(
        "--examples",
        metavar="N",
        type=click.IntRange(min=1),
        help="Use a fixed random sample of the test set. [default: all of it]",
    ),
    click.option("--note", default="", help="Words about the weights, to be shown in the report."),
    options.backend,
    options.device,
    options.data_dir,
    options.store,
    options.as_json,
)


def probe_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def read_request(
    weights: Path, dataset: str | None, note: str, switches: tuple[str, ...], **setup: Any
) -> tuple["Weights", "Setup"]:
    from audit.data.images import UserImages
    from audit.data.names import OFFICIAL
    from audit.probes.probe import Setup
    from audit.probes.switches import parse_switches
    from audit.probes.weights import load_weights

    # With --data-dir, it can only be a name.
    named = not dataset or dataset.lower() in OFFICIAL or setup["data_dir"]
    if dataset and not named and os.path.exists(dataset):  # noqa: PTH110
        dataset, setup["data_dir"] = UserImages.name, Path(dataset)
    return load_weights(weights, dataset, note), Setup(switches=parse_switches(switches), **setup)


@contextmanager
def shown_progress(what: str = "test examples") -> Iterator["Progress"]:
    """A bar on a terminal; elsewhere a plain line now and then."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if console.is_terminal:
        with Progress(console=console, transient=True) as bar:
            task = bar.add_task(what, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    began = said = time.monotonic()

    def say(done: int, total: int) -> None:
        nonlocal said
        if (now := time.monotonic()) - said >= _QUIET_SECONDS and done < total:
            said, left = now, format_duration((now - began) * (total - done) / done)
            click.echo(f"{done:,} of {total:,} {what} ({left} left)", err=True)

    yield say


def print_result(
    subject: "Subject", setup: "Setup", text: str, values: Mapping[str, Any], as_json: bool
) -> None:
    from audit.data.files import naming_lines
    from audit.data.registry import DATASETS

    data_files = DATASETS[subject.data.name].files(setup.data_dir)
    if subject.trained_on_other_data:
        click.echo("warning: these weights were trained on other data than this", err=True)
    weights = subject.weights
    if not as_json:
        click.echo(f"{subject.title}, on {subject.backend}")
        for line in naming_lines(data_files):
            click.echo(line)
        click.echo(f"{weights.name}: {weights.origin}\n{text}")
        return
    about = {
        "examples": subject.examples,
        "whole_test": subject.whole_test,
        "dataset": subject.data.name,
        "canonical_data": subject.data.canonical,
        "data_files": list(map(str, data_files)),
        "view": subject.view,
        "network": subject.model.kind,
        "switched": subject.switched,
        "backend": subject.backend,
        "weights": weights.model_dump(include={"name", "sha256", "format", "released", "step"}),
    }
    click.echo(json.dumps({**values, **about}, indent=2))
