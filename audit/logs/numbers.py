"""A column's cells as numbers, with a decimal point or a decimal comma."""

import math
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from audit.data.files import BadFileError
from audit.logs.tables import NOT_LOGGED, Cells

Values = NDArray[np.float64]

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+%?")


class Numbers(NamedTuple):
    values: Values
    """NaN where nothing was logged, and infinite where what was logged is not finite."""
    in_percent: bool = False
    """Whether they were written with the sign."""


def as_numbers(cells: Cells, column: str, separator: str) -> Numbers:
    if cells.dtype.kind in "fiu":
        return Numbers(cells.astype(np.float64))
    try:
        places, distinct = pd.factorize(cells)
    except TypeError:
        raise BadFileError(f"{column!r} holds lists, and not one number to a row") from None
    texts = ["".join(str(cell).replace("−", "-").split()) for cell in distinct]
    logged = [text for text in texts if text not in NOT_LOGGED]
    if commas := [text for text in logged if "," in text]:
        thousands = separator != ";" and all(map(_GROUPED.fullmatch, commas))
        if thousands or any("." in text for text in logged):
            raise BadFileError(
                f"in {column!r}, the comma of {commas[0]!r} could mark decimals or thousands; "
                "write all its numbers alike, without thousands"
            )
    signs = {text.endswith("%") for text in logged if any(map(str.isdigit, text))}
    if len(signs) > 1:
        raise BadFileError(f"{column!r} has percentages beside plain numbers; use one unit")
    values = np.array([*(_number(text, column) for text in texts), np.nan])
    return Numbers(values[places], True in signs)


def _number(text: str, column: str) -> float:
    if text in NOT_LOGGED:
        return math.nan
    try:
        value = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        raise BadFileError(f"{column!r} holds {text[:40]!r}, which is not a number") from None
    return value if math.isfinite(value) else math.inf
