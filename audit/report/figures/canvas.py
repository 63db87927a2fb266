"""Matplotlib's settings, and SVG that is small, repeatable and follows the page's colours."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree import ElementTree

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, MUTED, GRID, BAND, PAPER = "#1c2128", "#6b7480", "#e3e6ea", "#e8eef5", "#ffffff"
# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")

_PAGE_COLOURS = {
    INK: "ink",
    MUTED: "muted",
    GRID: "rule",
    BAND: "band",
    PAPER: "paper",
    COLOURS[0]: "accent",
}
_FONTS = "font-family: 'DejaVu Sans', Verdana, sans-serif"
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 8.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.facecolor": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "figure.facecolor": PAPER,
    "grid.color": GRID,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
}


@contextmanager
def canvas(name: str, width: float, height: float) -> Iterator[Axes]:
    """Ignores the user's matplotlibrc. `name` keeps the ids of one page's figures apart."""
    style = _STYLE | {"svg.hashsalt": name}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        # Text stays text, so a glyph that Matplotlib's font lacks is drawn by the browser.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure(figsize=(width, height), layout="constrained").add_subplot()


def to_svg(axes: Axes) -> str:
    figure, buffer = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    figure.savefig(
        buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    root = ElementTree.fromstring(buffer.getvalue())
    root.remove(root[0])  # A style sheet for "*", which would apply to the whole page.
    for element in root.iter():
        _simplify(element)
    root.set("xmlns", "http://www.w3.org/2000/svg")
    root.set("style", f"{_FONTS}; stroke-linejoin: round")
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _simplify(element: ElementTree.Element) -> None:
    element.tag, element.tail = _local(element.tag), None
    element.attrib = {_local(key): value for key, value in element.attrib.items()}
    if element.tag != "text":
        element.text = None
    if element.tag == "g":
        element.attrib.pop("id", None)
    for key in {"d", "x", "y"} & element.attrib.keys():
        rounded = re.sub(r"\d+\.\d+", lambda found: f"{float(found[0]):.1f}", element.attrib[key])
        element.set(key, " ".join(rounded.split()))
    if style := element.get("style"):
        element.set("style", re.sub(r"font-family: [^;]*;? ?", "", style))


def in_page_colours(svg: str) -> str:
    """For a figure inside the page, which then follows it into dark mode."""
    for colour, name in _PAGE_COLOURS.items():
        svg = re.sub(rf"(fill|stroke): {colour}", rf"\1: var(--{name})", svg)
    return svg


def _local(name: str) -> str:
    return name.rpartition("}")[2]
