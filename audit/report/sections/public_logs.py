"""Our epoch-by-epoch errors beside those in public logs."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from audit.analysis.findings import Findings
from audit.analysis.results import ArmResults, StudyResults, percent
from audit.data.registry import DATASETS
from audit.report import commands, wording
from audit.report.document import (
    Block,
    Code,
    Figure,
    Heading,
    Note,
    Number,
    Paragraph,
    Row,
    Strong,
    Table,
    Text,
    joined,
)
from audit.report.figures.plots import Chart, Curve, Series, lines
from audit.study.claims import PublicLog

_ABSENT = "–"


@dataclass(frozen=True)
class _Run:
    results: StudyResults
    arm: ArmResults
    after_epoch: dict[int, float]
    """The mean test error over the trials."""


def blocks(findings: Findings) -> list[Block]:
    context = findings.published.context
    found: list[Block] = [Heading("Beside public logs"), Paragraph(context.note)]
    for dataset in dict.fromkeys(log.dataset for log in context.logs):
        logs = [log for log in context.logs if log.dataset == dataset]
        runs = list(_runs(findings, dataset))
        found.append(_table(dataset, logs, runs))
        if not any(log.after_epoch for log in logs):
            continue
        if runs:
            found.append(_figure(dataset, logs, runs))
        else:
            protocol = findings.published.paper.protocols[0]
            command = commands.run_protocol(protocol, commands.FULL_BUDGET, context.arms[:1])
            text: Text = [
                "None of our runs was scored epoch by epoch; ",
                Code(command),
                " adds one.",
            ]
            found.append(Paragraph(text, small=True))
    return found


def sentences(findings: Findings) -> Iterator[Text]:
    """Our longest runs that stopped early, at the last epoch that the quoted logs have too."""
    quoted = [log for log in findings.published.context.logs if log.in_summary]
    for dataset in dict.fromkeys(log.dataset for log in quoted):
        logs = [log for log in quoted if log.dataset == dataset]
        runs = [
            (max(shared), run)
            for run in _runs(findings, dataset)
            if run.arm.stopped_early
            and run.arm.design.whole_test
            and run.results.study.data.canonical
            if (shared := set(run.after_epoch).intersection(*(log.after_epoch for log in logs)))
        ]
        if runs:
            epoch, first = max(runs, key=lambda found: found[0])
            alike = [run for e, run in runs if (e, run.arm.name) == (epoch, first.arm.name)]
            yield _sentence(logs, epoch, alike)


def _sentence(logs: list[PublicLog], epoch: int, runs: list[_Run]) -> Text:
    arm = runs[0].arm.design
    ours: list[Text] = []
    for run in sorted(runs, key=lambda run: wording.backend(run.arm.design.trial.backend)):
        trials = wording.count(len(run.arm.trials) - len(run.arm.diverged), "trial")
        lost = f", not counting {len(run.arm.diverged)} diverged" if run.arm.diverged else ""
        about = f" ({wording.backend(run.arm.design.trial.backend)}, {trials}{lost})"
        ours.append([Strong(f"{wording.number(run.after_epoch[epoch])} %"), about])
    holdout = ", with some training data held out" if arm.trial.data_settings.holdout else ""
    return [
        f"After {epoch} of {arm.settings.training.epochs} epochs{holdout}, "
        f"our {DATASETS[logs[0].dataset].title} test error is ",
        joined(ours),
        "; ",
        joined((_logged(log, epoch) for log in logs), last=", and "),
        ".",
    ]


def _logged(log: PublicLog, epoch: int) -> Text:
    best = log.best_until_epoch.get(epoch)
    return [
        f"{log.in_summary} logs ",
        Number(f"{wording.number(log.after_epoch[epoch])} %"),
        " at that epoch",
        f" (its best until then is {wording.number(best)} %)" if best else "",
    ]


def _runs(findings: Findings, dataset: str) -> Iterator[_Run]:
    for results in (study.results for study in findings.studies):
        if results.study.shipped and results.study.data.name == dataset:
            for arms in results.alike_arms():
                named = [arm for arm in arms if arm.name in findings.published.context.arms]
                if named and (errors := _after_epoch(named[0])):
                    yield _Run(results, named[0], errors)


def _after_epoch(arm: ArmResults) -> dict[int, float]:
    records = [trial.record for trial in arm.trials.values() if not trial.diverged]
    per_epoch = arm.design.trial.steps_per_epoch
    return {
        point[0].step // per_epoch: fmean(percent(each.views["test"]) for each in point)
        for point in zip(*(record.evaluations for record in records), strict=True)
        if point[0].step % per_epoch == 0
    }


def _table(dataset: str, logs: list[PublicLog], runs: list[_Run]) -> Table:
    epochs = sorted({epoch for log in logs for epoch in log.after_epoch})

    def cells(errors: dict[int, float]) -> list[str]:
        return [wording.number(errors[epoch]) if epoch in errors else _ABSENT for epoch in epochs]

    rows = [Row([log.source, *cells(log.after_epoch), log.remark]) for log in logs]
    for run in runs:
        best = fmean(run.arm.errors("best-test", "test").values())
        remark = (
            f"{wording.number(best)}, best of {wording.count(run.arm.candidates, 'checkpoint')}"
        )
        name: Text = [Strong("This audit"), ", ", wording.study_cell(run.results, run.arm)]
        diverged = Note("diverged trials count here only") if run.arm.diverged else ""
        rows.append(Row([name, *cells(run.after_epoch), [remark, diverged]], ours=True))
    columns = ("Run", *(f"Epoch {epoch}" for epoch in epochs), "Best")
    absent = f" A {_ABSENT} means not recorded, or not reached." if epochs else ""
    return Table(columns, rows, f"{DATASETS[dataset].title} test error, in percent.{absent}")


def _figure(dataset: str, logs: list[PublicLog], runs: list[_Run]) -> Figure:
    def curve(errors: dict[int, float]) -> Curve:
        return Curve(list(errors), list(errors.values()))

    def label(run: _Run) -> str:
        return f"{run.arm.name}, {wording.backend(run.arm.design.trial.backend)}"

    # Of one arm's runs on one backend, only the longest is drawn.
    longest = {label(run): run for run in sorted(runs, key=lambda run: len(run.after_epoch))}
    runs = [run for run in runs if longest[label(run)] is run]
    ours = [Series(label(run), curve(run.after_epoch)) for run in runs]
    theirs = [Series(log.label, curve(log.after_epoch), joined=False) for log in logs if log.label]
    series = [*ours[:3], *theirs, *ours[3:]]
    chart = Chart("Our runs and public logs", "Epoch", "Test error (%)", series)
    about = dict.fromkeys(wording.arm_conditions(run.results, run.arm) for run in runs)
    caption = f"Our runs: {'; '.join(about)}. Each public log is one run."
    return Figure([lines(f"{dataset}-public-logs", chart)], caption)
