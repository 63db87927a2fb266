"""Learning curves, every seed's result, the schedules, and the public logs beside ours."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

from audit.analysis.findings import Findings, StudyFindings
from audit.analysis.results import ArmResults, StudyResults, percent
from audit.report import commands, wording
from audit.report.document import Block, Code, Figure, Fold, Heading, Paragraph, Section
from audit.report.figures.plots import Chart, Curve, Series, lines, strip
from audit.report.sections import public_logs
from audit.store.record import Record

_FAINT_SEEDS = 30


def section(findings: Findings) -> Section:
    blocks: list[Block] = []
    for study in findings.featured:
        if figures := _figures(study):
            name = wording.study_name(study.results)
            blocks += [Fold(name, figures)] if blocks else [Heading(name), *figures]
    if not blocks:
        command = commands.run_protocol(findings.published.paper.protocols[0], "quick")
        blocks.append(Paragraph(["No trial is stored; ", Code(command), " draws the first."]))
    return Section("curves", "Learning curves", blocks + public_logs.blocks(findings))


def _figures(study: StudyFindings) -> list[Block]:
    results = study.results
    losses, errors = _series(results, _loss_curve), _series(results, _error_curve)
    charts = {
        "loss": Chart("Training loss", "Step", "Total loss", losses, logarithmic=True),
        "error": Chart("Test error", "Step", "Error (%)", errors, logarithmic=True),
        "schedule": _schedules(results),
    }
    if not any(series.curve.x for series in losses):
        return []
    pictures = [
        lines(f"{wording.slug(study.results)}-{name}", c)
        for name, c in charts.items()
        if any(series.curve.x for series in c.series)
    ]
    conditions = wording.conditions(results)
    caption = (
        f"{conditions}. Lines are means over seeds; the faint ones are the first arm's seeds (at "
        f"most {_FAINT_SEEDS}). Arms that train alike are drawn once, and test error only where "
        "several checkpoints were scored. "
    )
    if any(arm.unfinished for arm in results.arms.values()):
        caption += "Unfinished trials are drawn, and never counted."
    blocks: list[Block] = [Figure(pictures, caption)]
    seeds = {arms[0].name: list(arms[0].errors("last").values()) for arms in results.alike_arms()}
    if sum(map(len, seeds.values())) > 1:
        caption = (
            f"{conditions}. A point is one seed, and a bar the mean. Diverged trials are at chance."
        )
        picture = strip(
            f"{wording.slug(study.results)}-seeds",
            conditions,
            {name: own for name, own in seeds.items() if own},
        )
        blocks.append(Figure([picture], caption))
    return blocks


def _series(results: StudyResults, curve_of: Callable[[Record], Curve]) -> list[Series]:
    unfinished: dict[str, Series] = {}
    trainings: dict[tuple[str, ...], ArmResults] = {}
    for arm in results.arms.values():
        trainings.setdefault(tuple(arm.asked.values()), arm)
        for seed, record in arm.unfinished.items():
            label = f"unfinished: {arm.name}, seed {seed}"
            unfinished.setdefault(arm.asked[seed], Series(label, curve_of(record)))
    series: list[Series] = []
    for arm in trainings.values():
        curves = [curve_of(trial.record) for trial in arm.trials.values() if not trial.diverged]
        if curves:
            first = len(curves) > 1 and not any(s.behind for s in series) and len(curves[0].x) > 1
            series.append(
                Series(arm.name, _mean_curve(curves), curves[:_FAINT_SEEDS] if first else ())
            )
    return [*series[:1], *unfinished.values(), *series[1:]]


def _mean_curve(curves: Sequence[Curve]) -> Curve:
    values = defaultdict(list)
    for curve in curves:
        for x, y in zip(curve.x, curve.y, strict=True):
            values[x].append(y)
    return Curve(list(values), [fmean(own) for own in values.values()])


def _loss_curve(record: Record) -> Curve:
    ends = range(
        record.loss_window, record.loss_window * len(record.losses) + 1, record.loss_window
    )
    return Curve([min(end, record.steps_done) for end in ends], record.losses)


def _error_curve(record: Record) -> Curve:
    evaluations = record.evaluations if len(record.trial.evaluation_steps) > 1 else ()
    return Curve([e.step for e in evaluations], [percent(e.views["test"]) for e in evaluations])


def _schedules(results: StudyResults) -> Chart:
    begun = [arm for arm in results.arms.values() if arm.asked]
    schedules: dict[tuple[float, ...], str] = {}
    for arm in begun:
        training = arm.design.settings.training
        schedules.setdefault(tuple(map(training.rate, range(training.epochs))), arm.name)
    series = [
        Series(name, Curve(range(len(rates) + 1), (*rates, rates[-1])))
        for rates, name in schedules.items()
    ]
    stops = [
        a.design.trial.steps / a.design.trial.steps_per_epoch for a in begun if a.stopped_early
    ]
    stop = stops[0] if stops else None
    return Chart("Learning-rate schedules", "Epochs done", "Rate", series, True, stop)
