"""The `audit` command. A verb's module is imported only when it runs, so help is instant."""

import sys
from importlib import import_module
from typing import Any

import click

from audit import registry
from audit.cli.streams import steady_streams
from audit.errors import AuditError, unknown_name
from audit.version import __version__

EXIT_INTERRUPTED = 130

# Each verb is `command` in the module of its name, here or where the registry says.
VERBS = {
    "run": "Train a protocol's trials, skipping those already stored.",
    "plan": "Show what `run` would train, and its time and disk.",
    "campaign": "Train the full-length trials in their registered order, or publish them.",
    "report": "Write the report from stored records.",
    "logs": "Say what picking on the test set was worth, from logs of runs made anywhere.",
    "status": "Show what a store holds and what is unfinished.",
    "list": "List the protocols, their arms and budgets, and the backends.",
    "crosscheck": "Compare the backends, or your own port, with the authors' code.",
    "verify": "Check stored records, and retrain a sample.",
    **registry.VERBS,
    "bench": "Measure training and inference speed on this machine.",
}


class Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in VERBS:
            ctx.fail(unknown_name("command", cmd_name, VERBS))
        if cmd_name in registry.VERBS:
            return registry.command(cmd_name)
        command: click.Command = import_module(f"audit.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(VERBS.items()))

    def main(self, *args: Any, **options: Any) -> Any:
        steady_streams()
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AuditError as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(error.exit_code)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            sys.exit(EXIT_INTERRUPTED)


@click.group(
    cls=Verbs, help=registry.ABOUT, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__)
def main() -> None:
    """The root of every verb."""
