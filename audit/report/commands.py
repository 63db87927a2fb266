"""The command lines that a report offers, quoted for a POSIX shell."""

import shlex
from collections.abc import Iterable, Sequence

from audit.analysis.results import StudyResults
from audit.study.claims import Claim, EquivarianceClaim, ErrorClaim, RandomRowClaim

FULL_BUDGET = "paper"
REPORT = "audit report --out reports/"
EQUIVARIANCE = "audit equivariance --weights FILE"
CROSSCHECK = "audit crosscheck"


def run_protocol(protocol: str, budget: str, arms: Iterable[str] = ()) -> str:
    chosen = [word for arm in arms for word in ("--arm", arm)]
    return shlex.join(["audit", "run", "--protocol", protocol, "--budget", budget, *chosen])


def run_study(
    results: StudyResults, arms: Iterable[str] = (), seeds: Sequence[int] | None = None
) -> str:
    """By default all arms, with the planned number of trials. `seeds` are consecutive."""
    study, budget = results.study, results.study.budget
    words: list[object] = []
    if study.stop_overridden:
        words += ["--steps", budget.steps] if budget.steps else ["--epochs", budget.epochs]
    if seeds and len(seeds) != budget.trials:
        words += ["--trials", len(seeds)]
    if seeds and seeds[0]:
        words += ["--first-seed", seeds[0]]
    words += ["--backend", study.backend]
    if not study.data.canonical:
        words += study.data.option
    return f"{run_protocol(study.source, study.budget_name, arms)} {shlex.join(map(str, words))}"


def reproduce_study(results: StudyResults) -> list[str]:
    """Together these ask for exactly the trials that the study's runs did."""
    arms_by_seeds: dict[tuple[int, ...], list[str]] = {}
    for arm in results.arms.values():
        for seeds in _stretches(sorted(arm.asked)):
            arms_by_seeds.setdefault(seeds, []).append(arm.name)
    return [
        run_study(results, arms if len(arms) < len(results.arms) else (), seeds)
        for seeds, arms in arms_by_seeds.items()
    ]


def decide_claims(claims: Iterable[tuple[Claim, str | None]]) -> list[str]:
    """For pairs of a claim and the arm that it needs: one run for each protocol, then Table 5."""
    arms: dict[str, dict[str, None]] = {}
    needs_weights = False
    for claim, arm in claims:
        needs_weights |= isinstance(claim, EquivarianceClaim | RandomRowClaim)
        if arm and isinstance(claim, ErrorClaim | EquivarianceClaim):
            arms.setdefault(claim.protocol, {})[arm] = None
    runs = [run_protocol(protocol, FULL_BUDGET, own) for protocol, own in arms.items()]
    return [*runs, EQUIVARIANCE] if needs_weights else runs


def _stretches(seeds: Sequence[int]) -> list[tuple[int, ...]]:
    stretches: list[list[int]] = []
    for seed in seeds:
        if not stretches or stretches[-1][-1] != seed - 1:
            stretches.append([])
        stretches[-1].append(seed)
    return [tuple(stretch) for stretch in stretches]
