import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from audit.capsnet.capsule_page import drawing, render_capsule_page
from audit.capsnet.probes.live_decoder import TOLERANCE, masked
from audit.capsnet.stored import INSPECTION, VIEWS
from audit.data.registry import DATASETS
from audit.report.build import write_report
from audit.report.filters import number
from audit.store.archives import pack_arrays
from audit.store.evidence import Evidence
from audit.store.record import RECORD, Evaluation
from audit.store.store import Store
from implementations.models import SMALLNORB
from tests.capsnet.commands import audit_json, worker
from tests.capsnet.files import (
    SMALL_CAPSNET,
    SMALL_MNIST,
    SMALL_MULTIMNIST,
    random_weights,
    write_saved,
)
from tests.data.synthetic import write_smallnorb
from tests.report import made_up
from tests.report.browser import PHONE_WIDTH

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


def test_keys_and_the_basis_switch_redraw_as_the_backend_does(store, tab):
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


def test_on_a_phone_it_fits_and_a_tap_chooses_and_a_swipe_scrolls(store, tab):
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


# Scrolls past the decoder, and notes how much of the picture shows whenever a control can be hit.
SCROLL_PAST = """form => {
  const canvas = form.querySelector("canvas"), seen = new Map();
  const controls = form.querySelectorAll("input, button, [role=spinbutton]:last-child");
  const { top, bottom } = form.getBoundingClientRect(), start = scrollY;
  for (let y = top - innerHeight; y < bottom; y += 10) {
    scrollTo(0, start + y);
    const picture = canvas.getBoundingClientRect();
    const shown = Math.min(picture.bottom, innerHeight) - Math.max(picture.top, 0);
    for (const control of [...controls].filter(onTop)) {
      seen.set(control, Math.min(seen.get(control) ?? 1, onTop(canvas) * shown / picture.height));
    }
  }
  return [...controls].map(control => seen.get(control) ?? 0);
}"""
ON_TOP = """window.onTop = element => {
  const { x, y, width, height } = element.getBoundingClientRect();
  return document.elementFromPoint(x + width / 2, y + height / 2) === element;
}"""


@pytest.mark.parametrize(("width", "height"), [(PHONE_WIDTH, 664), (320, 480), (844, 340)])
def test_on_a_phone_the_picture_is_in_view_with_every_control(store, tab, width, height):
    tab.page.add_init_script(ON_TOP)
    page = tab.open(store / "capsules.html")
    page.set_viewport_size({"width": width, "height": height})
    for name, classes in (("<b>dense", 10), ("convolutional", 5)):
        part = section(page, name)
        pixels(part)
        assert part.locator("form").evaluate(SCROLL_PAST) == pytest.approx([1] * (classes + 3))

        part.get_by_role("button", name="Reset").focus()
        for _ in range(classes + 2):
            page.keyboard.press("Shift+Tab")
            assert page.evaluate("onTop(document.activeElement)")
            assert part.locator("canvas").evaluate("canvas => onTop(canvas)")
    assert tab.sideways_scroll() == 0


def test_where_the_decoder_cannot_run_it_says_why_and_shows_no_controls(store, tab):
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
    assert those_with(">Self-attention routing<") == {"dense", "pairs", "convolutional"}
    assert re.findall(r'href="#(.*?)"', page) == re.findall(r' id="(.*?)"', page)
    assert those_with(">Log priors") == {"dense", "pairs", "convolutional"}
    assert parts["pairs"].count('"Reconstruction"') == 2 * parts["pairs"].count('"Input"') > 0
    assert not re.search(r"<b>|<script>alert|[ \"]nan\b", page)


def inspected(store, name):
    """The inspection of that file, and its arrays."""
    evidence = Evidence([store])
    (found,) = (f for f in evidence.all(INSPECTION) if name in f.value.subject.weights.name)
    return found.value, dict(evidence.attachment(found, VIEWS))


def page_of(root, inspection, arrays, **weights):
    """With those facts of the weights file changed."""
    subject = inspection.subject
    subject = subject.model_copy(update={"weights": subject.weights.model_copy(update=weights)})
    inspection = inspection.model_copy(update={"subject": subject})
    Store(root).write(INSPECTION, subject.key(), inspection, {VIEWS: pack_arrays(arrays)})
    return render_capsule_page(Evidence([root]))


def element(page, name):
    return re.search(rf'(?s)<(\w+) class="{name}".*?</\1>', page)[0]


def data_in(markup):
    return re.findall(r"<data>(.*?)</data>", markup)


