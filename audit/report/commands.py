"""The command lines that a report offers, quoted for a POSIX shell."""

import shlex
from collections.abc import Iterable, Sequence

from audit.analysis.findings import Findings
from audit.analysis.judgement import ClaimResult
from audit.analysis.results import ArmResults, StudyResults
from audit.capsnet.stored import Subject
from audit.seed_lists import stretches
from audit.study.claims import EquivarianceClaim, ErrorClaim

FULL_BUDGET = "paper"
INSTALL = "pip install --constraint constraints.txt '.[all]'"
VERIFY = "audit verify"
REPORT = "audit report --out reports/"
PROBES = tuple(f"audit {verb} --weights FILE" for verb in ("evaluate", "equivariance", "inspect"))
CROSSCHECK = "audit crosscheck"


def report_protocol(protocol: str) -> str:
    return shlex.join(["audit", "report", "--protocol", protocol, "--out", "my-report"])


def run_protocol(protocol: str, budget: str, arms: Iterable[str] = (), trials: int = 0) -> str:
    chosen = [word for arm in arms for word in ("--arm", arm)]
    chosen += ["--trials", str(trials)] if trials else []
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
    """Together these ask for exactly its finished trials or, with none, those that it awaits."""
    arms_by_seeds: dict[tuple[int, ...], list[str]] = {}
    for arm in results.arms.values():
        for seeds in stretches(arm.trials if results.trials else arm.asked):
            arms_by_seeds.setdefault(seeds, []).append(arm.name)
    return [
        run_study(results, arms if len(arms) < len(results.arms) else (), seeds)
        for seeds, arms in arms_by_seeds.items()
    ]


def reproduce_arm(results: StudyResults, arm: ArmResults) -> list[str]:
    """Together these ask for exactly the trials that `arm` holds."""
    return [run_study(results, [arm.name], seeds) for seeds in stretches(arm.trials)]


def decide_claims(results: Iterable[ClaimResult]) -> list[str]:
    """For those that a run could still test: one run for each protocol, then Table 5."""
    arms: dict[str, dict[str, None]] = {}
    table_5 = []
    for claim, judgement in ((r.claim, j) for r in results for j in r.judgements):
        open_to_us = judgement.obstacles and "undecidable" not in judgement.obstacles
        if open_to_us and judgement.arm and isinstance(claim, ErrorClaim | EquivarianceClaim):
            arms.setdefault(claim.protocol, {})[judgement.arm] = None
            if isinstance(claim, EquivarianceClaim):
                named = _by_name(claim.protocol, claim.arm, FULL_BUDGET)
                table_5.append(shlex.join(["audit", "equivariance", *named]))
    runs = [f"{run_protocol(protocol, FULL_BUDGET, own)} --reuse" for protocol, own in arms.items()]
    return [*runs, *dict.fromkeys(table_5)]


def reproduce_probes(findings: Findings) -> list[str]:
    """One line serves every seed of a full-length arm."""
    named = {
        (trial.found.key, chosen.step): _by_name(study.protocol, arm.name, study.budget_name)
        for results in (each.results for each in findings.audited)
        for arm in reversed(results.with_trials)
        if not (study := results.study).stop_overridden
        for trial in arm.trials.values()
        if (chosen := trial.chosen(arm.design.settings.analysis.selection))
        if "best-validation" not in arm.rules
    }

    def line(verb: str, subject: Subject, *options: str) -> str:
        weights, trial = subject.weights, subject.weights.trial
        source = ["--weights", weights.name, "--dataset", subject.data.name]
        if trial and (arm := named.get((trial.id, weights.step or 0))):
            every_seed = verb != "inspect" and FULL_BUDGET in arm[-1:]
            source = arm if every_seed else [*arm, "--seed", str(trial.seed)]
        return _probe(verb, source, subject, *options)

    lines = [line("evaluate", score.subject) for score in findings.scores]
    for p in findings.equivariance:
        method = ("--interpolation", p.interpolation, "--border", p.border)
        lines.append(line("equivariance", p.subject, *method))
    for each in findings.inspections:
        options = ["--no-live-decoder"] if each.decoder_error is None else []
        lines.append(line("inspect", each.subject, *options))
    return list(dict.fromkeys(lines))


def _by_name(protocol: str, arm: str, budget: str) -> list[str]:
    return ["--protocol", protocol, "--arm", arm, "--budget", budget]


def _probe(verb: str, source: Sequence[str], subject: Subject, *options: str) -> str:
    words = ["audit", verb, *source]
    for axis, level in subject.switched.items():
        words += ["--set", f"{axis}={level}"]
    if examples := subject.data_settings.get("test_examples"):
        words += ["--examples", str(examples)]
    if (partners := subject.data_settings.get("partners")) and verb == "evaluate":
        words += ["--partners", str(partners)]
    words += [*options, "--backend", subject.backend]
    return shlex.join(words if subject.data.canonical else [*words, "--data-dir", "DIR"])
