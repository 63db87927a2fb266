import json
from dataclasses import asdict
from string import ascii_uppercase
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

_COST = (">steps", ">scored", ">stored", ">worker time", "note")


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
    (_print_design if plan.design else _print_arms)(plan)
    resuming = f" ({plan.resuming:,} from a checkpoint)" if plan.resuming else ""
    trainings = counted(plan.trainings, "training")
    click.echo(f"\n{trainings}: {plan.stored:,} stored, {plan.to_run:,} to run{resuming}")
    if plan.to_run:
        click.echo(f"time: {_time(plan)}\ndisk: about {plan.estimated_disk_bytes / 1e6:,.1f} MB")
    if design := plan.design:
        effect = "unknown, as no stored trials give a deviation"
        if design.smallest_detectable:
            basis = f"a deviation of {design.deviation:.2g} from {design.deviation_from}"
            effect = f"{design.smallest_detectable:.2g} points at 80 % power, with {basis}"
        click.echo(
            f"smallest detectable effect: {effect}\n"
            f"one at a time, that takes {design.one_at_a_time_trials:,} trials in place of "
            f"{len(design.rows):,}, unless pairing by seed gains something"
        )
    for line in naming_lines(plan.data_files):
        click.echo(line)
    for note in plan.notes:
        click.echo(f"note: {note}")


def _print_arms(plan: PlanSummary) -> None:
    print_table(("arm", "backend", *_COST), ((a.name, a.backend, *_cost(a)) for a in plan.arms))


def _print_design(plan: PlanSummary) -> None:
    assert plan.design is not None
    factors = plan.design.factors
    letters = ascii_uppercase[: len(factors)]
    print_table(
        ("", "factor", "-", "+"),
        (
            (letter, axis, factor.reference_level, factor.level)
            for letter, (axis, factor) in zip(letters, factors.items(), strict=True)
        ),
    )
    click.echo()
    signs = {
        row.arm: "".join("+" if row.levels[a] == f.level else "-" for a, f in factors.items())
        for row in plan.design.rows
    }

    def seeds(arm: ArmPlan) -> str:
        first, *others = map(str, arm.trial_ids)
        return ", ".join([first, *(["…", others[-1]] if others[2:] else others)])

    rows = ((arm.name, signs[arm.name], seeds(arm), *_cost(arm)) for arm in plan.arms)
    print_table(("row", letters, "seeds", *_COST), rows)


def _cost(arm: ArmPlan) -> tuple[object, ...]:
    time = format_duration(arm.worker_seconds) if arm.worker_seconds else ""
    return arm.steps, f"{arm.evaluations}×", f"{arm.stored:,}/{arm.trials:,}", time, _note(arm)


def _time(plan: PlanSummary) -> str:
    if plan.estimated_seconds is None:
        return plan.estimate_basis
    duration = format_duration(plan.estimated_seconds)
    return f"about {duration} with {plan.jobs} at once ({plan.estimate_basis})"


def _note(arm: ArmPlan) -> str:
    notes = [f"shares the trials of {arm.same_trials_as}"] if arm.same_trials_as else []
    if arm.reused:
        notes.append(f"reuses {arm.reused:,} published")
    if arm.first_acts_at_epoch:
        notes.append(f"first acts at epoch {arm.first_acts_at_epoch}")
    return "; ".join(notes)
