import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from audit.data.registry import DATASETS
from audit.probes.live_decoder import TOLERANCE, masked
from audit.report.build import write_report
from audit.report.capsules import drawing, render_capsule_page
from audit.store.evidence import Evidence
from audit.store.probes import INSPECTION
from implementations.models import SMALLNORB
from tests.data.synthetic import write_smallnorb
from tests.probes.commands import audit_json, worker
from tests.probes.files import (
    SMALL_CAPSNET,
    SMALL_MNIST,
    SMALL_MULTIMNIST,
    random_weights,
    write_saved,
)
from tests.report.browser import PHONE_WIDTH, tab  # noqa: F401

pytestmark = pytest.mark.slow

EXAMPLES = 80
MARKUP = "</dd><script>alert(1)</script>" + "x" * 200
# The rounding of the weights, and of a pixel to a byte.
GREY_LEVELS = 255 * TOLERANCE + 0.5


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """All four networks, and one without a decoder. The page is beside the records."""
    root = tmp_path_factory.mktemp("inspected")
    write_smallnorb(root / "norb", train=10, test=20)
    bare = replace(SMALL_MNIST, decoder="none", log_priors=False)
    for name, model, dataset, *options in [
        ("<b>dense", SMALL_MNIST, "mnist", "--note", MARKUP),
        ("pairs", SMALL_MULTIMNIST, "multimnist", "--no-live-decoder"),
        ("dynamic", SMALL_CAPSNET, "mnist"),
        ("bare", bare, "mnist", "--set", "coupling=uniform"),
        ("convolutional", SMALLNORB, "smallnorb", "--data-dir", root / "norb"),
    ]:
        path = write_saved(root / f"{name}.npz", model, dataset)
        audit_json("inspect", path, root, "--examples", EXAMPLES, *options)
    (root / "capsules.html").write_text(render_capsule_page(Evidence([root])), encoding="utf-8")
    return root


class Oracle:
    """What the backend's own, unrounded decoder draws for a row of the grid."""

    def __init__(self, model, dataset, directory=None):
        self.network = worker().build(model, random_weights(model))
        settings = DATASETS[dataset].settings_type(test_examples=EXAMPLES)
        images, self.labels = DATASETS[dataset].pipeline(directory, settings).views["test"].chunk(0)
        self.capsules = self.network.predict(images[:, 0])

    def picture(self, label, values, principal=False):
        own = self.capsules[self.labels[:, 0] == label, label].astype(float)
        axes = np.diag(own.std(axis=0, ddof=1))
        if principal:
            _, lengths, axes = np.linalg.svd(own - own.mean(axis=0), full_matrices=False)
            signs = np.sign([axis[np.abs(axis).argmax()] for axis in axes])
            axes *= (signs * lengths / np.sqrt(len(own) - 1))[:, None]
        vector = own.mean(axis=0) + sum(value * axes[n] for n, value in values.items())
        image = self.network.decode(masked(vector[None], [label], self.capsules.shape[1]))[0]
        return 255 * np.hstack(list(image.transpose(2, 0, 1)))


def section(page, name):
    return page.locator("section", has_text=f"{name}.npz")


def cell(part, row, column):
    return part.get_by_role("toolbar").nth(row).get_by_role("spinbutton").nth(column)


def pixels(part):
    canvas = part.locator("canvas[aria-busy=false]")
    read = "c => [c.height, [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]]"
    height, values = canvas.evaluate(read)
    return np.array(values[::4]).reshape(height, -1)


def values_in(part):
    read = "cells => cells.map(cell => cell.getAttribute('aria-valuenow'))"
    return part.get_by_role("spinbutton").evaluate_all(read)


def state_of(part):
    return values_in(part), pixels(part).tolist(), part.locator("form").inner_text()


def assert_redrawn(part, before, expected):
    """The picture is the expected one, and the one before would not have passed for it."""
    now = pixels(part)
    assert np.abs(now - expected).max() <= GREY_LEVELS < np.abs(before - expected).max() / 2
    return now


def test_keys_and_the_basis_switch_redraw_as_the_backend_does(store, tab):  # noqa: F811
    page, oracle = tab.open(store / "capsules.html"), Oracle(SMALL_MNIST, "mnist")
    part = section(page, "<b>dense")
    assert part.get_by_role("spinbutton").first.get_attribute("aria-valuemin") == "-2"
    assert part.get_by_role("spinbutton").count() == 10 * 16
    shown = pixels(part)

    cell(part, 7, 4).click()
    shown, before = assert_redrawn(part, shown, oracle.picture(7, {})), state_of(part)
    for key in ("Tab", "Tab", "Tab", "Shift+Tab"):
        page.keyboard.press(key)
        assert state_of(part) == before
    page.keyboard.press("Enter")
    shown = assert_redrawn(part, shown, oracle.picture(9, {}))

    cell(part, 2, 0).focus()
    for key in ("Tab", "ArrowRight", "End", "ArrowUp", "ArrowRight", "PageDown", "ArrowDown"):
        page.keyboard.press(key)
    by_keys = shown = assert_redrawn(part, shown, oracle.picture(3, {1: 2, 2: -1.1}))
    assert cell(part, 3, 2).get_attribute("aria-valuenow") == "-1.10"

    part.get_by_role("switch").check()
    shown = assert_redrawn(part, shown, oracle.picture(3, {}))
    cell(part, 3, 1).press("Home")
    assert_redrawn(part, shown, oracle.picture(3, {1: -2}, principal=True))
    part.get_by_role("switch").uncheck()
    assert np.array_equal(pixels(part), by_keys)
    part.get_by_role("button", name="Reset").click()
    assert_redrawn(part, by_keys, oracle.picture(3, {}))
    part.get_by_role("switch").check()
    assert set(values_in(part)) == {"0.00"}

    part = section(page, "convolutional")
    shown = pixels(part)
    cell(part, 4, 0).press("End")
    assert_redrawn(part, shown, Oracle(SMALLNORB, "smallnorb", store / "norb").picture(4, {0: 2}))
    assert tab.errors == []


