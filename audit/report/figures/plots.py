"""The kinds of plot. Each takes plain numbers, and tells series apart by more than colour."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from audit.report.curves import Curve
from audit.report.figures.canvas import BAND, COLOURS, INK, MUTED, PAPER, WIDTH
from audit.stats.estimators import ALPHA, Estimate

_LABEL_LENGTH = 48
# In inches: of a plot without its title and key, and of each line of those.
_HEIGHT, _LINE = 2.25, 0.16
_DASHES = ("-", "--", "-.", ":", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)))
# Within a decade, by how many times its least value an axis spans at most.
_SCALE_CHARACTERS = 16  # Across a forest plot's axis on the page, at its narrowest.
_LOG_TICKS = {8: (1, 1.5, 2, 3, 4, 5, 7), 20: (1, 2, 3, 5), 300: (1, 2, 5), np.inf: (1,)}
_MARKERS = "osD^vP"


@dataclass(frozen=True)
class LabelledCurve:
    label: str
    curve: Curve
    behind: Sequence[Curve] = ()
    """Drawn faintly: the seeds of which `curve` is the mean."""
    joined: bool = True


@dataclass(frozen=True)
class Scale:
    """The axis of a forest plot, for the page's own drawing of it as well."""

    low: float
    high: float

    @classmethod
    def holding(cls, estimates: Sequence[Estimate], margin: float | None) -> "Scale":
        ends = [end for found in estimates for end in _ends(found)]
        ends += [-(margin or 0), margin or 0]
        return cls(min(ends), max(ends)) if any(ends) else cls(-1, 1)

    @property
    def ticks(self) -> list[float]:
        """As many as leave their labels apart."""
        for bins in (5, 3, 2):
            found = MaxNLocator(bins, steps=[1, 2, 5, 10]).tick_values(self.low, self.high)
            ticks = [round(float(t), 10) or 0.0 for t in found if self.low <= t <= self.high]
            room = _SCALE_CHARACTERS * (found[1] - found[0]) / (self.high - self.low)
            if all(len(f"{tick:g}") <= room for tick in ticks):
                return ticks
        # Zero has its line, so the outer two can stand without it.
        return [ticks[0], ticks[-1]] if ticks[2:] else [0.0]

    def place(self, value: float) -> str:
        """With room at both ends for a tick's label."""
        return f"{8 + 84 * (value - self.low) / (self.high - self.low):.1f}%"


def forest(
    figure: Figure,
    title: str,
    rows: Sequence[tuple[str, Estimate, bool]],
    margin: float | None,
    inner: float | None,
    basis: str,
) -> None:
    """A row's flag says whether its direction is shown. The interval at `inner` is drawn thick."""
    labels = [wrapped(label) for label, _, _ in rows]
    figure.set_size_inches(6.2, 0.9 + (0.09 + 0.14 * max(map(_lines, labels))) * len(rows))
    axes, key = figure.add_subplot(), {}
    axes.axvline(0, color=MUTED, linewidth=0.8)
    for place, (_, found, shown) in enumerate(rows):
        colour = COLOURS[1] if shown else COLOURS[0]
        axes.plot(_ends(found), [place, place], color=colour, linewidth=1.2)
        if inner:
            axes.plot(_ends(found, inner), [place] * 2, color=colour, lw=3, solid_capstyle="butt")
        marker, face = ("D", colour) if shown else ("o", PAPER)
        meaning = "mean: a detectable change" if shown else "mean: no detectable change"
        (key[meaning],) = axes.plot(found.mean, place, marker, color=colour, mfc=face, ms=5)
    legend: list[tuple[object, str]] = [(mark, meaning) for meaning, mark in sorted(key.items())]
    legend.append((Line2D([], [], color=INK, linewidth=1.2), f"95 % interval {basis}"))
    if inner:
        meaning = f"{100 * inner:g} % interval: negligible if in the band"
        legend.append((Line2D([], [], color=INK, linewidth=3), meaning))
    if margin:
        band = axes.axvspan(-margin, margin, color=BAND, linewidth=0, zorder=0)
        legend.append((band, f"our margin, ±{margin:g} points"))
    axes.set_yticks(range(len(rows)), labels)
    axes.grid(axis="y")
    _in_rows(axes, len(rows), "Change in test error (points)")
    finish(axes, title, legend, columns=2)


