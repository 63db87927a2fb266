from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import click

from audit.capsnet.cli.probing import (
    ProbeRequest,
    over_seeds,
    probe_options,
    read_request,
    seed_label,
)
from audit.capsnet.cli.weights_options import weights_options
from audit.capsnet.probes.equivariance import Resampling, measure_equivariance, save_equivariance
from audit.capsnet.stored import Equivariance, VarianceShares
from audit.counts import counted


@click.command("equivariance")
@weights_options("every seed, and their mean")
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
def command(interpolation: str, border: str, **options: Any) -> None:
    """Run the paper's Table 5 experiment on a weights file, or on an arm's seeds.

    The result is stored for the report. Each test image is moved in 73 ways, so this costs 73 times
    as much as `audit evaluate`.
    """
    request = read_request(**options, every_seed=True)
    measure = partial(measure_equivariance, resampling=Resampling(interpolation, border))
    if len(request.chosen.files) == 1:
        (result,) = request.measured(measure)
        rows = {"these weights": map(_cell, result.network.values())}
        text = "\n".join([_table(result, rows), *_left_out(result, "Left out")])
        request.print_result(result.subject, text, _values(result))
        save_equivariance(request.store, result)
        return
    results = []
    for result in request.measured(measure):
        save_equivariance(request.store, result)
        results.append(result)
    _print_every_seed(request, results)


def _print_every_seed(request: ProbeRequest, results: list[Equivariance]) -> None:
    kinds = results[0].network
    means = {
        kind: over_seeds((each.network[kind].first for each in results), most=1) for kind in kinds
    }
    rows: dict[str, Iterable[str]] = {
        seed_label(each.subject): map(_cell, each.network.values()) for each in results
    }
    rows[f"mean of {len(results):,} seeds"] = [f"{100 * m['mean']:.2f}" for m in means.values()]
    rows["95 % interval"] = [
        " to ".join(f"{100 * end:.2f}" for end in m["interval"].values()) for m in means.values()
    ]
    lines = [_table(results[0], rows, cell_width=18)]
    for each in results:
        lines += _left_out(each, f"Left out for {seed_label(each.subject)}")
    seeds = [(each.subject, _values(each)) for each in results]
    request.print_seeds(seeds, "\n".join(lines), shares=means)


def _values(result: Equivariance) -> dict[str, Any]:
    values = result.model_dump(mode="json", exclude={"subject"})
    values["shares"] = values.pop("network")
    return values


def _table(result: Equivariance, own: Mapping[str, Iterable[str]], cell_width: int = 16) -> str:
    rows = {
        "": result.network,
        **own,
        "random, uniform": map(_cell, result.random.values()),
        "random, Gaussian": map(_cell, result.gaussian.values()),
    }
    width = max(map(len, rows))
    lines = [
        "Variance in the first principal component (%), "
        f"over {counted(result.subject.examples, 'image')}: mean ± SD",
        *(
            name.ljust(width) + "".join(cell.rjust(cell_width) for cell in cells)
            for name, cells in rows.items()
        ),
        f"Interpolation: {result.interpolation}. Border: {result.border}.",
    ]
    return "\n".join(lines)


def _left_out(result: Equivariance, opening: str) -> list[str]:
    return [
        f"{opening}: {counted(still, 'image')} whose capsule does not change under {kind}."
        for kind, shares in result.network.items()
        if (still := result.subject.examples - shares.series)
    ]


def _cell(shares: VarianceShares) -> str:
    spread = "" if shares.deviation is None else f" ± {100 * shares.deviation:5.2f}"
    return f"{100 * shares.first:.2f}{spread}"