def test_on_a_phone_it_fits_and_a_tap_chooses_and_a_swipe_scrolls(store, tab):  # noqa: F811
    page, oracle = tab.open(store / "capsules.html", PHONE_WIDTH), Oracle(SMALL_MNIST, "mnist")
    part = section(page, "<b>dense")
    shown = pixels(part)

    def middle(row, column):
        cell(part, row, column).scroll_into_view_if_needed()
        box = cell(part, row, column).bounding_box()
        return round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)

    x, y = middle(5, 7)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x, y - 45)
    page.mouse.up()
    page.mouse.move(x, y)
    shown = assert_redrawn(part, shown, oracle.picture(5, {7: 1.5}))

    cell(part, 1, 3).tap()
    shown = assert_redrawn(part, shown, oracle.picture(1, {}))
    part.get_by_role("slider").fill("1")
    assert_redrawn(part, shown, oracle.picture(1, {3: 1}))

    x, y = middle(8, 9)
    before, top = state_of(part), page.evaluate("scrollY")
    screen = page.context.new_cdp_session(page)
    moves = [("touchMove", [y - distance]) for distance in (30, 60, 90, 120)]
    for kind, heights in (("touchStart", [y]), *moves, ("touchEnd", [])):
        points = [{"x": x, "y": height} for height in heights]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    page.wait_for_function(f"() => scrollY > {top} + 60")
    assert state_of(part) == before

    assert "needs JavaScript" not in part.inner_text()
    assert MARKUP in part.inner_text()
    assert (tab.sideways_scroll(), tab.errors, tab.requests) == (0, [], [])


def test_where_the_decoder_cannot_run_it_says_why_and_shows_no_controls(store, tab):  # noqa: F811
    tab.page.add_init_script("delete window.DecompressionStream")
    part = section(tab.open(store / "capsules.html"), "<b>dense")
    part.get_by_text("This browser cannot run the live decoder").wait_for()
    assert not part.locator("form").is_visible()

    page = tab.page.context.browser.new_page(java_script_enabled=False)
    page.goto((store / "capsules.html").as_uri())
    part = section(page, "<b>dense")
    assert part.get_by_text("needs JavaScript").is_visible()
    assert not part.locator("form").is_visible()
    assert "Loading" not in part.inner_text()
    assert part.get_by_alt_text("Reconstruction", exact=True).first.is_visible()


def test_each_network_gets_what_applies_to_it(store):
    page = (store / "capsules.html").read_text(encoding="utf-8")
    parts = {re.search(r"(\w+)\.npz", part)[1]: part for part in page.split("<section")[1:]}

    def those_with(text):
        return {name for name, part in parts.items() if text in part}

    assert 'href="index.html"' in page
    assert those_with("(2 epochs), seed 0") == those_with("Standardised values") == set(parts)
    assert those_with("<canvas") == {"dense", "dynamic", "convolutional"}
    assert those_with("left out to save space") == {"pairs"}
    assert those_with("no decoder") == those_with("coupling=uniform") == {"bare"}
    assert those_with("not the official") == {"convolutional"}
    assert those_with("iteration 5") == {"dynamic"}
    assert those_with(">Log priors") == {"dense", "pairs", "convolutional"}
    assert parts["pairs"].count('"Reconstruction"') == 2 * parts["pairs"].count('"Input"') > 0
    assert not re.search(r"<b>|<script>alert|[ \"]nan\b", page)


def test_the_same_records_give_the_same_bytes(store, tmp_path):
    shutil.copytree(store / INSPECTION.folder, tmp_path / INSPECTION.folder)
    again = render_capsule_page(Evidence([tmp_path, store]))
    assert again.encode() == (store / "capsules.html").read_bytes()


def test_a_damaged_side_file_is_reported_and_the_page_still_builds(store, tmp_path):
    folder = shutil.copytree(store / INSPECTION.folder, tmp_path / INSPECTION.folder)
    for path in folder.glob("*.views.npz"):
        path.write_bytes(path.read_bytes()[:-9])
    evidence = Evidence([tmp_path])
    assert render_capsule_page(evidence).count("missing or damaged") == len(evidence.damaged) == 5


def test_without_inspections_there_is_no_page(tmp_path):
    assert render_capsule_page(Evidence([tmp_path])) is None


def test_drawing():
    assert drawing.histogram(np.array([0, 4, 4, 1])) == "M0 0V0H1V-40H3V-10H4V0z"
    assert drawing.strengths(np.array([0, 0.05, 0.5, 0.9]), 0.1) == pytest.approx(
        [-1, -0.5, 0.5, 1]
    )
    assert np.abs(drawing.strengths(np.full(3, 0.1, np.float32), 0.1)).max() < 0.01
    assert (drawing.number(-0.001), drawing.number(-0.25)) == ("0.00", "−0.25")


def test_the_report_gives_the_command_behind_each_inspection(store, tmp_path):
    write_report([store], tmp_path)
    commands = re.findall(r"(?m)^audit inspect .*", (tmp_path / "appendix.md").read_text())
    assert len(commands) == 5
    assert "(figures/dynamic-routing.svg)" in (tmp_path / "appendix.md").read_text()
    (without_decoder,) = (command for command in commands if "pairs.npz" in command)
    assert f"--examples {EXAMPLES} --no-live-decoder" in without_decoder
