"""The audit of Keras's mnist_mlp.py, in examples/."""

import json
import shutil
from pathlib import Path

import pytest

from audit import api
from tests.report.reading import broken_links, written_quickly

EXAMPLE = Path(__file__).parents[1] / "examples" / "mnist_mlp"
FILES = ("model.py", "mnist_mlp.toml")


def test_it_needs_under_80_lines():
    assert sum(len((EXAMPLE / name).read_text("utf-8").splitlines()) for name in FILES) < 80


@pytest.mark.slow
def test_every_arm_learns_and_a_few_steps_decide_nothing(tmp_path):
    for name in FILES:
        shutil.copy(EXAMPLE / name, tmp_path)
    store = tmp_path / "runs"
    api.run(tmp_path / FILES[1], steps=20, trials=1, jobs=1, store=store, quiet=True)
    last = api.load_results(store).query("selection == 'last'")
    assert last.mean_train_loss.nunique() >= len(last) - 1 == 4
    assert last.error_percent.max() < 50
    out = written_quickly([store], tmp_path / "out", FILES[1])
    results = json.loads((out / "results.json").read_bytes())
    assert results["claims"]["error"]["first"]["verdict"] == "not tested"
    assert results["registration"]["commit"] is None
    assert broken_links(out) == []
