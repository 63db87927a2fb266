"""The options that `run`, `plan` and `campaign` share, named as `RunOptions`' fields are."""

import click

from audit.cli import options
from audit.durations import parse_duration


def _duration(ctx: click.Context, option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


_what_is_trained = options.together(
    click.option("--protocol", required=True, metavar="NAME|FILE", help="See `audit list`."),
    click.option("--budget", metavar="NAME", help="quick, standard or paper. [default: quick]"),
    click.option(
        "--trials",
        type=int,
        help="Trials for each arm, or repeats of a design, in place of the budget's.",
    ),
    click.option("--steps", type=int, help="Stop after this many steps."),
    click.option("--epochs", type=int, help="Stop after this many epochs."),
    click.option("--arm", "arms", multiple=True, metavar="NAME", help="Only this arm; repeatable."),
    click.option(
        "--first-seed", type=int, help="Seeds count up from this. [default: 0, or a design's own]"
    ),
    click.option("--seed", type=int, help="Only this seed. In a design, that is one trial."),
    options.dataset,
    options.backend,
    options.store,
    click.option("--save-weights", is_flag=True, help="Keep every trial's weights."),
    click.option(
        "--repair", is_flag=True, help="Train stored trials again if they lack a side file."
    ),
    click.option(
        "--reuse/--no-reuse",
        default=None,
        help="Take published trials instead of training them. [default: in your own protocols]",
    ),
)
machine_options = options.together(
    options.device,
    click.option("--jobs", type=int, help="Trials to run at once. [default: what fills the cores]"),
    click.option(
        "--threads",
        type=int,
        default=1,
        show_default=True,
        help="Cores for each trial. More finish one trial sooner, and many later.",
    ),
    click.option(
        "--kernels",
        type=click.Choice(["auto", "stock"], case_sensitive=False),
        default="auto",
        show_default=True,
        help="auto is the fastest path here; stock is the framework's own operations.",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    options.data_dir,
    click.option(
        "--time-limit",
        metavar="DURATION",
        callback=_duration,
        help="Checkpoint and stop after this long, such as 2h.",
    ),
    click.option(
        "--checkpoint-every",
        metavar="DURATION",
        default="60s",
        show_default=True,
        callback=_duration,
    ),
)
run_options = options.together(_what_is_trained, machine_options)
