"""Fits a table to the article class, by counting characters: its type, columns and pages.

With tabulary or xltabular, long words overrun their cells, and longtable fails in two columns.
"""

import re
import textwrap
from dataclasses import dataclass
from typing import NamedTuple


class _Room(NamedTuple):
    characters: int
    lines: int


# About so much fills a line and a page, with some left for the rules and for wide letters.
_ROOM = {"small": _Room(76, 42), "footnotesize": _Room(84, 48), "scriptsize": _Room(92, 57)}
_NARROW_CHARACTERS = 48  # in one of a paper's two columns
_CAPTION_CHARACTERS = 60
_LONGEST_WORD = 24
_MANY_ROWS = 14


@dataclass(frozen=True)
class TableLayout:
    size: str
    shares: list[float]
    """Each column's share of the line. Empty if the table fits without wrapping."""
    pages: list[slice]
    """The rows of the body on each page, since LaTeX cuts off a float that is taller."""
    wide: bool
    """Whether it must span both columns of a paper that has two."""


def lay_out(rows: list[list[str]], caption: str) -> TableLayout:
    """The first row is the heading, which every page repeats."""
    columns = list(zip(*rows, strict=True))
    whole = [max(map(len, column)) + 2 for column in columns]
    size, shares = _columns(columns, whole)
    heading, *body = (_lines(row, shares, _ROOM[size].characters) for row in rows)
    starts, used = [0], heading + len(textwrap.wrap(caption, _CAPTION_CHARACTERS))
    for index, lines in enumerate(body):
        if index and used + lines > _ROOM[size].lines:
            starts, used = [*starts, index], heading + 1
        used += lines
    pages = list(map(slice, starts, [*starts[1:], len(body)]))
    return TableLayout(size, shares, pages, wide=sum(whole) > _NARROW_CHARACTERS)


def _columns(columns: list[tuple[str, ...]], whole: list[int]) -> tuple[str, list[float]]:
    if sum(whole) <= _ROOM["small"].characters:
        return "small", []
    # A column needs its longest word, which may be bold, and gets some of the rest by its length.
    words = [max(map(len, re.split(r"[ =_/-]", " ".join(column)))) for column in columns]
    least = [1.2 * min(length, _LONGEST_WORD) + 2 for length in words]
    sizes = list(_ROOM)[len(columns[0]) > _MANY_ROWS :]
    size = next((s for s in sizes if 1.15 * sum(least) <= _ROOM[s].characters), sizes[-1])
    wants = [max(1, length - own) ** 0.6 for length, own in zip(whole, least, strict=True)]
    spare = max(0, _ROOM[size].characters - sum(least)) / sum(wants)
    widths = [own + spare * want for own, want in zip(least, wants, strict=True)]
    return size, [width / sum(widths) for width in widths]


def _lines(row: list[str], shares: list[float], characters: int) -> int:
    widths = (max(1, int(share * characters) - 2) for share in shares)
    return max([1, *map(len, map(textwrap.wrap, row, widths))])
