"""The ids inside a figure's SVG, and the font in its PDF."""

import re
import zlib
from io import BytesIO

from fontTools.ttLib import TTFont

from audit.report.figures.canvas import canvas, exported


def svg(name, left=0.1):
    with canvas() as figure:
        figure.set_layout_engine("none")
        axes = figure.add_axes((left, 0.1, 0.8, 0.8))
        axes.plot([0, 1], "o")
        axes.axhspan(0.2, 0.4, hatch="/")
        return exported(name, figure).svg


def ids(text):
    return set(re.findall(r' id="([^"]+)"', text))


def test_rounding_in_the_layout_does_not_change_the_file():
    assert svg("a", 0.1) == svg("a", 0.1 + 1e-15)


def test_each_figure_refers_only_to_ids_of_its_own():
    first, second = svg("a"), svg("b")
    assert set(re.findall(r'(?:url\(|href=")#([^")]+)', first)) == ids(first) != set()
    assert not ids(first) & ids(second)


def test_a_pdf_has_the_glyphs_of_a_users_own_alphabet():
    with canvas() as figure:
        figure.add_subplot(title="Жλ")
        pdf = exported("a", figure).files["pdf"]
    assert set(re.findall(rb"/BaseFont /\w+\+([\w-]+)", pdf)) == {b"DejaVuSans"}


def test_a_pdf_joins_arabic_letters():
    with canvas() as figure:
        figure.add_subplot(title="\N{ARABIC LETTER BEH}" * 3)
        pdf = exported("a", figure).files["pdf"]
    streams = re.findall(rb"/Length1 .*?stream\n(.*?)endstream", pdf, re.DOTALL)
    glyphs = {name for s in streams for name in TTFont(BytesIO(zlib.decompress(s))).getGlyphOrder()}
    assert {"uniFE90", "uniFE91", "uniFE92"} <= glyphs  # Its final, initial and medial forms.
