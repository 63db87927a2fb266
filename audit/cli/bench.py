import json
from dataclasses import asdict

import click

from audit.checks.bench.measuring import DEFAULT_STEPS, HOSTED_STEPS, measure
from audit.checks.bench.ratios import ratios
from audit.checks.bench.saved import save_benchmark
from audit.cli import options
from audit.cli.tables import print_table
from audit.counts import counted
from audit.runner.workers.process import checked_backend
from audit.study import limits
from implementations.interface import Device
from implementations.registry import BUILT_IN, is_installed


@click.command("bench")
@click.option(
    "--backend", "backends", multiple=True, metavar="NAME", help="Repeatable. [default: both]"
)
@options.device
@click.option("--jobs", type=click.IntRange(1, limits.JOBS), help="[default: one for each core]")
@click.option("--rounds", type=click.IntRange(1, 100), default=1, help="Take the median of these.")
@click.option(
    "--steps",
    type=click.IntRange(1, 3750),
    help=f"[default: {DEFAULT_STEPS}; {HOSTED_STEPS:,} for trials that share a GPU's process]",
)
@options.as_json
def command(
    backends: tuple[str, ...],
    device: Device,
    jobs: int | None,
    rounds: int,
    steps: int | None,
    as_json: bool,
) -> None:
    """Measure speed on MNIST through the real runner. `plan` then uses the measurement."""
    asked = backends or [name for name in BUILT_IN if is_installed(name)]
    names = list(dict.fromkeys(map(checked_backend, asked))) or [checked_backend(None)]
    benchmark = measure(names, device, jobs, rounds, steps)
    rows = ratios(benchmark)
    if as_json:
        document = benchmark.model_dump() | {"ratios": [asdict(row) for row in rows]}
        click.echo(json.dumps(document, indent=2))
    else:
        print_table(
            ("measure", ">images/s", ">ratio", "to"),
            (
                (r.measure, round(r.images_per_second), f"{r.ratio:.2f}" if r.ratio else "", r.to)
                for r in rows
            ),
        )
        rates = ", ".join(f"{name} {rate:.0f}" for name, rate in benchmark.matmul_gflops.items())
        click.echo(
            f"\n{counted(benchmark.jobs, 'worker')}; "
            f"matrix multiply in GFLOP/s: {rates or 'needs torch'}"
        )
    save_benchmark(benchmark, device)
