"""Each arm's test error under each rule and, where there are several, each view and metric."""

from typing import get_args

from audit.analysis.estimators import estimate
from audit.analysis.findings import Findings, StudyFindings
from audit.analysis.results import ArmResults, StudyResults
from audit.analysis.selection import RULES
from audit.report import commands, wording
from audit.report.document import Block, Code, Note, Paragraph, Row, Table, Text, joined
from audit.study.claims import ErrorClaim
from audit.study.settings import Metric, Rule

_METRICS = (
    " The metric per-object gives part credit for each right object; all-objects needs every one."
)


def error_tables(findings: Findings, study: StudyFindings) -> list[Block]:
    results = study.results
    groups = results.alike_arms()
    rows = [
        Row(
            [
                _names(arms),
                str(len(arms[0].trials)),
                str(arms[0].candidates),
                *(_error(arms[0], rule) for rule in RULES),
            ]
        )
        for arms in groups
    ]
    caption = (
        f"Test error in percent, with the 95 % interval over seeds. {wording.conditions(results)}. "
        f"With one checkpoint, best-test is the same as last.{_published(findings, results)}"
    )
    blocks: list[Block] = [Table(("Arm", "Trials", "Checkpoints", *RULES), rows, caption)]
    if missing := [arm.name for arm in results.arms.values() if not arm.trials]:
        text = f"{len(missing)} of the {len(results.arms)} arms have no finished trial here; "
        blocks.append(Paragraph([text, Code(commands.run_study(results)), " runs them."], True))
    return blocks + _views(results, groups)


def _published(findings: Findings, results: StudyResults) -> str:
    return "".join(
        f" The published figure is {claim.value:g} %, after full-length training."
        for claim in findings.published.claims.values()
        if isinstance(claim, ErrorClaim) and claim.kind == "error" and claim.margin
        if claim.protocol == results.study.protocol
    )


def _names(arms: list[ArmResults]) -> Text:
    first, *others = arms
    also = Note(["also ", joined(Code(arm.name) for arm in others)]) if others else ""
    return [
        Code(first.name),
        also,
        Note("near chance: too short to read") if first.too_short else "",
    ]


def _error(
    arm: ArmResults, rule: Rule, view: str | None = None, metric: Metric | None = None
) -> Text:
    errors, diverged = arm.errors(rule, view, metric), arm.diverged
    if (found := estimate(errors.values())) is None:
        return Note("not scored" if rule in arm.rules else "no holdout")
    if not diverged:
        return wording.estimated(found)
    sound = estimate(error for seed, error in errors.items() if seed not in diverged)
    rest = ["; without them ", wording.estimated(sound)] if sound else ""
    kept = sum(arm.trials[seed].chosen(rule) is not None for seed in diverged)
    how = f"{kept} counted at an earlier checkpoint" if kept else "scored as chance"
    how += ", the rest as chance" if 0 < kept < len(diverged) else ""
    return [wording.estimated(found), Note([f"{len(diverged)} diverged, {how}", rest])]


def _views(results: StudyResults, groups: list[list[ArmResults]]) -> list[Block]:
    scored = dict.fromkeys(view for arms in groups for view in arms[0].view_sizes)
    quoted = {arm.design.settings.analysis.view for arm in results.arms.values()}
    views = [v for v in scored if v != "validation" and (v != "test" or v in quoted)]
    several = any(arms[0].design.trial.model.objects > 1 for arms in groups)
    metrics: tuple[Metric, ...] = get_args(Metric) if several else ("per-object",)
    if len(views) * len(metrics) < 2:
        return []
    pairs = [(view, metric) for view in views for metric in metrics]
    by_training = {tuple(arms[0].asked.values()): arms[0] for arms in reversed(groups)}
    rows = [
        Row([Code(arm.name), *(_error(arm, "last", view, metric) for view, metric in pairs)])
        for arm in (arms[0] for arms in groups)
        if by_training[tuple(arm.asked.values())] is arm
        if several or len(arm.view_sizes.keys() & views) > 1
    ]
    columns = [f"{view}, {metric}" if several else view for view, metric in pairs]
    caption = f"Error at the last checkpoint on each test set. {wording.conditions(results)}."
    return [Table(("Arm", *columns), rows, caption + (_METRICS if several else ""))]
