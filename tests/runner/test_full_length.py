"""What a full-length trial keeps, and how it is watched."""

import json
import signal
import subprocess

import numpy as np
import pytest

from audit.analysis.selection import select, selected_steps
from audit.data.registry import DATASETS, OFFICIAL
from audit.runner.trial.scoring import outcome_of
from audit.store.evidence import Evidence
from audit.store.record import RECORD
from audit.store.side_files import SCORES, model_name, read_scores
from tests.data.synthetic import write_smallnorb
from tests.runner import fake_backend
from tests.runner.harness import FULL_LENGTH, REPOSITORY, Workspace, finish, wait_until
from tests.words import says

pytestmark = pytest.mark.slow

DIVERGING = f"{FULL_LENGTH}\n[arms.bad]\nmodel.reconstruction_weight = {fake_backend.LATE_NAN}"


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("full"))
    workspace.protocol(DIVERGING)
    assert "4 finished, 2 diverged" in workspace.run().stdout
    return workspace


def test_every_seed_keeps_its_losses_scores_model_and_training_error(full):
    evidence = Evidence([full.folder / "runs"])
    for found in evidence.all(RECORD):
        record, holdout = found.value, found.value.trial.data["holdout"]
        epochs = 2 if record.status == "diverged" else 4
        # Here a window of the loss curve is an epoch.
        assert record.epoch_losses == record.losses[:epochs]
        assert len(record.evaluations) == len(record.epoch_losses) == epochs

        scores = evidence.attachment(found, SCORES)
        views = {"test": 300, "validation": 100} if holdout else {"test": 300}
        steps = [*selected_steps(record.evaluations), "labels"]
        assert set(scores) == {f"{view}.{step}" for view in views for step in steps}
        own = select(record.evaluations, "best-validation" if holdout else "best-test")
        for view, size in views.items():
            again = outcome_of(*read_scores(scores, view, own.step))
            # Rounding the scores can turn a near tie.
            assert len(set(again.wrong) ^ set(own.views[view].wrong)) <= 0.03 * size

        assert set(found.document.attachments) == {SCORES, model_name(own.step)}
        kernel = evidence.attachment(found, model_name(own.step))["kernel"]
        pipeline = DATASETS["mnist"].pipeline(None, record.trial.data_settings)
        images, labels = pipeline.training_view().chunk(0)
        expected = outcome_of(np.clip(images.reshape(160, -1) @ kernel, 0, 1), labels)
        assert record.training_errors == {own.step: expected}


def test_a_pause_at_every_point_changes_nothing_and_a_replay_agrees(full):
    full.run("--store", "paused", "--checkpoint-every", "0s")
    assert full.results("paused") == full.results()
    assert full.audit("verify", "--sample", 6).stdout.count("identical") == 6


def test_the_losses_of_an_epoch_are_its_own_where_windows_straddle_epochs(work):
    work.protocol(FULL_LENGTH.replace("train_examples = 160", "train_examples = 240"))
    work.run("--trials", 1, "--arm", "code")
    (record,) = work.records()
    assert (len(record.epoch_losses), len(record.losses)) == (4, 6)
    assert np.mean(record.epoch_losses[:2]) == pytest.approx(np.mean(record.losses[:3]), rel=1e-6)


@pytest.mark.parametrize("name", OFFICIAL)
def test_the_training_view_is_the_training_set(name, tmp_path):
    dataset, folder = DATASETS[name], tmp_path if name == "smallnorb" else None
    write_smallnorb(tmp_path)
    dataset.prepare(folder)
    for limit in (None, 7):
        settings = dataset.settings_type(holdout=True, train_examples=limit)
        view = dataset.pipeline(folder, settings).training_view()
        assert view.examples == settings.training_view_size(dataset.identify(folder))
    assert len(view.chunk(0)[1]) == 7
    if name == "mnist":
        plain = dataset.pipeline(None, settings.model_copy(update={"augmentation": "none"}))
        trained_on = next(plain.batches(0, 0, 7)).images
        assert {i.tobytes() for i in view.chunk(0)[0]} == {i.tobytes() for i in trained_on}


@pytest.mark.skipif(not (REPOSITORY / ".git").exists(), reason="needs a Git checkout")
def test_git_takes_the_models_and_no_other_weights():
    names = ["a.json", "a.scores.npz", f"a.{model_name(1)}.npz", "a.weights-1.npz"]
    paths = [f"reports/evidence/records/{name}" for name in names] + ["campaign/records/a.json"]
    ignored = subprocess.check_output(["git", "check-ignore", *paths], cwd=REPOSITORY, text=True)
    assert ignored.split() == ["reports/evidence/records/a.weights-1.npz"]


def test_status_tells_running_from_paused_and_names_a_move(work):
    def open_trainings():
        studies = json.loads(work.audit("status", "--json").stdout)["studies"]
        return [training for study in studies for training in study["unfinished"]]

    work.protocol(FULL_LENGTH.replace("epochs = 4", "epochs = 200"))
    one = ("--trials", 1, "--arm", "code")
    process = work.start_run(*one, slow=True)
    try:
        (seen,) = wait_until(lambda: [t for t in open_trainings() if t["error_percent"]])
        assert (seen["running"], seen["checkpoint"], seen["epochs"]) == (True, None, 200)
        assert seen["epoch"] == -(-seen["steps_done"] // 10)
        assert seen["loss"] > 0
        # No step is quicker than the fake backend's pause.
        assert seen["seconds_left"] > 0.03 * (2000 - seen["steps_done"])
        assert ": running, epoch " in work.audit("status").stdout
    finally:
        process.terminate()
    finish(process, 130)

    process = work.start_run(*one, slow=True)
    wait_until(lambda: work.files("heartbeats/*.json"))
    process.kill()
    finish(process, -signal.SIGKILL)
    (left,) = open_trainings()
    assert (left["running"], left["steps_done"] >= seen["steps_done"]) == (False, True)
    assert left["error_percent"] > 0
    assert (work.folder / left["checkpoint"]).exists()
    assert "moved" not in work.audit("status").stdout

    work.run(*one, environment={"FAKE_DEVICE": "cuda"})
    assert says(work.audit("status").stdout, "seed 0 moved … cpu, then cuda")
