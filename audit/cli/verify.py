import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from audit.checks.verify.comparison import same_environment
from audit.checks.verify.contribution import (
    Contribution,
    check_contribution,
    coverage,
    sets_of_weights,
)
from audit.checks.verify.integrity import check_integrity
from audit.checks.verify.prerequisites import Prerequisites
from audit.checks.verify.replay import DEFAULT_MAX_STEPS, DEFAULT_SAMPLE, Replay, Replayer
from audit.checks.verify.rescoring import Rescore, rescore
from audit.cli import options
from audit.cli.progress import shown_progress
from audit.counts import counted
from audit.errors import InputError
from audit.runner.scheduling.executors import LocalExecutor
from audit.store.evidence import Evidence, Repeat, unlisted_line
from audit.store.locations import PUBLISHED_STORE, WHERE_PUBLISHED, default_stores
from audit.store.record import RECORD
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
@click.option("--trial", "trials", multiple=True, metavar="ID", help="Run only this one again.")
@click.option(
    "--max-steps",
    type=click.IntRange(min=1),
    default=DEFAULT_MAX_STEPS,
    show_default=True,
    help="Of a longer trial, replay only about this much.",
)
@click.option(
    "--rescore/--no-rescore",
    "rescoring",
    default=True,
    show_default=True,
    help="Score every stored set of weights again.",
)
@click.option(
    "--contribution",
    "base",
    is_flag=False,
    flag_value="origin/main",
    metavar="[REVISION]",
    help="Check the records that the evidence has gained since this Git revision. [origin/main]",
)
@click.option(
    "--run-code",
    is_flag=True,
    help="Also score and replay records that hold a user's code. It runs with all your rights.",
)
@options.device
@options.data_dir
@options.dataset
@options.as_json
def command(
    stores: tuple[Path, ...],
    sample: int,
    trials: tuple[str, ...],
    max_steps: int,
    rescoring: bool,
    base: str | None,
    device: Device,
    as_json: bool,
    **means: Any,
) -> None:
    """Check every stored file, score the stored weights again, and train a sample again."""
    if base is not None and len(stores) > 1:
        raise InputError("--contribution takes one store, the published one")
    evidence = Evidence(stores or (default_stores() if base is None else [PUBLISHED_STORE]))
    prerequisites = Prerequisites(**means)
    result, failures = dict[str, object](), list[str]()

    def tell(lines: Iterator[str]) -> None:
        for line in lines:
            if line.startswith("FAILED"):
                failures.append(line)
            if not as_json:
                click.echo(line)

    tell(_check_files(evidence, result))
    among = None
    if base is not None:
        contribution = check_contribution(evidence.stores[0].root, base)
        result["contribution"], among = asdict(contribution), set(contribution.records)
        tell(_contribution_lines(contribution))

    replayer = Replayer(evidence, LocalExecutor(None, device), prerequisites)
    records, obstacles = replayer.sample(sample, trials, among) if sample or trials else ([], {})
    wanted = set(trials) or among
    everything = evidence.all(RECORD) if rescoring else ()
    with shown_progress("sets of weights") as progress:
        chosen = (found for found in everything if wanted is None or found.key in wanted)
        rescores, unscored = rescore(evidence, chosen, prerequisites, device, progress)
    # What cannot be checked is no fault of a store, but a contribution must be checked whole.
    skipped = "" if base is None else "FAILED "
    tell(_rescore_lines(rescores))
    tell(
        f"{skipped}{sets_of_weights(n)} cannot be scored here: {why}" for why, n in unscored.items()
    )
    replays = replayer.replay(records, max_steps)
    tell(map(_replay_line, replays))
    tell(
        f"{skipped}{counted(n, 'record')} cannot be replayed here: {why}"
        for why, n in obstacles.items()
    )

    result |= {"replays": list(map(asdict, replays)), "not_replayable": obstacles}
    result |= {"rescores": list(map(asdict, rescores)), "not_scorable": unscored}
    verdict = "fails" if failures else "passes"
    if among is not None:
        checked, not_checked = coverage(
            len(among),
            scored=len(rescores) if rescoring else None,
            unscored=sum(unscored.values()),
            replayed=len(replays),
            sample=sample,
            chosen=bool(trials),
        )
        result |= {"checked": checked, "not_checked": not_checked}
        tell(f"checked: {what}" for what in checked)
        tell(f"not checked: {what}" for what in not_checked)
        if not_checked and not failures:
            verdict = "is not fully checked"
    if as_json:
        click.echo(json.dumps({"passed": verdict == "passes", **result}, indent=2))
    elif base is not None:
        click.echo(f"The contribution {verdict}.")
    if verdict != "passes":
        raise SystemExit(1)


def _check_files(evidence: Evidence, result: dict[str, object]) -> Iterator[str]:
    integrity = check_integrity(evidence.stores)
    if not integrity.files:
        raise InputError(
            f"there is nothing stored to verify; name a store with --store. {WHERE_PUBLISHED}"
        )
    repeats, unlisted = evidence.repeats(), evidence.unlisted()
    conflicts = list(filter(None, map(_conflict, repeats)))
    result |= asdict(integrity) | {"conflicts": conflicts, "unlisted": unlisted}
    yield from (f"FAILED {problem}" for problem in integrity.problems)
    yield f"{counted(integrity.files, 'file')} checked, {len(integrity.problems):,} unsound"
    yield from (f"FAILED conflict: {conflict}" for conflict in conflicts)
    if repeats:
        yield f"{counted(len(repeats), 'trial')} trained twice, {len(conflicts):,} in conflict"
    if unlisted:
        yield unlisted_line(unlisted)


def _conflict(repeat: Repeat) -> str | None:
    """In one environment, not even rounding explains a difference."""
    first, second = repeat.stands.value, repeat.other.value
    if same_environment(first, second) and first.differences(second):
        return f"{repeat}; both claim the same environment"
    return str(repeat) if repeat.disagreement else None


def _contribution_lines(contribution: Contribution) -> Iterator[str]:
    for arm, seeds in contribution.seeds.items():
        yield f"new: {arm}: seeds {', '.join(map(str, seeds))}"
    yield from (f"note: {note}" for note in contribution.notes)
    yield from (f"FAILED {problem}" for problem in contribution.problems)


def _rescore_lines(rescores: list[Rescore]) -> Iterator[str]:
    failed = [each for each in rescores if each.problem]
    yield from (f"FAILED {each.trial}, {each.weights}: {each.problem}" for each in failed)
    if rescores:
        yield f"{sets_of_weights(len(rescores))} scored again, {len(failed):,} differing"


def _replay_line(replay: Replay) -> str:
    whole = replay.steps_replayed == replay.steps
    part = "all" if whole else f"the first {replay.steps_replayed:,} of"
    what = f"{replay.trial}, replayed for {part} {counted(replay.steps, 'step')}"
    if replay.problem:
        return f"FAILED {what}: {replay.problem}"
    exact = replay.comparison == "exact"
    return f"{what}: {'identical' if exact else 'another environment; within the seeds’ spread'}"
