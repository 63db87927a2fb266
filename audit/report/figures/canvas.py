"""Matplotlib's settings, and files that are small, repeatable and follow the page's colours."""

import io
import re
import string
import unicodedata
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import matplotlib.style
from fontTools import subset
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont
from matplotlib.text import Text
from PIL import Image

FORMATS = ("svg", "pdf", "png")
WIDTH = 3.7
"""In inches: a column of a paper, and a phone's screen without shrinking."""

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
_DOTS_AN_INCH = 200
_USUAL_CHARACTERS = frozenset(string.printable + "±→\N{MINUS SIGN}")
_FONTS = "font-family: 'DejaVu Sans', Verdana, sans-serif"
_STYLE = {
    "svg.fonttype": "none",
    # TrueType, since publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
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


@dataclass(frozen=True)
class Picture:
    name: str
    """Of its files. Made by us, never from a user's text."""
    files: dict[str, bytes]
    """By suffix."""

    @property
    def svg(self) -> str:
        return self.files["svg"].decode()


def drawn(name: str, plot: Callable[..., None], /, *args: object, **kwargs: object) -> Picture:
    with canvas() as figure:
        plot(figure, *args, **kwargs)
        return exported(name, figure)


@contextmanager
def canvas() -> Iterator[Figure]:
    """Ignores the user's matplotlibrc."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # In SVG, text stays text, so a glyph that Matplotlib's font lacks is drawn by the browser.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield FigureCanvasAgg(Figure(dpi=_DOTS_AN_INCH, layout="constrained")).figure


def exported(name: str, figure: Figure) -> Picture:
    """The same figure gives the same bytes: no file holds a date."""
    if layout := figure.get_layout_engine():  # Once for all formats.
        layout.execute(figure)
    figure.set_layout_engine(None)
    # First, while the canvas still knows the size of each text.
    pixels, size = figure.canvas.print_to_buffer()  # type: ignore[attr-defined]
    svg, pdf, png = io.BytesIO(), io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    # A palette makes the file a third of the size.
    image = Image.frombytes("RGBA", size, pixels).convert("RGB")
    image = image.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    image.save(png, "PNG", dpi=(_DOTS_AN_INCH, _DOTS_AN_INCH))
    with _small_font(figure):
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    contents = (_small_svg(name, svg.getvalue()).encode(), pdf.getvalue(), png.getvalue())
    return Picture(name, dict(zip(FORMATS, contents, strict=True)))


@contextmanager
def _small_font(figure: Figure) -> Iterator[None]:
    """A PDF embeds part of its font. To cut that from the whole font takes longer than drawing."""
    texts = [text for text in figure.findobj(Text) if text.get_text()]
    characters = _USUAL_CHARACTERS.union(*(text.get_text() for text in texts))
    fonts = [text.get_fontproperties() for text in texts]
    with TemporaryDirectory() as folder:
        for font, whole in zip(fonts, list(map(findfont, fonts)), strict=True):
            if not (small := Path(folder, Path(whole).name)).exists():
                small.write_bytes(_font_with(characters, whole))
            font.set_file(small)
        yield


@lru_cache(maxsize=8)
def _font_with(characters: frozenset[str], path: str) -> bytes:
    options = subset.Options(glyph_names=True, legacy_kern=True)
    options.drop_tables += ["FFTM", "MATH"]
    # These are slow to cut, and only loose accents and scripts that join their letters need them.
    if not any(unicodedata.category(character) in ("Mn", "Lo") for character in characters):
        options.drop_tables += ["GDEF", "GPOS", "GSUB"]
    subsetter, content = subset.Subsetter(options), io.BytesIO()
    subsetter.populate(unicodes=map(ord, characters))
    with subset.load_font(path, options) as font:
        subsetter.subset(font)
        font.save(content)
    return content.getvalue()


def _small_svg(name: str, svg: bytes) -> str:
    # XML cannot hold the control characters that a label may.
    root = ElementTree.fromstring(re.sub(rb"[\0-\x08\x0b\x0c\x0e-\x1f]", b"?", svg))
    root.remove(root[0])  # A style sheet for "*", which would apply to the whole page.
    for element in root.iter():
        _simplify(element)
    _number_ids(name, root)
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


def _number_ids(name: str, root: ElementTree.Element) -> None:
    """Matplotlib's ids hash unrounded coordinates, which differ between processors.

    `name` keeps the ids of one page's figures apart.
    """
    prefix = f"f{zlib.crc32(name.encode()):x}"
    named = root.iterfind(".//*[@id]")
    ids = {element.attrib["id"]: f"{prefix}-{n}" for n, element in enumerate(named)}
    for element in root.iter():
        for key in {"id", "href", "clip-path", "style"} & element.attrib.keys():
            value = re.sub(r"\w+", lambda word: ids.get(word[0], word[0]), element.attrib[key])
            element.set(key, value)


def in_page_colours(svg: str) -> str:
    """For a figure inside the page, which then follows it into dark mode."""
    for colour, name in _PAGE_COLOURS.items():
        svg = re.sub(rf"(fill|stroke): {colour}", rf"\1: var(--{name})", svg)
    return svg


def _local(name: str) -> str:
    return name.rpartition("}")[2]
