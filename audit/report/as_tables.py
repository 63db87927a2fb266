"""A page's tables as files: CSV for a spreadsheet, and booktabs LaTeX for a paper."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import product
from xml.etree.ElementTree import Element

import pandas as pd

from audit.report import markup
from audit.report.latex_layout import lay_out

_FORMULA_START = r"^(?=\s*[=+\-@]|[\t\r])"
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")
# LaTeX's own characters, and those of ours that pdfLaTeX does not know.
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "−": "$-$",
        "√": r"$\surd$",
        "‖": r"$\|$",
        "≤": r"$\le$",
        "≥": r"$\ge$",
        "\u00a0": "~",
    }
)


def spreadsheet_text(text: str) -> str:
    """What would be taken for a formula gets an apostrophe in front."""
    return re.sub(_FORMULA_START, "'", text)


def latex_text(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", text.translate(_LATEX))


def as_csv(table: Element) -> str:
    """One value to a cell. Intervals, further numbers and words get columns, and lines get rows."""
    heading, *body = markup.rows(table)
    lines = [line for row in body for line in _lines(row)]
    columns = []
    for index, title in enumerate(heading):
        name, cells = spreadsheet_text(_text(title)), [_fields(line[index]) for line in lines]
        filled = dict.fromkeys(field for cell in cells for field, text in cell.items() if text)
        for field in sorted(filled, key=lambda field: (field != "", field == ": note")):
            columns.append([name + field, *(cell.get(field, "") for cell in cells)])
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(zip(*columns, strict=True))
    return file.getvalue()


def as_latex(table: Element) -> str:
    """It needs only the package booktabs, so a long table becomes one float for each page."""
    grid, caption = markup.rows(table), table.findall("caption")[0]
    layout = lay_out([list(map(_text, row)) for row in grid], _text(caption))
    cells = [[_latex(cell) for cell in row] for row in grid]
    if layout.shares:
        cells = [list(map(_wrapped, row, layout.shares)) for row in cells]
    (heading, *body), label = cells, f"tab:{table.attrib['name']}"
    text, kind = "% Needs \\usepackage{booktabs}.\n", "table*" if layout.wide else "table"
    title = f"\\caption{{{_latex(caption)}}}\n\\label{{{label}}}"
    for page in layout.pages:
        tabular = pd.DataFrame(body[page], columns=heading).to_latex(
            index=False, escape=False, column_format="l" * len(heading)
        )
        text += (
            f"\\begin{{{kind}}}\n\\centering\\{layout.size}\\setlength{{\\tabcolsep}}{{3pt}}\n"
            f"{title}\n{tabular}\\end{{{kind}}}\n"
        )
        title = rf"\tablename~\ref{{{label}}}, continued.\par\smallskip"
    return text


def _wrapped(cell: str, share: float) -> str:
    width = rf"\dimexpr{int(1000 * share) / 1000}\linewidth-2\tabcolsep\relax"
    return rf"\parbox[t]{{{width}}}{{\raggedright\strut {cell}\strut}}"


def _lines(row: list[Element]) -> Iterator[tuple[Element, ...]]:
    """The row again for each line of a cell that has several."""
    return product(*([part for part in c if markup.has_class(part, "line")] or [c] for c in row))


def _fields(cell: Element) -> dict[str, str]:
    def unless(*tags: str) -> str:
        return _text(cell, lambda child: "" if child.tag in tags else _plain(child))

    notes, fields = [_text(child) for child in cell.findall("small")], {}
    for number in cell.findall("data"):
        if "data-name" not in number.attrib:
            fields[""] = number.attrib["value"]
            fields |= {f": {end}": number.get(f"data-{end}", "") for end in ("low", "high")}
            notes.insert(0, unless("small", "data").strip(" ,:").removesuffix("±"))
    if cell.find("data") is None:
        text = unless("small")
        fields[""] = text if _NUMBER.fullmatch(text) else spreadsheet_text(text)
    named = cell.iterfind(".//data[@data-name]")
    fields |= {f": {number.attrib['data-name']}": number.attrib["value"] for number in named}
    return fields | {": note": spreadsheet_text("; ".join(filter(None, notes)))}


def _plain(element: Element) -> str:
    apart = element.tag == "small" or markup.has_class(element, "line")
    return f" {_text(element)} " if apart else _text(element)


def _text(
    element: Element, child: Callable[[Element], str] = _plain, text: Callable[[str], str] = str
) -> str:
    parts = (text(p) if isinstance(p, str) else child(p) for p in markup.texts(element))
    return re.sub(" +", " ", "".join(parts)).strip()


def _breaking_after_slashes(text: str) -> str:
    return re.sub(r"(?<=/)(?=\w)", r"\\allowbreak{}", latex_text(text))


def _latex(element: Element) -> str:
    if markup.has_class(element, "files") or markup.has_class(element, "command"):
        return ""
    inside = _text(element, _latex, _breaking_after_slashes)
    if element.tag == "small" and inside:
        return f" {{[}}{inside}] "
    if markup.has_class(element, "line"):
        return f" {inside} "
    style = {"b": r"\textbf", "code": r"\texttt"}.get(element.tag)
    if element.tag == "code" or markup.has_class(element, "cited"):
        inside = re.sub(r"(?<=[=:-])(?=\w)|(?<=\\_)", r"\\allowbreak{}", inside)
    return f"{style}{{{inside}}}" if style else inside
