"""Digits as CSV: on each line a label and 784 pixels, with or without a header.

pandas parses the values, but the lines are found here: it detects no encoding, takes the separator
from a title line, and has no limit on a line's length.
"""

import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from audit.counts import counted
from audit.data import files
from audit.data.files import BadFileError
from audit.data.wrong_files import wrong_file

_SEPARATORS = ",;\t|"
_LABEL_HEADINGS = {"label", "labels", "class", "digit", "target", "y"}
_INDEX_HEADINGS = {"", "unnamed: 0", "index", "id"}
_HEAD_BYTES = 512
_MOST_LINES_ABOVE = 10
_LONGEST_LINE = 32_768
_LINES_AT_ONCE = 2_000
_BRIGHTEST = 255


class _Line(NamedTuple):
    number: int
    text: str


class _Layout(NamedTuple):
    separator: str
    columns: int
    label: int
    pixels: list[int]


def read_table(
    path: Path, pixels: int, classes: int, limit: int
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Each example's pixels, and the labels."""
    with files.open_content(path) as stream:
        head = stream.read(_HEAD_BYTES)
        encoding = json.detect_encoding(head)
        if re.search(r"\A\s*<|\0", head.decode(encoding, "ignore")):  # a web page, or no text
            raise BadFileError(wrong_file(path, "a CSV file"))
        stream.seek(0)
        lines = _filled_lines(io.TextIOWrapper(stream, encoding, errors="replace"))  # type: ignore[type-var]
        header = None
        for first in islice(lines, _MOST_LINES_ABOVE + 1):
            if _holds_values(first):
                break
            header = first
        else:
            if header and len(_cells(header)) >= pixels:
                raise BadFileError(f"has no examples with pixels from 0 to {_BRIGHTEST}")
            raise BadFileError(wrong_file(path, "a table of labels and pixels"))
        layout = _layout(header, first, pixels)
        lines, parts, count = chain([first], lines), [], 0
        while some := list(islice(lines, _LINES_AT_ONCE)):
            if (count := count + len(some)) > limit:
                raise BadFileError(f"has more than the limit of {limit:,} examples")
            parts.append(_values(some, layout, classes))
        table = np.concatenate(parts)
        labels, last = table[:, layout.label], table[:, -1]
        if not labels.any() and 0 < last.max() < classes:
            raise BadFileError(
                "seems to have its labels in the last column; put them first, or add a header "
                "that calls their column 'label'"
            )
    return np.ascontiguousarray(table[:, layout.pixels]), labels


def _filled_lines(text: io.TextIOBase) -> Iterator[_Line]:
    """Without the empty cells and rows that spreadsheets leave at the ends."""
    for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), start=1):
        if len(line) == _LONGEST_LINE:
            raise BadFileError(f"line {number:,} is longer than {_LONGEST_LINE:,} characters")
        if line.strip(f'{_SEPARATORS} "\n\x1a'):
            yield _Line(number, line.rstrip(f"{_SEPARATORS} \n"))


def _separator(line: _Line) -> str:
    return max(_SEPARATORS, key=line.text.count)


def _cells(line: _Line) -> list[str]:
    return [cell.strip(' "').lower() for cell in line.text.split(_separator(line))]


def _holds_values(line: _Line) -> bool:
    """Mostly, so that a slip does not make a header of an example. A header may count 0 to 784."""
    numbers = pd.to_numeric(pd.Series(_cells(line)), errors="coerce")
    return bool(numbers.between(0, _BRIGHTEST).mean() > 0.5)


def _layout(header: _Line | None, first: _Line, pixels: int) -> _Layout:
    width = len(_cells(first))
    headings = _cells(header) if header and len(_cells(header)) >= pixels else []
    columns = list(range(len(headings) or width))
    if len(columns) == pixels + 2 and headings and headings[0] in _INDEX_HEADINGS:
        del columns[0]
    if len(columns) != pixels + 1:
        unlabelled = ", so it has no labels" if len(columns) == pixels else ""
        raise BadFileError(
            f"line {header.number if header and headings else first.number:,} has "
            f"{counted(len(columns), 'column')}{unlabelled}; expected a label and {pixels} pixels"
        )
    label = next((n for n in columns if headings and headings[n] in _LABEL_HEADINGS), columns[0])
    in_order = _by_number([n for n in columns if n != label], headings)
    return _Layout(_separator(first), columns[-1] + 1, label, in_order)


def _by_number(columns: list[int], headings: list[str]) -> list[int]:
    """Headings such as "pixel12", or "1x12" for a row and a column, say where a pixel belongs."""
    places = {}
    for n in columns:
        if not (headings and (found := re.fullmatch(r"\D*(\d{1,4})(?:x(\d{1,4}))?", headings[n]))):
            return columns
        places[int(found[1]), int(found[2] or 0)] = n
    return [places[place] for place in sorted(places)] if len(places) == len(columns) else columns


def _values(lines: list[_Line], layout: _Layout, classes: int) -> NDArray[np.uint8]:
    for line in lines:
        if (width := line.text.count(layout.separator) + 1) != layout.columns:
            raise BadFileError(
                f"line {line.number:,} has {counted(width, 'column')}; expected {layout.columns}"
            )
    # Without quotes, one line is one row whatever it holds. A NUL would end its cell early.
    text = "\n".join(line.text for line in lines).replace('"', "").replace("\0", "?")
    cells = pd.read_csv(io.StringIO(text), sep=layout.separator, header=None, low_memory=False)
    for column in cells.select_dtypes(exclude="number"):
        cells[column] = pd.to_numeric(cells[column].astype(str), errors="coerce")
    values = cells.to_numpy(np.float64, copy=True)
    values[:, : min(layout.label, *layout.pixels)] = 0  # an index column
    most = np.full(layout.columns, _BRIGHTEST)
    most[layout.label] = classes - 1
    usable = (values >= 0) & (values <= most) & (values == values.round())
    if not usable.all():
        row, place = np.argwhere(~usable)[0]
        raise BadFileError(
            f"line {lines[row].number:,}, column {place + 1} is "
            f"{lines[row].text.split(layout.separator)[place][:24]!r}; "
            f"a {'label' if place == layout.label else 'pixel'} is a whole number "
            f"from 0 to {most[place]}"
        )
    return values.astype(np.uint8)
