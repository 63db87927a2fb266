"""Figures made of pixels: test digits, and dynamic routing at work."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from audit.capsnet.analysis.observations import HardExample
from audit.capsnet.stored import CapsuleViews
from audit.data.single_images import Split
from audit.report.figures.canvas import COLOURS, MUTED, WIDTH
from audit.report.figures.plots import add_title

_ACROSS = 6
# Of a digit with its frame and two lines of text, in its own pixels.
_CELL_WIDTH, _CELL_HEIGHT, _FRAME = 40, 54, 2


def digits(figure: Figure, title: str, test: Split, examples: Sequence[HardExample]) -> None:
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


def routing(figure: Figure, title: str, views: CapsuleViews, names: Sequence[str]) -> None:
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
