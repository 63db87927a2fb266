"""The figures that templates ask for. Each method orders one, and returns its `<picture>`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Concatenate, ParamSpec

from markupsafe import Markup
from matplotlib.figure import Figure

from audit.analysis.findings import StudyFindings
from audit.analysis.learning_curves import loss_by_step
from audit.analysis.results import StudyResults
from audit.report import curves
from audit.report.answer import Answer
from audit.report.figures import plots
from audit.report.figures.canvas import Picture, drawn
from audit.report.figures.plots import LabelledCurve, Scale
from audit.report.figures.specification_curve import Specification, specification_curve
from audit.runner.workers.second_process import gathered, later

P = ParamSpec("P")


class Gallery:
    """Titles and labels come from the templates, as plain text."""

    FAINT_SEEDS = 30
    scale = Scale.holding

    def __init__(self) -> None:
        self._ordered: dict[str, Callable[[], Picture]] = {}

    def pictures(self) -> dict[str, Picture]:
        return dict(zip(self._ordered, gathered(self._ordered.values()), strict=True))

    def answer(self, name: str, title: str, answer: Answer, labels: Sequence[str]) -> Markup:
        runs = [
            (LabelledCurve(label, dict(each.arm.errors(rule).items()), joined=False), found)
            for each, label in zip(answer.shown, labels, strict=True)
            if (rule := each.judgement.rule) and (found := each.judgement.measured)
        ]
        claim = answer.claim.value, answer.claim.margin or 0
        alt = "Each seed's test error against the published figure and its margin"
        planned = min(answer.looks, default=1)
        return self._add(name, alt, plots.against_claim, title, claim, planned, runs)

    def forest(
        self,
        study: StudyFindings,
        title: str,
        labels: Sequence[str],
        inner: float | None,
        basis: str,
    ) -> Markup:
        """The page draws this one itself, in a table whose text fits any screen."""
        rows = [
            (label, effect.difference, effect.detected)
            for effect, label in zip(study.measured_effects, labels, strict=True)
            if effect.difference
        ]
        name, margin = f"{study.results.name}-effects", study.results.study.budget.margin
        alt = "Forest plot of each change's effect on test error"
        picture = self._add(name, alt, plots.forest, title, rows, margin, inner, basis)
        return picture.replace(Markup("<picture"), Markup('<picture inline="no"'))

    def specification_curve(
        self,
        study: StudyFindings,
        title: str,
        labels: Sequence[str],
        beside: tuple[str, Sequence[float]] | None,
    ) -> Markup:
        assert study.design is not None
        results = study.results
        trials = [
            Specification(
                results.study.row(trial.arm),
                trial.errors["last"] if trial.status == "finished" else None,
                trial.errors["best-test"] if results.arms[trial.arm].candidates > 1 else None,
            )
            for trial in study.design.rows
        ]
        name, alt = f"{results.name}-trials", "Each trial's test error above the levels that it had"
        return self._add(name, alt, specification_curve, title, labels, trials, beside)

    def learning(self, results: StudyResults, title: str) -> Markup:
        pictures = []
        for kind, label, curve_of in (
            ("loss", "Training loss", loss_by_step),
            ("error", "Test error (%)", curves.error_by_step),
        ):
            found = curves.study_curves(results, curve_of)
            faint = next((own for own in found if any(own.seeds)), None)
            traces = [self._trace(_label(own), own, faint=own is faint) for own in found]
            if faint:
                name, labels = f"{results.name}-{kind}", (title, "Step", label)
                alt = f"{label} by step"
                pictures.append(self._add(name, alt, plots.lines, labels, traces, logarithmic=True))
        return Markup().join(pictures)

    def schedules(self, results: StudyResults) -> Markup:
        """Nothing, unless the arms' schedules differ."""
        traces = [LabelledCurve(name, curve) for name, curve in curves.schedules(results).items()]
        if len(traces) < 2:
            return Markup()
        trial = results.reference.setup.trial
        stop = trial.steps / trial.steps_per_epoch if results.stopped_early else None
        name = f"{results.name}-schedule"
        title = f"Learning-rate schedules on {results.study.data.label}"
        labels = (title, "Epochs done", "Rate")
        return self._add(name, title, plots.lines, labels, traces, logarithmic=True, stop=stop)

    def seeds(self, results: StudyResults, title: str) -> Markup:
        errors = {arms[0].name: arms[0].errors("last") for arms in results.alike_arms()}
        rows = {name: list(own.values()) for name, own in errors.items() if own}
        alt = "Each seed's test error, by arm"
        return self._add(f"{results.name}-seeds", alt, plots.strip, title, rows)

    def _trace(self, label: str, own: curves.ArmCurves, *, faint: bool) -> LabelledCurve:
        behind = own.seeds[: self.FAINT_SEEDS] if faint and len(own.seeds) > 1 else ()
        return LabelledCurve(label, own.mean, behind)

    def _add(
        self,
        name: str,
        alt: str,
        plot: Callable[Concatenate[Figure, P], None],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Markup:
        if name not in self._ordered:
            self._ordered[name] = later(partial(drawn, name, plot, *args, **kwargs))
        return Markup('<picture name="{}" alt="{}"/>').format(name, alt)


def _label(own: curves.ArmCurves) -> str:
    seed = own.unfinished_seed
    return own.arm.name if seed is None else f"unfinished: {own.arm.name}, seed {seed}"
