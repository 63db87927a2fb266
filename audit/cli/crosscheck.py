import json
from pathlib import Path

import click

from audit import registry
from audit.checks.crosscheck.cases import select_cases
from audit.checks.crosscheck.pairing import pair_backends
from audit.checks.crosscheck.running import crosscheck, save
from audit.cli import options
from audit.store.crosscheck import Check, Crosscheck
from audit.store.store import Store
from implementations.interface import Device


@click.command("crosscheck")
@click.option(
    "--backend",
    "backends",
    metavar="NAME",
    multiple=True,
    help="A backend to check; repeat it for several. [default: all that are installed]",
)
@click.option(
    "--network", "networks", metavar="NAME", multiple=True, help="Only this network's cases."
)
@click.option("--case", "names", metavar="NAME", multiple=True, help="Only this case.")
@click.option("--list", "only_list", is_flag=True, help="Print the cases' names, and stop.")
@click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"], case_sensitive=False),
    default="cpu",
    show_default=True,
)
@click.option(
    "--jobs",
    type=click.IntRange(min=1),
    help="Cases to check at once. [default: one for each core, at most 4]",
)
@click.option(
    "--module",
    metavar="FILE.py:NAME",
    help="Check your own port instead: NAME returns a torch.nn.Module or a Keras model.",
)
@click.option("--loss", metavar="FILE.py:NAME", help="With --module: its loss.")
@click.option(
    "--optimiser",
    "--optimizer",
    metavar="FILE.py:NAME",
    help="With --module: returns its optimiser, alone or with a scheduler.",
)
@click.option(
    "--role",
    "roles",
    metavar="ROLE=TENSOR",
    multiple=True,
    help="With --module: which tensor is which, where the check asks.",
)
@options.store
@options.as_json
def command(
    backends: tuple[str, ...],
    networks: tuple[str, ...],
    names: tuple[str, ...],
    only_list: bool,
    device: "Device",
    jobs: int | None,
    module: str | None,
    loss: str | None,
    optimiser: str | None,
    roles: tuple[str, ...],
    store: Path,
    as_json: bool,
) -> None:
    """Compare the backends with each other and with the authors' code, or your port with it."""
    if module is not None:
        if backends or names or only_list or len(networks) > 1 or device == "cuda":
            raise click.UsageError(
                "--module runs on the CPU, with at most one --network, and without --backend, "
                "--case or --list"
            )
        registry.port_check()(module, networks, loss, optimiser, roles, as_json)
        return
    if loss or optimiser or roles:
        raise click.UsageError("--loss, --optimiser and --role need --module")
    cases = select_cases(networks, names)
    if only_list:
        listed = [case.name for case in cases]
        click.echo(json.dumps(listed) if as_json else "\n".join(listed))
        return
    result = crosscheck(
        cases,
        pair_backends(backends),
        narrowed=bool(networks or names),
        device=device,
        jobs=jobs,
        say=lambda text: click.echo(text, err=True),
    )
    try:
        save(result, Store(store))
    finally:
        fields = {"passed": result.passed, **result.model_dump(mode="json")}
        click.echo(json.dumps(fields, indent=2) if as_json else "\n".join(_lines(result)))
    if not result.passed:
        raise SystemExit(1)


def _lines(result: "Crosscheck") -> list[str]:
    lines = [*_tables(result)]
    for comparison in result.comparisons:
        if check := comparison.first_failure:
            lines += [
                f"FAILED {comparison.case}: {comparison.backend} against {comparison.against}",
                f"  first differs at {check.first_difference} ({check.name})",
                f"  {check.problem or _excess(check)}",
            ]
    lines += [f"skipped {skip.what}: {skip.why}" for skip in result.skipped]
    return [*lines, _verdict(result)]


def _tables(result: "Crosscheck") -> list[str]:
    tables: dict[str, list[tuple[str, ...]]] = {}
    for row in result.summaries():
        check = row.worst
        heading = ("check", "cases", "failed", "worst", "tolerance", "worst at")
        tables.setdefault(f"{row.backend} against {row.against}", [heading]).append(
            (
                check.name,
                str(row.cases),
                str(row.failed),
                "-" if check.worst is None else f"{check.worst:.1e}",
                f"{check.tolerance:.0e} {check.measure}" if check.tolerance else "-",
                f"{row.worst_case}: {check.where}",
            )
        )
    lines = []
    for title, rows in tables.items():
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        aligned = ("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in rows)
        lines += [title, *(f"  {line}" for line in aligned), ""]
    return lines


def _excess(check: "Check") -> str:
    return (
        f"worst {check.worst:.1e} at {check.where}; tolerance {check.tolerance:.0e} {check.measure}"
    )


def _verdict(result: "Crosscheck") -> str:
    total = len(result.comparisons)
    if result.passed:
        return f"passed: {total} of {total} comparisons are within their tolerances"
    problems = [f"{len(result.failures)} of {total} comparisons differ"] if result.failures else []
    if result.unchecked:
        problems.append(f"nothing was checked on {', '.join(result.unchecked)}")
    return f"FAILED: {'; '.join(problems)}"