def strip(figure: Figure, title: str, rows: Mapping[str, Sequence[float]]) -> None:
    labels = list(map(wrapped, rows))
    row_height = 0.32 * max(map(_lines, labels))
    figure.set_size_inches(WIDTH, 0.85 + row_height * len(rows))
    axes = figure.add_subplot(yticks=[])
    for place, (label, values) in enumerate(zip(labels, rows.values(), strict=True)):
        spread = np.linspace(0, 0.36, len(values) + 2)[1:-1]
        axes.plot(values, place + spread, "o", color=COLOURS[0], ms=3, mew=0, alpha=0.65)
        axes.plot([fmean(values)] * 2, [place - 0.04, place + 0.4], color=INK, linewidth=1.3)
        axes.text(0, place - 0.14, label, transform=axes.get_yaxis_transform())
    axes.grid(axis="x")
    _in_rows(axes, len(rows), "Test error at the last checkpoint (%)")
    finish(axes, f"{title}. A point is one seed, and a bar the mean.", [])


def against_claim(
    figure: Figure,
    title: str,
    claim: tuple[float, float],
    planned: int,
    runs: Sequence[tuple[LabelledCurve, Estimate]],
) -> None:
    """Each seed's error over the claim and its margin, with the means on the right."""
    figure.set_size_inches(WIDTH, _HEIGHT)
    axes, (value, margin) = figure.add_subplot(), claim
    seeds = max([planned, *(int(seed) + 1 for trace, _ in runs for seed in trace.curve)])
    band = axes.axhspan(value - margin, value + margin, color=BAND, linewidth=0, zorder=0)
    line = axes.axhline(value, color=INK, linewidth=1)
    legend: list[tuple[object, str]] = [((band, line), f"the paper's {value:g} %, and our margin")]
    for index, (trace, found) in enumerate(runs[: len(COLOURS)]):
        # Side by side, as two rules often pick the same checkpoint.
        aside = 0.6 * ((index + 0.5) / len(runs) - 0.5)
        dodged = replace(trace, curve={seed + aside: y for seed, y in trace.curve.items()})
        legend.append((_draw(axes, index, dodged), trace.label))
        at = seeds * (1.05 + 0.16 * (index + 0.5) / len(runs)) - 0.5
        axes.plot([at, at], np.clip(_ends(found), 0, 100), color=COLOURS[index], linewidth=1.6)
        axes.plot(at, found.mean, _MARKERS[index], color=COLOURS[index], mfc=PAPER, ms=5)
    if not runs:
        axes.text(0.43, 0.85, "no seed yet", color=MUTED, ha="center", transform=axes.transAxes)
    low, high = axes.get_ylim()
    axes.set_ylim(max(0, min(low, value - 2 * margin)), max(high, value + 2 * margin))
    if (points := [y for trace, _ in runs for y in trace.curve.values()]) and max(
        points
    ) > 4 * value:
        axes.set_ylim(
            min(y for y in (value - 2 * margin, value, *points) if y > 0) / 1.2, 1.3 * max(points)
        )
        log_scale(axes)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=True).tick_values(0, max(1, seeds - 1))
    labels = {tick: f"{tick:g}" for tick in ticks if 0 <= tick < seeds} | {
        1.13 * seeds - 0.5: "mean"
    }
    axes.set_xticks(list(labels), list(labels.values()))
    axes.axvline(1.03 * seeds - 0.5, color=MUTED, linewidth=0.6)
    axes.set(xlim=(-0.5 - 0.02 * seeds, 1.23 * seeds - 0.5), xlabel="Seed", ylabel="Test error (%)")
    finish(axes, title, legend)


