"""The figures that only Efficient-CapsNet's report has."""

import math
from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from audit.capsnet.analysis.observations import HardExample
from audit.capsnet.paper import PublicLog
from audit.capsnet.stored import CapsuleViews, Equivariance, Subject, Transformation, VarianceShares
from audit.data.mnist.source import load_digits
from audit.data.single_images import Split
from audit.report import curves
from audit.report.figures import plots
from audit.report.figures.canvas import COLOURS, MUTED, WIDTH
from audit.report.figures.gallery import Gallery
from audit.report.figures.plots import LabelledCurve, add_title

_ACROSS = 6
# Of a digit with its frame and two lines of text, in its own pixels.
_CELL_WIDTH, _CELL_HEIGHT, _FRAME = 40, 54, 2


class CapsNetGallery(Gallery):
    def public_logs(
        self,
        name: str,
        title: str,
        runs: Sequence[tuple[str, curves.ArmCurves]],
        logs: Sequence[PublicLog],
    ) -> Markup:
        ours = [self._trace(label, own, faint=not n) for n, (label, own) in enumerate(runs)]
        theirs = [
            LabelledCurve(g.label, dict(g.after_epoch.items()), joined=False)
            for g in logs
            if g.label
        ]
        labels, traces = (title, "Epoch", "Test error (%)"), [*ours[:3], *theirs, *ours[3:]]
        alt = "Our test error after each epoch, beside public logs"
        return self._add(name, alt, plots.lines, labels, traces, logarithmic=True)

    def digits(self, name: str, title: str, examples: Sequence[HardExample]) -> Markup:
        alt = "The test digits that most seeds get wrong"
        return self._add(name, alt, _digits, title, load_digits(None).test, examples)

    def variance(
        self,
        transformation: Transformation,
        title: str,
        random: VarianceShares,
        groups: Sequence[tuple[str, Sequence[Equivariance]]],
    ) -> Markup:
        def curve(shares: VarianceShares) -> curves.Curve:
            return {n: 100 * share for n, share in enumerate(shares.cumulative, start=1)}

        traces = [LabelledCurve("uniform random vectors", curve(random))]
        for label, probes in groups:
            own = [curve(probe.network[transformation]) for probe in probes]
            traces.append(LabelledCurve(label, curves.mean_curve(own)))
        heading = f"Efficient-CapsNet's Table 5 experiment: {title.lower()}"
        labels = (heading, "Principal components", "Share of variance (%)")
        alt = f"{title}: cumulative share of variance"
        return self._add(f"variance-{transformation}", alt, plots.lines, labels, traces)

    def routing(self, views: CapsuleViews, subject: Subject) -> Markup:
        names = [subject.data.class_name(label) for label in range(subject.model.classes)]
        alt = "Dynamic routing, iteration by iteration"
        assert views.routed_classes is not None
        shown = f"a test image of class {names[views.labels[0, 0]]}"
        winner = f"Class {names[views.routed_classes[0]]} wins"
        title = f"{alt}, for {shown}. {winner}. {subject.title}, {subject.weights.origin}"
        return self._add(
            "dynamic-routing",
            alt,
            _routing,
            title,
            views,
            names,
        )


def _digits(figure: Figure, title: str, test: Split, examples: Sequence[HardExample]) -> None:
    """A disputed label gets a frame and a star."""
    side, down = test.images.shape[1], math.ceil(len(examples) / _ACROSS)
    sheet = np.full((down * _CELL_HEIGHT, _ACROSS * _CELL_WIDTH), np.nan)
    figure.set_size_inches(WIDTH, WIDTH * sheet.shape[0] / sheet.shape[1])
    axes = figure.add_subplot()
    add_title(figure, title)
    for index, example in enumerate(examples):
        row, column = divmod(index, _ACROSS)
        top, left = (
            row * _CELL_HEIGHT + 2 * _FRAME,
            column * _CELL_WIDTH + (_CELL_WIDTH - side) // 2,
        )
        sheet[top : top + side, left : left + side] = test.images[example.position]
        middle, star = left + side / 2, "*" if example.disputed else ""
        answer = f"{test.labels[example.position]}{star}→{example.predicted}"
        axes.text(middle, top + side + 10, answer, ha="center")
        axes.text(
            middle, top + side + 17.5, f"#{example.position}", ha="center", color=MUTED, size=8
        )
        if example.disputed:
            corner, size = (left - 0.5 - _FRAME, top - 0.5 - _FRAME), side + 2 * _FRAME
            axes.add_patch(Rectangle(corner, size, size, fill=False, color=COLOURS[1], lw=1.6))
    axes.imshow(sheet, cmap="gray", vmin=0, vmax=255, interpolation="none")
    axes.set_axis_off()


def _routing(figure: Figure, title: str, views: CapsuleViews, names: Sequence[str]) -> None:
    """For two classes, where each lower capsule's prediction lies and how it is coupled."""
    points, couplings, classes = (
        views.routed_predictions,
        views.routed_couplings,
        views.routed_classes,
    )
    if points is None or couplings is None or classes is None:
        raise ValueError("these views hold no routing")
    figure.set_size_inches(WIDTH, 3.4)
    add_title(figure, title)
    panels = figure.subplots(2, len(couplings), sharex=True, sharey=True, squeeze=False)
    shades = LinearSegmentedColormap.from_list("", [COLOURS[1], "#b8bec6", COLOURS[0]])
    equal = 1 / len(names)
    scale = CenteredNorm(equal, max(float(np.abs(couplings - equal).max()), 1e-6))
    for (row, iteration), axes in np.ndenumerate(panels):
        own = couplings[iteration, row]
        order = np.argsort(np.abs(own - equal), kind="stable")
        dots = axes.scatter(
            *points[row, order].T, 5, own[order], cmap=shades, norm=scale, lw=0, rasterized=True
        )
        axes.set(xticks=[], yticks=[], title="" if row else f"Iteration {iteration + 1}")
        axes.set_ylabel("" if iteration else f"Class {names[classes[row]]}")
    bar = figure.colorbar(dots, ax=panels, location="bottom", label="Coupling", aspect=30)
    bar.ax.set_xlim(left=max(0.0, bar.ax.get_xlim()[0]))  # No coupling is negative.
    bar.ax.locator_params(nbins=5)
