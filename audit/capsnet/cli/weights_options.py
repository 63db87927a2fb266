"""How a command is told its weights: a file, or a protocol and an arm."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from audit.capsnet.weights.by_name import ArmQuery, ArmWeights, find_weights
from audit.capsnet.weights.permission import Permission
from audit.capsnet.weights.reading import Weights, load_weights
from audit.cli import options
from audit.data.images import UserImages
from audit.data.registry import OFFICIAL
from audit.errors import InputError


def weights_options(seeds: str) -> Callable[[options.Command], options.Command]:
    """`seeds` says which are taken without `--seed`."""
    return options.together(
        click.option(
            "--weights",
            type=click.Path(path_type=Path),
            help="A Keras, PyTorch or safetensors file, an unzipped Keras model, "
            "or a trial's weights or checkpoint.",
        ),
        click.option(
            "--protocol",
            metavar="NAME|FILE",
            help="With --arm, in place of --weights: take that arm's stored weights.",
        ),
        click.option("--arm", metavar="NAME", help="An arm of that protocol."),
        click.option(
            "--budget",
            metavar="NAME",
            help="The arm's trials at this budget. [default: the longest that have weights]",
        ),
        click.option(
            "--seed",
            metavar="N",
            type=click.IntRange(min=0),
            help=f"The arm's trial with this seed. [default: {seeds}]",
        ),
        click.option(
            "--dataset",
            metavar="NAME|PATH",
            help="mnist, smallnorb or multimnist, which saved weights know; or your own images.",
        ),
        options.data_dir,
        click.option(
            "--run-code",
            is_flag=True,
            default=None,
            help="Allow a user's code that is stored with the weights. It runs with all your "
            "rights. The code that is now in the file given as --protocol needs no flag.",
        ),
    )


@dataclass(frozen=True)
class ChosenWeights:
    files: Sequence[Path]
    """Empty if the options name none."""
    arm: ArmWeights | None
    dataset: str | None
    data_dir: Path | None
    permission: Permission

    def load(self, path: Path, note: str = "", *, assumed: str | None = None) -> Weights:
        """One of the files. Any code that the result holds is allowed to run."""
        found = load_weights(path, self.dataset, note, assumed=assumed, permission=self.permission)
        return found.scored_by(self.arm.stored.arm.settings.analysis.metric) if self.arm else found


def choose_weights(
    *,
    weights: Path | None,
    dataset: str | None,
    data_dir: Path | None,
    stores: Sequence[Path],
    run_code: bool | None,
    every_seed: bool = False,
    **name: Any,
) -> ChosenWeights:
    """Takes the values of `weights_options`, and says on standard error what a name stands for."""
    # With --data-dir, it can only be a name.
    named = not dataset or dataset.lower() in OFFICIAL or data_dir
    if dataset and not named and os.path.exists(dataset):  # noqa: PTH110
        dataset, data_dir = UserImages.name, Path(dataset)

    given = [f"--{option}" for option, value in name.items() if value is not None]
    if not given:
        return ChosenWeights(
            [weights] if weights else [], None, dataset, data_dir, Permission(bool(run_code))
        )
    if weights:
        raise InputError(f"give --weights or {given[0]}, not both")
    if missing := [flag for flag in ("--protocol", "--arm") if flag not in given]:
        raise InputError(f"{given[0]} needs {' and '.join(missing)}")
    for root in stores:
        if not root.is_dir():
            raise InputError(f"--store: there is no store at {root}")
    query = ArmQuery(
        **name, stores=stores, dataset=dataset, data_dir=data_dir, run_code=bool(run_code)
    )
    arm = find_weights(query, every_seed=every_seed)
    for note in arm.notes:
        click.echo(f"note: {note}", err=True)
    files = [kept.checked_path() for kept in arm.seeds.values()]
    return ChosenWeights(files, arm, dataset, data_dir, arm.permission)
