import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image, ImageDraw
from scipy import ndimage

from audit.capsnet.prediction.handwriting import NoDigitError, as_mnist
from tests.capsnet.handwriting.on_paper import PAPERS, ink_on, ruling, several
from tests.capsnet.handwriting.pasted import STYLES, first_digits, painted

pytestmark = pytest.mark.slow

DIGITS, _ = first_digits(1000)


def likeness(prepared, digits):
    """Correlations, at the best of the shifts that rounding the centre of mass can cause."""
    flat = digits.reshape(-1, 784) / np.linalg.norm(digits.reshape(-1, 784), axis=1)[:, None]
    shifted = [np.roll(prepared, (y, x), (0, 1)).ravel() for y in (-1, 0, 1) for x in (-1, 0, 1)]
    return (flat @ np.array(shifted).T).max(axis=1) / np.linalg.norm(prepared)


def seven(side, width, at=(0, 0), page=None):
    picture = Image.new("L", page or (side, side), 255)
    points = np.array([[0.3, 0.2], [0.7, 0.2], [0.45, 0.8]]) * side + at
    ImageDraw.Draw(picture).line(points.ravel().tolist(), 0, width, "curve")
    return picture


def test_mnists_own_digits_are_left_nearly_as_they_are():
    prepared = np.array([as_mnist(Image.fromarray(digit)) for digit in DIGITS[:100]])
    assert (np.abs(prepared.astype(int) - DIGITS[:100]).max(axis=(1, 2)) <= 8).mean() > 0.85


@pytest.mark.parametrize("style", STYLES, ids=lambda style: style.__name__)
def test_a_pasted_digit_comes_back_as_itself_among_a_thousand(style):
    random = np.random.default_rng(0)
    for n in (0, 1, 3, 4, 8, 11, 18, 61):
        prepared = as_mnist(style(DIGITS[n], random))
        assert likeness(prepared, DIGITS).argmax() == n
        assert max(np.ptp(np.nonzero(prepared), axis=1)) + 1 == 20
        assert ndimage.center_of_mass(prepared) == pytest.approx((14, 14), abs=0.51)


@pytest.mark.parametrize("paper", PAPERS, ids=lambda paper: paper.__name__)
def test_a_digit_on_any_paper_comes_back_as_itself_among_a_thousand(paper):
    random = np.random.default_rng(0)
    chosen = (0, 1, 3, 4, 8, 11, 18, 61)
    found = [likeness(as_mnist(paper(DIGITS[n], random)), DIGITS).argmax() for n in chosen]
    assert found == list(chosen)


@pytest.mark.parametrize(
    "strokes",
    [
        [[(0, 0), (99, 0), (30, 159)]],
        [[(0, 0), (0, 90), (99, 90)], [(85, 0), (85, 159)]],
        [[(99, 0), (0, 0), (0, 70), (99, 80), (99, 159), (0, 159)]],
    ],
    ids=["7", "4", "5"],
)
def test_straight_strokes_along_the_edges_of_a_tight_crop_are_no_box(strokes):
    page = Image.new("L", (200, 260), 255)
    for points in strokes:
        ImageDraw.Draw(page).line([(x + 50, y + 50) for x, y in points], 0, 3)
    tight = page.crop((49, 49, 151, 211))
    assert likeness(as_mnist(tight), as_mnist(page)[None])[0] > 0.98


@pytest.mark.parametrize("spacing", [10, 16])
def test_fine_graph_paper_and_dotted_paper_are_no_part_of_the_digit(spacing):
    ink = ink_on((320, 320), DIGITS[1], 180, (70, 70))
    y, x = np.indices(ink.shape) % spacing
    for pattern in ((y == 3) | (x == 3), (abs(y - 4) < 2) & (abs(x - 4) < 2)):
        paper = np.asarray(painted(pattern * 1.0, [90, 160, 110], [250] * 3))
        assert likeness(as_mnist(painted(ink, [25, 35, 130], paper)), DIGITS).argmax() == 1


@pytest.mark.parametrize(
    ("digit", "side", "corner"), [(4, 45, (190, 60)), (5, 100, (40, 125))], ids=["small", "1 on 1"]
)
def test_a_second_digit_is_no_speck_and_no_piece_of_the_first(digit, side, corner):
    ink = ink_on((280, 280), DIGITS[2], 100, (40, 40)) + ink_on(
        (280, 280), DIGITS[digit], side, corner
    )
    with pytest.raises(NoDigitError, match="several digits"):
        as_mnist(painted(ink, [0] * 3, [255] * 3))


def test_several_digits_are_refused_however_they_stand():
    random = np.random.default_rng(0)
    for n in range(30):
        with pytest.raises(NoDigitError, match="several digits"):
            as_mnist(several(DIGITS[n:], random))


@pytest.mark.parametrize("turns", [[0], [0, 90]])
def test_ruled_paper_with_nothing_on_it_is_refused(turns):
    random = np.random.default_rng(0)
    for _ in range(8):
        with pytest.raises(NoDigitError):
            as_mnist(ruling((240, 300), random, turns))


def test_a_thin_line_or_a_small_digit_on_a_large_page_is_as_legible_as_any():
    bold = as_mnist(seven(200, 12))
    for picture in (seven(500, 1), seven(2000, 3), seven(50, 3, (2500, 100), (3000, 2000))):
        prepared = as_mnist(picture)
        assert likeness(prepared, bold[None])[0] > 0.9
        assert prepared.sum() == pytest.approx(bold.sum(), rel=0.3)


def test_a_frame_a_tables_edge_or_a_plots_axes_are_no_part_of_the_digit():
    framed, on_a_table = seven(200, 12), seven(200, 12)
    ImageDraw.Draw(framed).rectangle((10, 10, 190, 190), outline=0, width=3)
    on_a_table.paste(60, (0, 0, 200, 20))
    for picture in (framed, on_a_table):
        assert likeness(as_mnist(picture), as_mnist(seven(200, 12))[None])[0] > 0.99
    for colours in ("gray", "gray_r", "viridis"):
        figure, plot = Figure(), io.BytesIO()
        figure.add_subplot().imshow(DIGITS[4], cmap=colours)
        figure.savefig(plot)
        assert likeness(as_mnist(Image.open(plot)), DIGITS).argmax() == 4, colours


def test_a_plain_bar_is_a_one_and_not_a_card():
    picture = Image.new("L", (200, 200), 255)
    picture.paste(0, (90, 30, 115, 170))
    assert np.ptp(np.nonzero(as_mnist(picture)), axis=1).tolist() == [19, 3]


def test_a_picture_without_one_digit_is_refused():
    noise = np.random.default_rng(0).normal(200, 8, (90, 120, 3)).astype(np.uint8)
    shading = np.tile(np.linspace(120, 230, 300).astype(np.uint8), (200, 1))
    speck, empty_card = Image.new("L", (99, 99), 255), Image.new("L", (99, 99), 255)
    speck.paste(0, (50, 50, 52, 52))
    empty_card.paste(0, (20, 20, 70, 70))
    plain = [
        Image.new("L", size, grey) for size in ((1, 1), (900, 2), (28, 28)) for grey in (0, 255)
    ]
    unseen = painted(DIGITS[0] / 255, [0, 0, 0, 0], [255, 255, 255, 0])
    for picture in (*plain, *map(Image.fromarray, (noise, shading)), speck, empty_card, unseen):
        with pytest.raises(NoDigitError, match="blank"):
            as_mnist(picture)
    with pytest.raises(NoDigitError, match="several digits"):
        as_mnist(Image.fromarray(np.hstack(DIGITS[:3])))
