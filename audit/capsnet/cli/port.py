"""`audit crosscheck --module`."""

import click

from audit.capsnet.port.request import Request, examine_in_child
from audit.capsnet.port.text import lines


def check_port(
    module: str,
    networks: tuple[str, ...],
    loss: str | None,
    optimiser: str | None,
    roles: tuple[str, ...],
    as_json: bool,
) -> None:
    pairs = [role.partition("=") for role in roles]
    if not all(tensor for _, _, tensor in pairs):
        raise click.UsageError("--role takes ROLE=TENSOR, such as routing.weights=caps.W")
    report = examine_in_child(
        Request(
            module=module,
            network=networks[0].lower() if networks else None,
            loss=loss,
            optimiser=optimiser,
            roles=tuple((role.strip(), tensor.strip()) for role, _, tensor in pairs),
        )
    )
    click.echo(report.model_dump_json(indent=2) if as_json else "\n".join(lines(report)))
    if not report.passed:
        raise SystemExit(1)
