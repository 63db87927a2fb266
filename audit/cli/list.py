import json
from typing import Any

import click

from audit.cli import options
from audit.cli.tables import print_table
from audit.counts import counted
from audit.study.arms import expand_arms
from audit.study.loading import load_protocol, shipped_protocols
from audit.study.protocol import Budget
from implementations.registry import backend_names, is_installed


@click.command("list")
@click.option("--protocol", metavar="NAME|FILE", help="Show this protocol's arms and axes.")
@options.as_json
def command(protocol: str | None, as_json: bool) -> None:
    """List the protocols and backends, or one protocol's arms and axes."""
    entries = [_entry(source) for source in ([protocol] if protocol else shipped_protocols())]
    backends = {name: is_installed(name) for name in backend_names()}
    if as_json:
        click.echo(json.dumps({"protocols": entries, "backends": backends}, indent=2))
        return
    print_table(
        ("protocol", "data", ">arms", "budgets"),
        (
            (entry["name"], entry["dataset"], len(entry["arms"]), "\n".join(_budgets(entry)))
            for entry in entries
        ),
    )
    click.echo()
    if protocol:
        print_table(("arm", "description"), entries[0]["arms"].items())
        click.echo()
        axes = entries[0]["axes"].items()
        print_table(("axis", "levels, the code's first"), ((a, ", ".join(x)) for a, x in axes))
    else:
        print_table(
            ("backend", "installed"),
            ((name, "yes" if has else "no") for name, has in backends.items()),
        )
        click.echo("\nFor a protocol's arms and axes: audit list --protocol NAME")


def _entry(source: str) -> dict[str, Any]:
    file = load_protocol(source)
    protocol = file.protocol
    return {
        "name": protocol.name,
        "title": protocol.title,
        "dataset": protocol.dataset,
        "budgets": {name: budget.model_dump() for name, budget in protocol.budgets.items()},
        "arms": {name: arm.definition.description for name, arm in expand_arms(file).items()},
        "design": protocol.design and protocol.design.model_dump(),
        "axes": {
            name: list(dict.fromkeys([axis.code, *axis.levels]))
            for name, axis in protocol.axes.items()
        },
    }


def _budgets(entry: dict[str, Any]) -> list[str]:
    budgets = {name: Budget(**values) for name, values in entry["budgets"].items()}
    unit = "repeat" if entry["design"] else "trial"
    return [f"{name}: {counted(b.trials, unit)} of {b.length}" for name, b in budgets.items()]