def lines(
    figure: Figure,
    labels: tuple[str, str, str],
    traces: Sequence[LabelledCurve],
    *,
    logarithmic: bool = False,
    stop: float | None = None,
) -> None:
    """`labels` are the title and the two axes'. Those beyond the number of colours are grey.

    An empty trace only keeps its colour unused.
    """
    drawn = {index: trace for index, trace in enumerate(traces) if trace.curve}
    figure.set_size_inches(WIDTH, _HEIGHT)
    axes, legend = figure.add_subplot(xlabel=labels[1], ylabel=labels[2]), {}
    for index, trace in drawn.items():
        label = trace.label if index < len(COLOURS) else "others"
        legend[min(index, len(COLOURS))] = _draw(axes, index, trace), label
    if stop is not None:
        axes.axvline(stop, color=INK, linewidth=1, linestyle=":")
        axes.text(stop, 0.03, " budget stops", transform=axes.get_xaxis_transform())
    low, high = axes.dataLim.intervaly
    if logarithmic and 0 < 4 * low < high:
        log_scale(axes)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True))
    axes.grid(axis="y")
    finish(axes, labels[0], list(legend.values()))


def _draw(axes: Axes, index: int, trace: LabelledCurve) -> Line2D:
    def plot(curve: Curve, **style: object) -> Line2D:
        return axes.add_line(Line2D(list(curve), list(curve.values()), **style))  # type: ignore[arg-type]

    if index >= len(COLOURS):
        line = plot(trace.curve, color=MUTED, linewidth=0.6, alpha=0.6, zorder=1)
    elif trace.joined and len(trace.curve) > 1:
        line = plot(trace.curve, color=COLOURS[index], linestyle=_DASHES[index], linewidth=1.5)
    else:
        line = plot(trace.curve, color=COLOURS[index], ls="", marker=_MARKERS[index], ms=4.5, mew=0)
    for faint in trace.behind:
        plot(faint, color=line.get_color(), linewidth=0.5, alpha=0.2, zorder=1)
    axes.autoscale_view()
    return line


def _ends(found: Estimate, level: float = 1 - ALPHA) -> list[float]:
    interval = found.interval(level)
    return [max(interval.low, -100), min(interval.high, 100)] if interval else [found.mean] * 2


def log_scale(axes: Axes) -> None:
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    subs = next(subs for span, subs in _LOG_TICKS.items() if high < span * low)
    axes.yaxis.set_major_locator(LogLocator(subs=subs))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _in_rows(axes: Axes, rows: int, x_label: str) -> None:
    axes.set(ylim=(rows - 0.4, -0.6), xlabel=x_label)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def add_title(figure: Figure, title: str) -> None:
    """Whole, and with the budget, so that the figure's file can be shown alone."""
    text = textwrap.fill(title, int(14 * figure.get_figwidth()))
    figure.suptitle(text, x=0.01, ha="left", fontsize=8.5, color=MUTED)
    figure.set_figheight(figure.get_figheight() + _LINE * _lines(text))


def finish(axes: Axes, title: str, legend: Sequence[tuple[object, str]], columns: int = 1) -> None:
    figure = axes.get_figure(root=True)
    assert figure is not None
    add_title(figure, title)
    if legend:
        handles, labels = zip(*((mark, wrapped(label)) for mark, label in legend), strict=True)
        figure.legend(
            handles,
            labels,
            loc="outside lower left",
            ncols=columns,
            handlelength=2.4,
            labelspacing=0.3,
        )
        lines = math.ceil(sum(map(_lines, labels)) / columns)
        figure.set_figheight(figure.get_figheight() + _LINE * lines)


def wrapped(label: str) -> str:
    return textwrap.fill(label, _LABEL_LENGTH)


def _lines(text: str) -> int:
    return text.count("\n") + 1