@pytest.mark.parametrize(
    ("step", "held_out", "rules", "figures"),
    [
        (20, (1, 2, 2, 2), "best-test", ["4", "7.00"]),
        (10, (1, 2, 2, 2), "best-validation", ["4"]),
        (20, (2, 1, 2, 2), "best-test best-validation", ["4"]),
        (40, (1, 2, 2, 2), "last", ["4"]),
        (30, (1, 2, 2, 2), "", []),
    ],
)
def test_the_record_says_which_rules_pick_the_step(store, tmp_path, step, held_out, rules, figures):
    inspection, arrays = inspected(store, "dense")
    steps = (10, 20, 30, 40)
    trial = inspection.subject.weights.trial
    trial = trial.model_copy(update={"steps": steps[-1], "evaluation_steps": steps})
    unknown = element(page_of(tmp_path, inspection, arrays, trial=trial, step=step), "checkpoint")
    assert 'data-rules=""' in unknown
    assert "unknown" in unknown

    outcomes = [made_up.outcome(range(errors), 100) for errors in range(10)]
    evaluations = [
        Evaluation(step=at, views={"test": outcomes[test], "validation": outcomes[validation]})
        for at, test, validation in zip(steps, (9, 3, 3, 7), held_out, strict=True)
    ]
    Store(tmp_path).write(RECORD, trial.id, made_up.record(trial, evaluations))
    said = element(render_capsule_page(Evidence([tmp_path])), "checkpoint")
    assert f'data-rules="{rules}"' in said
    assert data_in(said) == figures
    assert ("test set" in said) == ("best-test" in rules)


def test_the_test_set_is_named_only_where_it_is_known_to_choose(store, tmp_path):
    def names_it(name, **weights):
        page = page_of(tmp_path / name, *inspected(store, name), **weights)
        return "test set" in element(page, "checkpoint")

    foreign = {"format": "keras", "trial": None, "step": None}
    names = ("dense", "convolutional", "pairs", "dynamic")
    assert [n for n in names if names_it(n, released=True, **foreign)] == ["dense", "convolutional"]
    assert not names_it("dense", **foreign)

    inspection, _ = inspected(store, "dense")
    trial = inspection.subject.weights.trial
    trial = trial.model_copy(update={"evaluation_steps": (trial.steps,)})
    only = Evaluation(step=trial.steps, views={"test": inspection.outcome})
    Store(tmp_path / "dense").write(RECORD, trial.id, made_up.record(trial, [only]))
    assert not names_it("dense", trial=trial)


def test_attention_shows_its_image_and_adds_the_priors_to_the_couplings(store, tmp_path):
    inspection, arrays = inspected(store, "pairs")
    page = page_of(tmp_path, inspection, arrays)
    routed = element(page, "routed")
    assert drawing.picture(arrays["inputs"][0]) in routed
    pairs = [arrays[name][0] for name in ("labels", "predicted")]
    assert data_in(routed) == [f"{first} and {second}" for first, second in pairs]

    cells = re.findall(r"<title>(.*?)</title>", element(page, "panels maps").replace("−", "-"))
    coupling, priors = arrays["coupling"], arrays["log_priors"]
    expected = np.ravel([coupling, priors, coupling + priors, arrays["true_coupling"]])
    assert np.array(cells, float) == pytest.approx(expected, abs=6e-4)


@pytest.mark.parametrize(("rival", "sums"), [(1, ["0.50", "0.20"]), (9, ["4.50", "1.80"])])
def test_dynamic_routing_gives_its_winner_and_the_sums_behind_it(store, tmp_path, rival, sums):
    inspection, arrays = inspected(store, "dynamic")
    lengths = np.zeros((2, 10))
    lengths[:, [7, 2, 4]] = [[0.2, 0.1, 0.3], [0.8, 0.4, 0.1]]
    arrays |= {
        "routed_classes": np.array([7, 2]),
        "routed_predictions": np.array([[[4, 5], [-1, 6]], [[rival, 7], [rival, 8]]], float),
        "routed_couplings": np.array([np.full((2, 2), 0.1), [[0.6, 0.05], [0.2, 0.3]]]),
        "routed_lengths": lengths,
    }
    page = page_of(tmp_path, inspection, arrays)
    said = element(page, "contest")
    assert data_in(said) == ["7", "0.800", "2", "0.400", "2.35", sums[0], "0.30", sums[1], "4"]
    assert ("bias" in said) == (rival == 9)
    assert "already" not in said
    assert ">7</th>" in element(page, "winner")
    assert drawing.picture(arrays["inputs"][0]) in element(page, "routed")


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
    assert (number(-0.001), number(-0.25)) == ("0.00", "−0.25")


def test_the_report_gives_the_command_behind_each_inspection(store, tmp_path):
    write_report([store], tmp_path)
    commands = re.findall(r"(?m)^audit inspect .*", (tmp_path / "appendix.md").read_text())
    assert len(commands) == 5
    assert "(figures/dynamic-routing.svg)" in (tmp_path / "appendix.md").read_text()
    (without_decoder,) = (command for command in commands if "pairs.npz" in command)
    assert f"--examples {EXAMPLES} --no-live-decoder" in without_decoder
