from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from audit.cli.probing import print_result, probe_options, read_request, shown_progress
from audit.counts import counted

if TYPE_CHECKING:
    from audit.store.probes import Equivariance, VarianceShares


@click.command("equivariance")
@probe_options
@click.option(
    "--interpolation",
    type=click.Choice(["bilinear", "bicubic", "nearest"], case_sensitive=False),
    default="bilinear",
    show_default=True,
    help="For the rotations. The paper does not say.",
)
@click.option(
    "--border",
    type=click.Choice(["zero", "edge"], case_sensitive=False),
    default="zero",
    show_default=True,
    help="What comes in from outside the image. The paper does not say.",
)
def command(store: Path, as_json: bool, interpolation: str, border: str, **request: Any) -> None:
    """Run the paper's Table 5 experiment on a weights file, and store the result for the report.

    Each test image is moved in 73 ways, so this costs 73 times as much as `audit evaluate`.
    """
    from audit.probes.equivariance import Resampling, measure_equivariance
    from audit.store.probes import EQUIVARIANCE
    from audit.store.store import Store

    weights, setup = read_request(**request)
    with shown_progress() as progress:
        result = measure_equivariance(weights, setup, Resampling(interpolation, border), progress)
    values = result.model_dump(mode="json", exclude={"subject"})
    values["shares"] = values.pop("network")
    print_result(result.subject, setup, _table(result), values, as_json)
    Store(store).write(EQUIVARIANCE, result.subject.key(interpolation, border), result)


def _table(result: "Equivariance") -> str:
    rows = {
        "these weights": map(_cell, result.network.values()),
        "random, uniform": map(_cell, result.random.values()),
        "random, Gaussian": map(_cell, result.gaussian.values()),
    }
    lines = [
        "Variance in the first principal component (%), "
        f"over {counted(result.subject.examples, 'image')}: mean ± SD",
        *(
            f"{name:<16}" + "".join(f"{cell:>16}" for cell in cells)
            for name, cells in ({"": result.network} | rows).items()
        ),
        f"Interpolation: {result.interpolation}. Border: {result.border}.",
    ]
    for kind, shares in result.network.items():
        if still := result.subject.examples - shares.series:
            images = counted(still, "image")
            lines.append(f"Left out: {images} whose capsule does not change under {kind}.")
    return "\n".join(lines)


def _cell(shares: "VarianceShares") -> str:
    spread = "" if shares.deviation is None else f" ± {100 * shares.deviation:5.2f}"
    return f"{100 * shares.first:.2f}{spread}"
