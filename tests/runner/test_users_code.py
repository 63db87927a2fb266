"""An idea or a plug-in from the command line, to its records and back."""

import json
import os
import shutil
import signal

import pytest

from audit.capsnet.analysis.findings import analyse
from audit.store.evidence import Evidence
from implementations.registry import is_installed
from tests.runner.harness import REPOSITORY, TINY

pytestmark = pytest.mark.slow

needs_torch = pytest.mark.skipif(not is_installed("torch"), reason="PyTorch is not installed")

PROTOCOL = (
    TINY.replace('[arms.holdout]\nlevels.holdout = "on"\nkeep = ["scores"]', "")
    .replace("steps = 40", "steps = 5")
    .replace("1500", "50")
) + '[arms.mine]\nmodel.squash = "Idea.py:Soft"\nkeep = ["weights"]'
IDEA = """open("it-ran", "w").close()
calls = 0
def Soft(s):
    global calls
    calls += 1
    return s / (1 + s.norm(dim=-1, keepdim=True)) * {factor}
"""
ON_TORCH = ("--backend", "torch", "--trials", "1", "--kernels", "stock")


@pytest.fixture
def idea(work):
    work.protocol(PROTOCOL)
    return lambda factor: (work.folder / "Idea.py").write_text(IDEA.format(factor=factor))


@needs_torch
def test_an_edit_retrains_and_only_run_code_runs_a_records_code(work, idea):
    idea("1")
    assert "2 finished" in work.run(*ON_TORCH).stdout
    [first] = [record for record in work.records() if record.trial.model.user_code]
    idea("0.5")
    assert "1 finished, 1 already stored" in work.run(*ON_TORCH).stdout
    assert len({record.mean_train_loss for record in work.records()}) == 3

    (ran := work.folder / "it-ran").unlink()
    work.audit("list", "--protocol", "tiny.toml")
    work.audit("plan", "--protocol", "tiny.toml")
    (work.folder / "Idea.py").unlink()
    work.audit("status")
    work.audit("report", "--out", "out")
    [leading] = analyse(Evidence([work.folder / "runs"])).leading
    assert "0.5" in leading.results.study.arms["mine"].trial.model.squash.source
    [weights] = work.files(f"records/{first.trial.id}.weights-*")
    assert "needs Idea.py:Soft" in work.audit("evaluate", "--weights", weights, expect=2).stderr
    assert "--run-code" in work.audit("verify", "--trial", first.trial.id, expect=2).stderr
    assert not ran.exists()
    assert "identical" in work.audit("verify", "--trial", first.trial.id, "--run-code").stdout
    assert ran.exists()


@needs_torch
def test_a_slip_stops_the_run_before_any_trial_and_a_later_one_fails_its_trial(work, idea):
    idea("undefined")
    error = work.run(*ON_TORCH, expect=2).stderr
    assert "mine seed 0, on its first batch: Idea.py, line 6: NameError" in error
    assert "Traceback" not in error
    assert not work.files("*/*.json")
    idea("(1 if calls < 15 else undefined)")
    error = work.run(*ON_TORCH, "--arm", "mine", expect=1).stderr
    assert "mine seed 0: FAILED: Idea.py, line 6: NameError" in error


@needs_torch
def test_what_a_users_file_does_to_its_process_reaches_no_other_trial(work, idea):
    idea("1\nimport audit.runner.trial.loop as loop\nloop.timestamp = lambda _: 'changed'")
    work.run(*ON_TORCH, "--trials", "2")
    changed = [r.trial.model for r in work.records() if r.provenance.written == "changed"]
    assert [bool(model.user_code) for model in changed] == [True, True]


@needs_torch
def test_an_edit_to_a_file_that_it_reads_retrains_and_a_replay_needs_no_file(work, idea):
    idea("float(open('gain.txt').read())")
    for gain in ("1", "0.5"):
        (work.folder / "gain.txt").write_text(gain)
        result = work.run(*ON_TORCH, "--arm", "mine")
        assert "1 finished" in result.stdout
        assert "keeps a copy of gain.txt" in result.stdout + result.stderr
    first, second = (record for record in work.records() if record.trial.model.user_code)
    assert first.mean_train_loss != second.mean_train_loss
    (work.folder / "gain.txt").unlink()
    assert "identical" in work.audit("verify", "--trial", first.trial.id, "--run-code").stdout


