"""From `run --dataset` to the report, with the data at hand and without it."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from audit import api
from audit.capsnet.analysis.findings import analyse
from audit.store.evidence import Evidence
from audit.store.record import RECORD
from audit.store.side_files import SCORES, read_scores
from tests.data.synthetic import write_pictures
from tests.runner.harness import REPOSITORY, TINY

pytestmark = pytest.mark.slow


def test_the_example_learns_its_shapes_and_its_weights_score_again(work):
    script = [sys.executable, REPOSITORY / "examples/your_data.py", work.folder]
    output = subprocess.run(script, capture_output=True, text=True, check=True, cwd=REPOSITORY)
    name, *_, error = output.stdout.splitlines()[-1].split()
    assert (name, float(error) < 20) == ("shapes", True)

    (weights,) = work.files("records/*.weights-*", "store")
    score = work.audit("evaluate", "--weights", weights, "--dataset", "shapes", "--json").stdout
    assert json.loads(score)["errors"] == round(float(error) * 0.6)


def test_a_store_outlives_its_data_and_decides_no_claim(work):
    classes = ("<b>кот", "猫 & co")
    write_pictures(work.folder / "my pets", classes, side=41, channels=3)
    work.run("--protocol", "mnist-discrepancies", "--dataset", "my pets", "--arm", "reported")
    records = work.records()
    assert {(r.data.title, r.data.class_names) for r in records} == {("my pets", classes)}
    label = records[0].data.label
    verified = work.audit("verify", "--dataset", "my pets", "--max-steps", 10).stdout
    assert verified.count("identical") == 2
    assert "2 sets of weights scored again, 0 differing" in verified

    shutil.rmtree(work.folder / "my pets")
    assert label in work.audit("status").stdout
    assert f"they used {label}; give it as --dataset PATH" in work.audit("verify").stdout
    api.report(work.folder / "report", work.folder / "runs")
    pages = "".join(page.read_text() for page in (work.folder / "report").glob("*.html"))
    for text in ("my pets", "&lt;b&gt;кот", "猫 &amp; co", "--dataset PATH"):
        assert text in pages
    assert "<b>кот" not in pages
    judged = [
        c.first for c in analyse(Evidence([work.folder / "runs"])).claims.values() if not c.counts
    ]
    assert {(each.verdict, each.measured) for each in judged} == {("not tested", None)}


def test_the_run_and_the_report_say_how_small_images_were_prepared(work):
    images = np.random.default_rng(0).integers(0, 4096, (10, 8, 8), np.uint16)
    np.savez(work.folder / "raw.npz", x=images.repeat(2, axis=0), y=np.arange(20) // 10)
    work.protocol(TINY.replace("steps = 40", "steps = 1"))
    runs = [work.run("--dataset", "raw.npz", "--arm", "code", "--trials", 1) for _ in range(2)]
    (record,) = work.records()
    prepared = record.data.preparation
    assert (prepared.scale.white, prepared.leaked, len(prepared.notes)) == (images.max(), 2, 3)
    (work.folder / "raw.npz").unlink()
    api.report(work.folder / "report", work.folder / "runs")
    pages = "".join(page.read_text() for page in (work.folder / "report").glob("*.html"))
    for text in (*(run.stdout + run.stderr for run in runs), pages):
        assert all(note in " ".join(text.lower().split()) for note in prepared.notes)


def test_a_thousand_classes_keep_their_labels(work):
    images, labels = np.full((1_000, 20, 20), 99, np.uint8), np.arange(1_000)
    arrays = {"x_train": images, "y_train": labels, "x_test": ~images, "y_test": labels}
    np.savez(work.folder / "many.npz", **arrays)
    work.protocol(TINY.replace("steps = 40", "steps = 1"))
    work.run("--dataset", "many.npz", "--arm", "code", "--trials", 1)
    evidence = Evidence([work.folder / "runs"])
    (found,) = evidence.all(RECORD)
    assert read_scores(evidence.attachment(found, SCORES), "test", 1)[1][:, 0].tolist() == [*labels]
