"""The three kinds of plot. Each takes plain numbers, and tells series apart by more than colour."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from audit.analysis.estimators import Estimate
from audit.report.document import Picture
from audit.report.figures.canvas import BAND, COLOURS, INK, MUTED, PAPER, canvas, to_svg

_LABEL_LENGTH = 32
_ROW_HEIGHT = 0.23
_DASHES = ("-", "--", "-.", ":", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)))
_MARKERS = "osD^vP"


@dataclass(frozen=True)
class ForestRow:
    label: str
    estimate: Estimate
    shown: bool
    """Whether the effect's direction is shown."""


@dataclass(frozen=True)
class Curve:
    x: Sequence[float]
    y: Sequence[float]


@dataclass(frozen=True)
class Series:
    label: str
    curve: Curve
    behind: Sequence[Curve] = ()
    """Drawn faintly: the seeds of which `curve` is the mean."""
    joined: bool = True


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    """Those beyond the number of colours are grey. An empty one only keeps its colour unused."""
    logarithmic: bool = False
    stop: float | None = None


def forest(name: str, title: str, rows: Sequence[ForestRow], margin: float | None) -> Picture:
    with canvas(name, 5.2, 0.95 + _ROW_HEIGHT * len(rows)) as axes:
        if margin:
            axes.axvspan(-margin, margin, color=BAND, linewidth=0, zorder=0)
        axes.axvline(0, color=MUTED, linewidth=0.8)
        for place, row in enumerate(rows):
            colour = COLOURS[1] if row.shown else COLOURS[0]
            if bounds := row.estimate.interval():
                ends = np.clip([bounds.low, bounds.high], -100, 100)
                axes.plot(ends, [place, place], color=colour, linewidth=1.6)
            marker, face = ("D", colour) if row.shown else ("o", PAPER)
            axes.plot(row.estimate.mean, place, marker, color=colour, mfc=face, markersize=5)
        _label_rows(axes, title, [row.label for row in rows], "Change in test error (points)")
        return Picture(name, "Forest plot of each arm's effect on test error", to_svg(axes))


def strip(name: str, title: str, rows: dict[str, list[float]]) -> Picture:
    with canvas(name, 5.2, 0.95 + _ROW_HEIGHT * len(rows)) as axes:
        for place, values in enumerate(rows.values()):
            spread = np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
            axes.plot(values, place + spread, "o", color=COLOURS[0], ms=3, mew=0, alpha=0.65)
            axes.plot([fmean(values)] * 2, [place - 0.38, place + 0.38], color=INK, linewidth=1.3)
        _label_rows(axes, title, list(rows), "Test error at the last checkpoint (%)")
        return Picture(name, "Each seed's test error, by arm", to_svg(axes))


def lines(name: str, chart: Chart) -> Picture:
    drawn = {index: series for index, series in enumerate(chart.series) if series.curve.x}
    with canvas(name, 3.7, 2.5 + 0.17 * min(len(drawn), len(COLOURS) + 1)) as axes:
        legend = {}
        for index, series in drawn.items():
            label = _short(series.label) if index < len(COLOURS) else "other arms"
            legend[min(index, len(COLOURS))] = _draw(axes, index, series), label
        if chart.stop is not None:
            axes.axvline(chart.stop, color=INK, linewidth=1, linestyle=":")
            place = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
            axes.annotate("budget stops", (chart.stop, 0.03), (3, 0), **place)  # type: ignore[arg-type]
        if chart.logarithmic:
            _logarithmic(axes)
        axes.set(title=chart.title, xlabel=chart.x_label, ylabel=chart.y_label)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
        axes.grid(axis="y")
        handles, labels = zip(*legend.values(), strict=True)
        axes.figure.legend(
            handles, labels, loc="outside lower left", handlelength=2.8, labelspacing=0.3
        )
        return Picture(name, f"{chart.title}: {chart.y_label} by {chart.x_label}", to_svg(axes))


def _draw(axes: Axes, index: int, series: Series) -> Line2D:
    curve = series.curve
    if index >= len(COLOURS):
        return axes.plot(curve.x, curve.y, color=MUTED, linewidth=0.6, alpha=0.6, zorder=1)[0]
    colour = COLOURS[index]
    for faint in series.behind:
        axes.plot(faint.x, faint.y, color=colour, linewidth=0.5, alpha=0.2, zorder=1)
    if series.joined and len(curve.x) > 1:
        return axes.plot(curve.x, curve.y, color=colour, linestyle=_DASHES[index], linewidth=1.5)[0]
    return axes.plot(curve.x, curve.y, _MARKERS[index], color=colour, markersize=4.5)[0]


def _logarithmic(axes: Axes) -> None:
    low, high = axes.dataLim.intervaly
    if low > 0 and high > 4 * low:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())


def _label_rows(axes: Axes, title: str, labels: list[str], x_label: str) -> None:
    # The title holds the budget, so that the figure's file can be shown alone.
    axes.figure.suptitle(textwrap.fill(title, 72), x=0.01, ha="left", fontsize=8.5, color=MUTED)
    axes.set_yticks(range(len(labels)), map(_short, labels))
    axes.set(ylim=(len(labels) - 0.4, -0.6), xlabel=x_label)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="y")


def _short(label: str) -> str:
    return label if len(label) <= _LABEL_LENGTH else f"{label[: _LABEL_LENGTH - 1]}…"
