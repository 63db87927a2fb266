"""The command lines that a report offers, quoted for a POSIX shell."""

import shlex
from collections.abc import Iterable, Sequence

from audit.analysis.results import ArmResults, StudyResults
from audit.seed_lists import stretches


def report_protocol(protocol: str) -> str:
    return shlex.join(["audit", "report", "--protocol", protocol, "--out", "my-report"])


def run_protocol(protocol: str, budget: str, arms: Iterable[str] = (), trials: int = 0) -> str:
    chosen = [word for arm in arms for word in ("--arm", arm)]
    chosen += ["--trials", str(trials)] if trials else []
    return shlex.join(["audit", "run", "--protocol", protocol, "--budget", budget, *chosen])


def run_study(
    results: StudyResults, arms: Iterable[str] = (), seeds: Sequence[int] | None = None
) -> str:
    """By default all arms, with the planned number of trials. `seeds` are an arm's, in a row."""
    study, budget = results.study, results.study.budget
    words: list[object] = []
    if study.stop_overridden:
        words += ["--steps", budget.steps] if budget.steps else ["--epochs", budget.epochs]
    if seeds and len(seeds) != budget.trials:
        words += ["--trials", len(seeds)]
    if seeds and study.repeat(seeds[0]):
        words += ["--first-seed", seeds[0]]
    words += ["--backend", study.backend]
    if not study.data.canonical:
        words += study.data.option
    return f"{run_protocol(study.source, study.budget_name, arms)} {shlex.join(map(str, words))}"


def reproduce_study(results: StudyResults) -> list[str]:
    """Together these ask for exactly its finished trials or, with none, those that it awaits.

    Of a design, they ask for whole repeats.
    """
    if (study := results.study).factors:
        repeats = stretches(results.repeats)
        seeds = ([study.seed(study.reference, repeat) for repeat in own] for own in repeats)
        return [run_study(results, (), own) for own in seeds]
    arms_by_seeds: dict[tuple[int, ...], list[str]] = {}
    for arm in results.arms.values():
        for stretch in stretches(arm.trials if results.trials else arm.asked):
            arms_by_seeds.setdefault(stretch, []).append(arm.name)
    return [
        run_study(results, arms if len(arms) < len(results.arms) else (), stretch)
        for stretch, arms in arms_by_seeds.items()
    ]


def reproduce_arm(results: StudyResults, arm: ArmResults) -> list[str]:
    """Together these ask for exactly the trials that `arm` holds."""
    return [run_study(results, [arm.name], seeds) for seeds in stretches(arm.trials)]
