"""Numbers, lists and names as the templates print them."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from jinja2.runtime import LoopContext
from markupsafe import Markup, escape

from audit.analysis.replications import reused
from audit.analysis.results import worker_seconds
from audit.counts import counted
from audit.durations import format_duration
from audit.report import anchors, commands
from audit.report.as_tables import latex_text
from audit.report.inventory import without_paths
from audit.seed_lists import named_seeds, seed_ranges
from audit.stats.estimators import ALPHA, Estimate
from audit.store.documents import fault

# Below this standard error, in points, two decimals would hide the interval.
_FINE_ERROR = 0.02


def number(value: float, digits: int = 2, signed: bool = False) -> str:
    """With a true minus sign, and none on what rounds to zero."""
    sign = "+" if signed and round(value, digits) > 0 else ""
    return sign + f"{value:z.{digits}f}".replace("-", "−")


def digits(found: Estimate) -> int:
    return 3 if 0 < (found.standard_error or 0) < _FINE_ERROR else 2


def bounds(found: Estimate, least: float, level: float = 1 - ALPHA) -> tuple[float, float] | None:
    """With two or three trials, a t interval can reach past what a percentage can be."""
    interval = found.interval(level)
    return (max(interval.low, least), min(interval.high, 100)) if interval else None


def count(amount: int, noun: str = "") -> str:
    return counted(amount, noun) if noun else f"{amount:,}"


def comma(loop: LoopContext) -> str:
    """What follows an item of a list in a sentence."""
    return "" if loop.last else " and " if loop.revindex == 2 else ", "


def listed(items: Iterable[object]) -> Markup:
    *others, last = list(map(escape, items)) or [Markup()]
    return Markup(" and ").join([Markup(", ").join(others), last] if others else [last])


def leading_number(text: str) -> tuple[str, str]:
    """Of a quoted figure such as "0.25±0.005" or "3.77 (2.7 elsewhere)", and the rest."""
    found = re.match(r"\d+\.\d+(?=±| \(|,? [a-z])", text)
    return (found[0], text[found.end() :]) if found else ("", text)


FILTERS: dict[str, Callable[..., Any]] = {
    "bounds": bounds,
    "comma": comma,
    "count": count,
    "digits": digits,
    "duration": format_duration,
    "fault": fault,
    "g": "{:g}".format,
    "latex": latex_text,
    "leading_number": leading_number,
    "listed": listed,
    "lower_first": lambda text: text[:1].lower() + text[1:],
    "named_seeds": named_seeds,
    "number": number,
    "seed_ranges": seed_ranges,
    "without_paths": without_paths,
    "reused": reused,
    "worker_time": lambda arms: format_duration(worker_seconds(arms)),
    # Where a number leads.
    "effect_anchor": anchors.effect_anchor,
    "seed_rows": anchors.seed_rows,
    "seeds_anchor": anchors.seeds_anchor,
    # The commands that make it.
    "report_protocol": commands.report_protocol,
    "reproduce_arm": commands.reproduce_arm,
    "reproduce_study": commands.reproduce_study,
    "run_protocol": commands.run_protocol,
}