@needs_torch
def test_each_arms_batch_sizes_are_tried_before_any_trial(work, idea):
    idea("(1 / (len(s) - 1))")
    work.protocol(PROTOCOL + '\n[arms.odd]\nbase = "mine"\ntraining.batch_size = 199')
    assert "odd seed 0, on a later batch" in work.run(*ON_TORCH, expect=2).stderr
    assert not work.files("*/*.json")


@needs_torch
def test_the_example_runs(work):
    example = shutil.copytree(REPOSITORY / "examples", work.folder / "examples") / "your_idea.toml"
    (work.folder / "short.toml").write_text(
        f"extends = '{example}'\n[budgets.quick]\ntrials = 1\nsteps = 2\ndata.test_examples = 20"
    )
    result = work.audit("run", "--protocol", "short.toml", "--jobs", "1", "--kernels", "stock")
    assert "4 finished" in result.stdout
    assert sorted(record.parameters or 0 for record in work.records()) == [
        0,
        35_530,
        35_530,
        161_824,
    ]


def test_a_plug_in_cannot_be_handed_a_users_code(work, idea):
    idea("1")
    assert "the backend fake cannot run FILE.py:NAME" in work.run(expect=2).stderr


@pytest.mark.parametrize("edited", ["my_port.py", "my_parts.py"])
def test_an_edited_plug_in_trains_again(work, edited):
    site = work.folder / "site"
    (site / "my_port.py").write_text("from my_parts import open_backend\n")
    shutil.copy(REPOSITORY / "tests/runner/fake_backend.py", site / "my_parts.py")
    points = site / "fake_backend-1.0.dist-info" / "entry_points.txt"
    points.write_text(points.read_text().replace("tests.runner.fake_backend", "my_port"))
    work.run("--arm", "code", "--trials", "1")
    plan = ("plan", "--protocol", "tiny.toml", "--backend", "fake", "--json")
    assert json.loads(work.audit(*plan).stdout)["stored"] == 1
    (site / edited).write_text((site / edited).read_text() + "edited = True\n")
    assert json.loads(work.audit(*plan).stdout)["stored"] == 0
    assert "another version of the backend fake" in work.audit("verify").stdout


TRAINING = """import torch
def sgd(parameters):
    made = torch.optim.SGD(parameters, 0.1, momentum=0.9)
    return made, torch.optim.lr_scheduler.ExponentialLR(made, 0.5)
def loss(capsules, labels): return torch.nn.functional.cross_entropy(capsules.norm(dim=2), labels)
"""
NOISE = """import os, time
def noisy(images, generator):
    time.sleep(float(os.environ.get("FAKE_STEP_SECONDS", 0)))
    return images + generator.normal(0, float(open("spread.txt").read()), images.shape)
"""


@needs_torch
def test_a_users_training_survives_a_kill_and_counts_as_their_code(work):
    for name, text in {"own.py": TRAINING, "noise.py": NOISE, "spread.txt": "0.1"}.items():
        (work.folder / name).write_text(text)
    keys = 'training = { optimiser = "own.py:sgd", loss = "own.py:loss" }\n'
    keys += 'data.augmentation = "noise.py:noisy"\n'
    work.protocol(TINY.replace("[arms.code]\n", f"[arms.code]\n{keys}").replace("1500", "50"))
    one = ("--backend", "torch", "--arm", "code", "--trials", "1")
    result = work.run(*one, "--store", "whole")
    assert "keeps a copy of spread.txt" in result.stdout + result.stderr
    process = work.start_run(*one, "--checkpoint-every", "0.5s", slow=True)
    work.wait_for_checkpoint()
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert "resuming at step" in work.run(*one).stderr
    assert work.results() == work.results("whole")

    [record] = work.records()
    assert record.provenance.environments[0]["kernels"] == "stock"
    assert "--run-code" in work.audit("verify", "--trial", record.trial.id, expect=2).stderr
    assert "identical" in work.audit("verify", "--trial", record.trial.id, "--run-code").stdout
    work.audit("report", "--out", "out")
    assert any("own.py:sgd" in page.read_text() for page in work.files("*.html", "out"))
