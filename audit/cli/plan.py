import json
from dataclasses import asdict
from typing import Any

import click

from audit.checks.bench.plan_summary import ArmPlan, PlanSummary, summarise_plan
from audit.cli import options
from audit.cli.run_options import run_options
from audit.cli.tables import print_table
from audit.counts import counted
from audit.data.files import naming_lines
from audit.durations import format_duration
from audit.runner.scheduling.planning import RunOptions


@click.command("plan")
@run_options
@options.as_json
def command(as_json: bool, **values: Any) -> None:
    """Show what `run` would train with these options, what is stored, and the time and disk."""
    plan = summarise_plan(RunOptions(**values))
    if as_json:
        click.echo(json.dumps(asdict(plan), indent=2))
        return
    click.echo(f"{plan.protocol}, budget {plan.budget}\n")
    print_table(
        ("arm", "backend", ">steps", ">scored", ">stored", ">worker time", "note"),
        (
            (
                *(arm.name, arm.backend, arm.steps, f"{arm.evaluations}×"),
                f"{arm.stored:,}/{arm.trials:,}",
                format_duration(arm.worker_seconds) if arm.worker_seconds else "",
                _note(arm),
            )
            for arm in plan.arms
        ),
    )
    resuming = f" ({plan.resuming:,} from a checkpoint)" if plan.resuming else ""
    trainings = counted(plan.trainings, "training")
    click.echo(f"\n{trainings}: {plan.stored:,} stored, {plan.to_run:,} to run{resuming}")
    if plan.to_run:
        click.echo(f"time: {_time(plan)}\ndisk: about {plan.estimated_disk_bytes / 1e6:,.1f} MB")
    for line in naming_lines(plan.data_files):
        click.echo(line)
    for note in plan.notes:
        click.echo(f"note: {note}")


def _time(plan: PlanSummary) -> str:
    if plan.estimated_seconds is None:
        return "unknown on a GPU until `audit bench --device cuda` has measured it"
    basis = "from" if plan.estimate_is_measured else "a guess; for a measured one, run"
    duration = format_duration(plan.estimated_seconds)
    return f"about {duration} with {plan.jobs} at once ({basis} `audit bench`)"


def _note(arm: ArmPlan) -> str:
    notes = [f"shares the trials of {arm.same_trials_as}"] if arm.same_trials_as else []
    if arm.reused:
        notes.append(f"reuses {arm.reused:,} published")
    if arm.first_acts_at_epoch:
        notes.append(f"first acts at epoch {arm.first_acts_at_epoch}")
    return "; ".join(notes)
