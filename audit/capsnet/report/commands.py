"""The command lines behind Table 5 and the results on single weights files."""

import shlex
from collections.abc import Iterable, Sequence

from audit.analysis.verdicts import ClaimResult
from audit.capsnet.analysis.findings import CapsNetFindings
from audit.capsnet.paper import EquivarianceClaim
from audit.capsnet.stored import Subject
from audit.report.commands import run_protocol
from audit.study.paper import ErrorClaim

FULL_BUDGET = "paper"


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


def reproduce_probes(findings: CapsNetFindings) -> list[str]:
    """One line serves every seed of a full-length arm."""
    named = {
        (trial.found.key, chosen.step): _by_name(study.protocol, arm.name, study.budget_name)
        for results in (each.results for each in findings.audited)
        for arm in reversed(results.with_trials)
        if not (study := results.study).stop_overridden
        for trial in arm.trials.values()
        if (chosen := trial.chosen(arm.setup.settings.analysis.selection))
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
