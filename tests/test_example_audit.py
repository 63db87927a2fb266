"""The audit of Keras's mnist_mlp.py, in examples/."""

import json
import shutil
from pathlib import Path

import pytest

from audit import api
from audit.study.loading import load_protocol
from audit.study.resolution import resolve_study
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


def test_its_readme_quotes_its_report():
    results = json.loads((EXAMPLE / "report" / "results.json").read_bytes())
    readme = " ".join((EXAMPLE / "README.md").read_text("utf-8").split())
    claim, (study,) = results["claims"]["error"], results["studies"]
    assert results["registration"]["before_first_trial"]
    assert study["id"] == resolve_study(load_protocol(EXAMPLE / FILES[1])).id
    for judged in (claim["first"], *claim["repeats"], claim["second"]):
        row = "| {mean:.2f} ({interval[low]:.2f} to {interval[high]:.2f}) | {verdict} |"
        assert row.format(**judged, **judged["measured"]) in readme
    assert "{low:.2f} to {high:.2f}".format(**claim["first"]["prediction"]["interval"]) in readme
    for arm in ("rmsprop=2015", "rmsprop=keras3", "loss=logits"):
        error, change = study["arms"][arm]["error"]["last"], study["effects"][arm]["difference"]
        row = "| {:.2f} | {mean:+.2f} ({interval[low]:+.2f} to {interval[high]:+.2f}) |"
        assert row.format(error["mean"], **change) in readme
