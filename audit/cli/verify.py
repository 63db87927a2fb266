import json
from dataclasses import asdict
from pathlib import Path

import click

from audit.cli import options
from audit.cli.unlisted import unlisted_line
from audit.errors import InputError
from audit.runner.scheduling.executors import LocalExecutor
from audit.runner.workers.hardware import default_jobs
from audit.store.evidence import Evidence
from audit.store.locations import default_stores
from audit.verify.comparison import same_environment
from audit.verify.integrity import check_integrity
from audit.verify.replay import DEFAULT_MAX_STEPS, DEFAULT_SAMPLE, Replay, Replayer
from implementations.interface import Device


@click.command("verify")
@options.stores
@click.option(
    "--sample",
    type=click.IntRange(min=0),
    default=DEFAULT_SAMPLE,
    show_default=True,
    help="Records to draw at random and train again.",
)
@click.option("--trial", "trials", multiple=True, metavar="ID", help="Replay this one instead.")
@click.option(
    "--max-steps",
    type=click.IntRange(min=1),
    default=DEFAULT_MAX_STEPS,
    show_default=True,
    help="Of a longer trial, replay only about this much.",
)
@click.option(
    "--run-code",
    is_flag=True,
    help="Also replay records that hold a user's code. It runs with all your rights.",
)
@options.device
@options.data_dir
@options.as_json
def command(
    stores: tuple[Path, ...],
    sample: int,
    trials: tuple[str, ...],
    max_steps: int,
    run_code: bool,
    device: Device,
    data_dir: Path | None,
    as_json: bool,
) -> None:
    """Check every stored file, then train a sample of the trials again and compare."""
    evidence = Evidence(stores or default_stores())
    integrity = check_integrity(evidence.stores)
    if not integrity.files:
        raise InputError("there is nothing stored to verify; name a store with --store")
    conflicts, unlisted = evidence.conflicts(), evidence.unlisted()
    # Elsewhere, rounding explains a difference. In one environment, one of the two is wrong.
    impossible = [c for c in conflicts if same_environment(c.stands.value, c.other.value)]
    if not as_json:
        for problem in integrity.problems:
            click.echo(f"FAILED {problem}")
        click.echo(f"{integrity.files:,} files checked, {len(integrity.problems):,} unsound")
        for conflict in conflicts:
            if conflict in impossible:
                click.echo(f"FAILED conflict: {conflict}; both claim the same environment")
            else:
                click.echo(f"conflict: {conflict}; their environments differ, and so does rounding")
        if unlisted:
            click.echo(unlisted_line(unlisted))

    replayer = Replayer(
        evidence, LocalExecutor(default_jobs(device), device), data_dir, run_code=run_code
    )
    records, obstacles = replayer.sample(sample, trials) if sample or trials else ([], {})
    replays = replayer.replay(records, max_steps)
    passed = not (integrity.problems or impossible or any(replay.problem for replay in replays))
    if as_json:
        result: dict[str, object] = {
            "replays": list(map(asdict, replays)),
            "not_replayable": obstacles,
        }
        result |= {"conflicts": list(map(str, conflicts)), "unlisted": unlisted}
        click.echo(json.dumps({"passed": passed, **asdict(integrity), **result}, indent=2))
    else:
        for replay in replays:
            click.echo(_line(replay))
        for reason, count in obstacles.items():
            click.echo(f"{count:,} records cannot be replayed here: {reason}")
    if not passed:
        raise SystemExit(1)


def _line(replay: Replay) -> str:
    whole = replay.steps_replayed == replay.steps
    part = "all" if whole else f"the first {replay.steps_replayed:,} of"
    what = f"{replay.trial}, replayed for {part} {replay.steps:,} steps"
    if replay.problem:
        return f"FAILED {what}: {replay.problem}"
    exact = replay.comparison == "exact"
    return f"{what}: {'identical' if exact else 'another environment; within the seeds’ spread'}"
