"""Every trial's error in rising order, above the levels that it had."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from audit.report.figures.canvas import BAND, COLOURS, GRID, INK, PAPER
from audit.report.figures.plots import finish, log_scale
from audit.stats.designs import Row

_WIDTH, _ERRORS_HEIGHT = 6.2, 1.7
_LABEL_LENGTH = 34


class Specification(NamedTuple):
    row: Row
    last: float | None
    """None if it diverged."""
    best_test: float | None


def specification_curve(
    figure: Figure,
    title: str,
    factors: Sequence[str],
    trials: Sequence[Specification],
    beside: tuple[str, Sequence[float]] | None,
) -> None:
    """`beside` is a label, and other errors whose range is drawn as a band."""
    trials = sorted(trials, key=lambda trial: math.inf if trial.last is None else trial.last)
    labels = [textwrap.fill(label, _LABEL_LENGTH) for label in factors]
    height = len(labels) * (0.05 + 0.13 * max(label.count("\n") + 1 for label in labels))
    figure.set_size_inches(_WIDTH, _ERRORS_HEIGHT + height + 0.3)
    errors, levels = figure.subplots(2, sharex=True, height_ratios=[_ERRORS_HEIGHT, height])
    size = float(np.clip(170 / len(trials), 1, 4.5))

    last, best = (np.array([t[index] for t in trials], float) for index in (1, 2))
    legend: list[tuple[object, str]] = []
    (marks,) = errors.plot(last, "o", color=COLOURS[0], ms=size, mew=0)
    legend.append((marks, "last checkpoint"))
    # A diverged trial's earlier error would set the scale.
    if not np.isnan(best := np.where(np.isnan(last), np.nan, best)).all():
        (marks,) = errors.plot(best, "D", color=COLOURS[1], mfc=PAPER, ms=0.8 * size, zorder=1.5)
        legend.append((marks, "checkpoint picked on the test set"))
    if len(lost := np.flatnonzero(np.isnan(last))):
        top = errors.get_xaxis_transform()
        (marks,) = errors.plot(lost, [1] * len(lost), "x", color=INK, transform=top, clip_on=False)
        legend.append((marks, "diverged"))
    if beside:
        band = errors.axhspan(min(beside[1]), max(beside[1]), color=BAND, linewidth=0, zorder=0)
        legend.append((band, beside[0]))
    low, high = errors.dataLim.intervaly
    if 0 < 4 * low < high:
        log_scale(errors)
    errors.set_ylabel("Test error (%)")
    errors.grid(axis="y")

    switched = np.array([trial.row for trial in trials])
    levels.plot(*np.nonzero(~switched), "s", color=GRID, ms=size / 2, mew=0)
    (marks,) = levels.plot(*np.nonzero(switched), "s", color=INK, ms=size, mew=0)
    legend.append((marks, "the trial has this level"))
    levels.set_yticks(range(len(labels)), labels)
    levels.set(xticks=[], ylim=(len(labels) - 0.5, -0.5), xlabel="Trials, from the lowest error")
    levels.tick_params(axis="y", length=0)
    levels.spines[["left", "bottom"]].set_visible(False)
    finish(errors, title, legend, columns=2)
