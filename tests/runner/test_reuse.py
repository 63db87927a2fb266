"""A user's protocol takes trials from the published evidence, and a shipped one trains them."""

import json
import re
import shlex
import shutil

import pytest

from audit import api
from audit.store.record import RECORD
from audit.store.store import Store
from tests.runner.harness import REPOSITORY, TINY
from tests.words import says

pytestmark = pytest.mark.slow


def test_the_example_reuses_the_real_baseline_and_a_shipped_protocol_does_not(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    plan = api.plan(REPOSITORY / "examples" / "your_idea.toml", budget="standard")
    assert [(arm.stored, arm.reused) for arm in plan.arms] == [(30, 30), (0, 0), (0, 0), (0, 0)]
    assert api.plan(REPOSITORY / "examples" / "your_idea.toml", save_weights=True).reused == 0
    monkeypatch.chdir(REPOSITORY)
    assert api.plan("mnist-discrepancies", store=tmp_path).stored == 0
    assert api.plan("mnist-discrepancies", store=tmp_path, reuse=True).to_run == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arms", "options", "reused"),
    [
        ("[arms.mine]\ntraining.learning_rate = 1e-3", {}, 2),
        ("[arms.mine]\ntraining.learning_rate = 1e-3", {"repair": True}, 0),
        ('[arms.mine]\ntraining.learning_rate = 1e-3\nkeep = ["scores"]', {}, 0),
        ("", {}, 0),
    ],
)
def test_a_baseline_published_without_scores_is_trained_only_for_an_ensemble(
    tmp_path, monkeypatch, arms, options, reused
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.toml").write_text(f'extends = "mnist-ablations"\nvary = []\n{arms}')
    plan = api.plan("own.toml", budget="standard", trials=2, **options)
    assert plan.reused == reused
    assert not any("class scores" in note for note in plan.notes)


def test_a_reused_baseline_names_the_command_that_brings_its_weights(work, undisturbed):
    unpublished = shutil.ignore_patterns("*.weights-*", "*.classifier-*")
    shutil.copytree(
        undisturbed.folder / "runs", work.folder / "reports/evidence", ignore=unpublished
    )
    assert "2 reused" in work.run("--arm", "code").stdout
    evaluate = ("evaluate", "--protocol", "tiny.toml", "--arm", "code", "--examples", 9)
    refusal = work.audit(*evaluate, expect=2).stderr
    (offered,) = re.findall("audit (run .*)", refusal)
    assert "2 finished" in work.audit(*shlex.split(offered), "--jobs", 1).stdout
    assert len(work.files("records/*.weights-*")) == 2


def test_a_run_copies_what_is_sound_says_so_and_can_train_it_after_all(work, undisturbed):
    published = Store(
        shutil.copytree(undisturbed.folder / "runs", work.folder / "reports/evidence")
    )
    work.protocol(TINY + "[arms.faster]\ntraining.learning_rate = 1e-3")
    plan = json.loads(
        work.audit("plan", "--protocol", "tiny.toml", "--backend", "fake", "--json").stdout
    )
    code = plan["arms"][0]["trial_ids"]
    published.attachment_path(RECORD, code["1"], "scores").write_bytes(b"damaged")

    result = work.run("--arm", "code", "--arm", "faster")
    assert says(result.stderr, "reusing … code (1) … --no-reuse")
    assert "3 finished, 1 reused" in result.stdout
    assert work.results()[code["0"]] == undisturbed.results()[code["0"]]
    work.audit("verify", "--store", "runs", "--sample", "0")

    copy = Store(work.folder / "runs").path(RECORD, code["0"])
    assert copy.read_bytes() == published.path(RECORD, code["0"]).read_bytes()
    assert "1 finished, 1 already stored" in work.run("--arm", "code", "--no-reuse").stdout
    assert copy.read_bytes() != published.path(RECORD, code["0"]).read_bytes()
