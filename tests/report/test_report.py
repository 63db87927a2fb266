import csv
import io
import json
import re
import shlex
import shutil
import subprocess
import sys
from html import unescape
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from audit.capsnet.report.view import capsnet_report
from audit.capsnet.stored import EQUIVARIANCE, WEIGHTS_SCORE, WeightsScore
from audit.cli import main
from audit.report.build import write_report
from audit.store.crosscheck import AUTHORS, CROSSCHECK, Check, Comparison, Crosscheck
from audit.store.evidence import Evidence
from audit.store.record import FAILURE, RECORD, Failure
from audit.store.store import Store
from audit.version import __version__
from tests.report.browser import PHONE_WIDTH
from tests.report.made_up import (
    World,
    equivariance,
    fill,
    full_length,
    on_other_data,
    outcome,
    study,
)
from tests.report.reading import (
    broken_links,
    files_in,
    linked_numbers,
    markdown_as_html,
    misleading_links,
    page_text,
    table,
    text_of,
    unfit_exports,
    written_quickly,
)

pytestmark = pytest.mark.slow


def crosscheck(passed):
    check = Check(
        name="outputs",
        measure="absolute",
        tolerance=1e-5,
        worst=1e-7 if passed else 0.1,
        where="lengths",
        first_difference=None if passed else "primary.capsules",
        passed=passed,
    )
    return Crosscheck(
        written="2000-01-01T00:00:00+00:00",
        environments={"torch": {}},
        narrowed=False,
        comparisons=(Comparison(case="mnist", backend="torch", against=AUTHORS, checks=(check,)),),
        skipped=(),
    )


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A report from several studies, with every kind of mishap."""
    root, out = tmp_path_factory.mktemp("store"), tmp_path_factory.mktemp("out")
    world = World(
        effects={"stem_stride=1": 0.6},
        diverged=(("pixel_scale=255", 0),),
        absent=(("stop_gradient=on", 0),),
        unfinished=(("decoder_mask=none", 1),),
    )
    store = fill(root, study(), range(10), world=world)
    lost = study().arms["stop_gradient=on"].trial
    failure = Failure(trial=lost, message=f"cannot read {root}/x/y.gz", log_tail="", written="")
    store.write(FAILURE, lost.id, failure)
    long = study(budget="paper", epochs=5)
    fill(root, long, [0], ["reported-holdout"], World(0.5))
    probe = equivariance(long, "reported-holdout", 0.85)
    store.write(EQUIVARIANCE, "a", probe)
    score = WeightsScore(
        subject=probe.subject, metric="per-object", outcome=outcome(range(129), 10_000)
    )
    store.write(WEIGHTS_SCORE, "a", score)
    store.write(CROSSCHECK, "a", crosscheck(True))
    arms = ["code", "shift=4", "batch_size=64", "metric=both-digits"]
    fill(root, study("multimnist-discrepancies", "quick"), arms=arms, world=World(30))
    other = on_other_data(study("smallnorb-discrepancies", "quick"))
    fill(root, other, [3], ["code", "reported"], World(40))
    write_report([root], out)
    return out


@pytest.fixture(scope="module")
def text(out):
    return page_text(out) + page_text(out, "appendix.html")


@pytest.mark.parametrize(
    "phrase",
    [
        "The published sizes fit the networks in the authors' code",
        "standard budget, 1,000 steps, 9 to 10 seeds, PyTorch, exploratory",
        "1 of 10 tested changes detectably moved the error",
        "first acts at epoch 77",
        "raises error beyond the margin",
        "too few seeds to judge",
        "1 pair with a diverged trial, scored as chance; without them",
        "Not counted: 1 failed trial and 1 unfinished trial",
        "after 500 of 1,000 steps (50 %)",
        "cannot read y.gz",
        "no trial passes the paper's threshold",
        "the test set changes too, to shift-4",
        "the metric changes, to all-objects",
        "sees 4× as many images",
        "shift-4, all-objects",
        "smallNORB (not the official data)",
        "best of 5 checkpoints",
        "129 10,000 test 1.29 PyTorch",
        "agrees with numbers recorded from the authors' code",
        "--budget paper --arm reported-holdout --epochs 5 --trials 1 --backend torch",
        "--arm code --arm reported --trials 1 --first-seed 3 --backend torch --data-dir DIR",
        "An epoch is 3,750 steps, or 3,438 steps with a holdout.",
        "MNIST and MultiMNIST, SHA-256",
        "composed from MNIST's digits during each trial, so it has MNIST's digest",
        "Mingwei Li's article “Understanding Capsule Networks”",
    ],
)
def test_the_pages_say(text, phrase):
    assert phrase in text


@pytest.mark.parametrize("twins", [("index.html", "README.md"), ("appendix.html", "appendix.md")])
def test_markdown_says_what_the_page_says(out, twins):
    page, markdown = ((out / name).read_text() for name in twins)
    page = re.sub(r'<span class="page-only">.*?</span>', "", page)
    assert "".join(text_of(markdown_as_html(markdown)).split()) == "".join(text_of(page).split())
    assert not re.search(r"\b(nan|None)\b| [,.;)]", text_of(page).replace("None of", ""))


def test_every_link_leads_somewhere(out):
    assert not broken_links(out)


def test_each_linked_number_is_in_the_row_that_it_leads_to(out):
    assert len(linked_numbers(out)) > 50
    assert not misleading_links(out)


def test_exports_stand_alone(out):
    assert not unfit_exports(out)


def test_every_table_and_figure_is_there_for_a_paper(out):
    files = files_in(out)
    pages = files["index.html"].decode() + files["appendix.html"].decode()
    tables = [name.removesuffix(".csv") for name in files if re.match(r"tables/.*csv", name)]
    assert len(tables) == pages.count("<table") > 20
    assert all(rb"\toprule" in files[f"{name}.tex"] for name in tables)
    figures = [name.removesuffix(".svg") for name in files if name.endswith(".svg")]
    assert len(figures) == pages.count('class="picture') > 8
    for name in figures:
        assert ElementTree.fromstring(files[f"{name}.svg"]).tag.endswith("}svg")
        assert files[f"{name}.pdf"].startswith(b"%PDF")
        assert b"/Type3" not in files[f"{name}.pdf"]
        assert files[f"{name}.png"].startswith(b"\x89PNG")
    identifier = json.loads(files["results.json"])["identifier"]
    assert f"capsnet-audit {__version__}, evidence {identifier}" in files["citation.bib"].decode()
    assert re.search(rf"capsnet-audit {__version__}.* Evidence {identifier}", page_text(out))


def test_code_links_go_to_the_pinned_commit(out):
    blob = (
        "https://github.com/EscVM/Efficient-CapsNet/blob/4b337f5bf79d70a56e4dec8b113fe54b44cfe963"
    )
    assert f'href="{blob}/utils/tools.py#L34-L37"' in (out / "index.html").read_text()


def test_every_command_parses(out):
    page = (out / "index.html").read_text() + (out / "appendix.html").read_text()
    commands = {unescape(line) for line in re.findall(r"<code[^>]*>(audit .*?)</code>", page)}
    assert len(commands) > 10
    for line in commands:
        _, verb, *words = shlex.split(line)
        main.get_command(None, verb).make_context(verb, words)


def test_results_follow_from_the_csv(out):
    results = json.loads((out / "results.json").read_text())
    rows = list(csv.DictReader(io.StringIO((out / "trials.csv").read_text())))
    first = results["studies"][0]

    def mean(arm):
        own = [
            r for r in rows if (r["study"], r["arm"], r["selection"]) == (first["id"], arm, "last")
        ]
        return sum(100 * int(r["test_errors"]) / int(r["test_size"]) for r in own) / len(own)

    effect = first["effects"]["stem_stride=1"]["difference"]
    assert results["format"] == 1
    assert effect["mean"] == pytest.approx(mean("stem_stride=1") - mean("code"))
    assert sorted(files_in(out)) == results["files"]


CUT_OFF = """[...document.querySelectorAll('.scroll')]
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.nextElementSibling.id)"""
SMALLEST_TEXT = """Math.min(
    ...[...document.querySelectorAll('svg text, .forest :is(th, td, small)')]
    .map(e => parseFloat(getComputedStyle(e).fontSize) * (e.getScreenCTM ? Math.hypot(
        e.getScreenCTM().a, e.getScreenCTM().b) : 1)))"""


def test_the_pages_stand_alone_and_fit_a_tablet_and_a_phone(out, tab):
    for name in ("appendix.html", "index.html"):
        page = tab.open(out / name)
        page.evaluate("document.querySelectorAll('details').forEach(fold => { fold.open = true })")
        for width in (1280, 768, PHONE_WIDTH):
            page.set_viewport_size({"width": width, "height": 900})
            assert (tab.sideways_scroll(), page.evaluate(CUT_OFF)) == (0, []), (name, width)
            assert page.evaluate(SMALLEST_TEXT) >= 11, (name, width)
    assert (tab.errors, tab.requests) == ([], [])
    page = tab.open(out / "appendix.html")
    page.evaluate("window.scrollTo(0, document.body.scrollHeight / 2)")
    assert page.locator("nav").bounding_box()["y"] == 0
    ink = "getComputedStyle(document.querySelector('svg text')).fill"
    light = page.evaluate(ink)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(ink) != light
    page.emulate_media(media="print")
    assert page.evaluate(ink) == light


def small_store(root, seeds=(0, 1)):
    return fill(root, study(budget="quick"), seeds, ["code", "stem_stride=1"], World(6))


def test_the_same_records_give_the_same_bytes_wherever_they_sit(tmp_path):
    small_store(tmp_path / "whole")
    small_store(tmp_path / "a", [1])
    small_store(tmp_path / "b", [0])
    write_report([tmp_path / "whole"], tmp_path / "one")
    # Another process has other hash seeds, and shows that no framework is needed.
    script = (
        "import sys; sys.modules.update(torch=None, tensorflow=None, keras=None);"
        "from audit.cli import main; main()"
    )
    words = ["report", "--out", "two", "--store", "a", "--store", "b", "--store", "a"]
    subprocess.run([sys.executable, "-c", script, *words], cwd=tmp_path, check=True)
    assert files_in(tmp_path / "one") == files_in(tmp_path / "two")


def test_damaged_files_are_named_without_the_machines_paths(tmp_path):
    store = small_store(tmp_path / "my store")
    path = store.path(RECORD, study(budget="quick").arms["code"].trial.id)
    path.write_bytes(path.read_bytes()[:100])
    words = ["report", "--out", str(tmp_path / "out"), "--store", str(store.root)]
    result = CliRunner().invoke(main, words)
    assert (result.exit_code, str(path) in result.stderr) == (0, True)
    files = files_in(tmp_path / "out")
    assert f"records/{path.name}: cut short" in files["appendix.html"].decode()
    assert "Not counted: 1 damaged file" in page_text(tmp_path / "out")
    assert not any(str(tmp_path).encode() in content for content in files.values())


def test_with_nothing_stored_the_report_is_honest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(main, ["report", "--out", "out"]).exit_code == 0
    text = page_text(tmp_path / "out")
    assert all(phrase in text for phrase in ("No finished trial is stored", "192,928"))
    assert "Scale of the attention scores" in page_text(tmp_path / "out", "appendix.html")
    assert "audit run --protocol mnist-discrepancies --budget paper --arm reported" in text
    assert (tmp_path / "out/trials.csv").read_text().startswith("protocol,budget,arm,backend,seed")


def test_a_failed_crosscheck_is_on_the_first_screen(tmp_path):
    Store(tmp_path).write(CROSSCHECK, "a", crosscheck(False))
    text = page_text(written_quickly([tmp_path], tmp_path / "out"))
    assert "1 of 1 comparison failed" in text.partition("1. Does")[0]
    assert "first at primary.capsules" in page_text(tmp_path / "out", "appendix.html")


def test_decided_claims_are_on_the_first_screen(tmp_path):
    world = World(0.26, {"reported-holdout": 0.2}, seed_noise=0, trial_noise=0)
    fill(tmp_path, full_length(), arms=["reported", "reported-holdout"], world=world)
    rows = table(written_quickly([tmp_path], tmp_path / "out"), "answer")
    assert [(row["Set-up"], row["Ours"], row["Verdict"]) for row in rows] == [
        ("Checkpoint picked on the test set", "0.26", "reproduced"),
        ("Checkpoint picked on held-out data", "0.46", "not reproduced"),
    ]


def test_a_study_whose_every_trial_diverged(tmp_path):
    world = World(diverged=(("code", 0), ("holdout", 0)))
    fill(tmp_path, study(budget="quick"), [0], world=world)
    text = page_text(written_quickly([tmp_path], tmp_path / "out"))
    assert "has 90.00 % error at the last checkpoint (1 diverged, scored as chance)" in text
    assert not re.search(r"\b(nan|None)\b", text.replace("None of", ""))


def test_only_an_earlier_reports_files_are_replaced(out, tmp_path):
    target = shutil.copytree(out, tmp_path / "reports")
    own = {"evidence/records/a.json": b"{}", "figures/mine.svg": b"<svg/>", "notes.md": b"mine"}
    for name, content in own.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_bytes(content)
    write_report([], target)
    files = files_in(target)
    assert sorted(files.keys() - own) == json.loads(files["results.json"])["files"]
    assert not any("mnist-discrepancies-standard" in name for name in files)
    assert any("mnist-discrepancies-standard" in name for name in files_in(out))
    assert own.items() <= files.items()


def test_someone_elses_readme_is_not_overwritten(tmp_path):
    (tmp_path / "README.md").write_text("# Mine")
    result = CliRunner().invoke(main, ["report", "--out", str(tmp_path), "--store", str(tmp_path)])
    assert (result.exit_code, "README.md is not from" in result.stderr) == (2, True)
    assert files_in(tmp_path) == {"README.md": b"# Mine"}


def test_trials_from_several_devices_are_told_apart(tmp_path):
    store, out = tmp_path / "store", tmp_path / "out"
    fill(store, study("mnist-ablations"), [0, 1], ["code"], World(scores=False))
    written_quickly([store], out)
    assert "several devices" not in (out / "appendix.md").read_text()
    fill(store, study("mnist-ablations"), [2], ["code"], World(scores=False, device="cuda"))
    written_quickly([store], out)
    assert "several devices: 2 on `cpu` and 1 on `cuda`" in (out / "appendix.md").read_text()
    rows = csv.DictReader(io.StringIO((out / "trials.csv").read_text()))
    assert {row["seed"]: row["device"] for row in rows} == {"0": "cpu", "1": "cpu", "2": "cuda"}


def test_a_trial_counted_in_two_environments_is_explained(tmp_path):
    root, out = tmp_path / "store", tmp_path / "out"
    fill(root, study("mnist-ablations"), [0], ["code"], World(scores=False))
    store = fill(root, study("mnist-ablations"), [1], ["code"], World(scores=False, device="cuda"))
    written_quickly([root], out)
    assert "counts in both" not in (out / "appendix.md").read_text()
    key = store.keys(RECORD)[0]
    record = store.read(RECORD, key).value
    first = record.provenance.environments[0]
    moved = record.provenance.model_copy(update={"environments": (first, first | {"torch": "1"})})
    store.write(RECORD, key, record.model_copy(update={"provenance": moved}))
    written_quickly([root], out)
    assert "counts in both" in (out / "appendix.md").read_text()


def test_only_an_arms_longest_run_is_drawn_beside_the_public_logs(tmp_path):
    for epochs in (2, 3):
        fill(tmp_path, study(budget="paper", epochs=epochs), [0], ["code"], World(scores=False))
    view = capsnet_report(Evidence([tmp_path]), None)
    listed, drawn = view.beside_public_logs("mnist"), view.longest_beside_public_logs("mnist")
    assert sorted(len(own.mean) for _, own in listed) == [2, 3]
    assert [list(own.mean) for _, own in drawn] == [[1, 2, 3]]


@pytest.mark.parametrize("kept", [True, False])
def test_an_ensemble_without_class_scores_says_why_it_has_no_figure(tmp_path, kept):
    fill(tmp_path / "store", study(), range(2), world=World(scores=kept))
    write_report([tmp_path / "store"], tmp_path / "out")
    said = "class scores were not kept" in page_text(tmp_path / "out", "appendix.html")
    assert said != kept
