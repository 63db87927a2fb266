import json
import shutil

import numpy as np
import pytest

from audit.checks.verify.comparison import score_difference
from audit.schema import content_hash
from audit.store.record import RECORD, Evaluation
from audit.store.side_files import SCORES, pack_scores
from audit.store.store import Store
from tests.runner.harness import FULL_LENGTH

pytestmark = pytest.mark.slow

ELSEWHERE = {"FAKE_VERSION": "2"}
ON_TORCH = ("--backend", "torch", "--kernels", "stock")


def forge(work, change):
    """Rewrite a record with a checksum that fits, as a careful forger would."""
    record = next(record for record in work.records() if not record.trial.data["holdout"])
    Store(work.folder / "runs").write(
        RECORD, record.trial.id, record.model_copy(update=change(record))
    )
    return record.trial.id


def fewer_errors(record, kept):
    test = record.evaluations[-1].views["test"]
    wrong, predicted = test.wrong[:kept], test.predicted[:kept]
    counts = {"missed": len(wrong), "failed": len(wrong), "wrong": wrong, "predicted": predicted}
    return {"evaluations": (Evaluation(step=40, views={"test": test.model_copy(update=counts)}),)}


def test_honest_records_pass_exactly(stored):
    assert stored.audit("verify", "--sample", 9).stdout.count("identical") == 4


def test_honest_records_pass_elsewhere_against_the_spread(stored):
    verdict = json.loads(
        stored.audit("verify", "--json", "--sample", 1, environment=ELSEWHERE).stdout
    )
    assert [replay["comparison"] for replay in verdict["replays"]] == ["seed spread"]


def test_an_edited_record_is_caught_without_training(stored):
    path = stored.files("records/*.json")[0]
    path.write_text(path.read_text().replace('"mean_train_loss":0.', '"mean_train_loss":1.'))
    output = stored.audit("verify", "--sample", 0, expect=1).stdout
    assert f"{path.name}: does not match its checksum" in output


def test_a_record_under_another_name_and_a_missing_side_file_are_caught(stored):
    first, second = stored.files("records/*.json")[:2]
    shutil.copy(first, second)
    first.with_suffix(".scores.npz").unlink()
    output = stored.audit("verify", "--sample", 0, expect=1).stdout
    assert f"{second.name}: holds another trial" in output
    assert "scores.npz: missing" in output


def test_one_hidden_error_with_a_fitting_checksum_is_caught_by_the_replay(stored):
    trial = forge(stored, lambda record: fewer_errors(record, -1))
    stored.audit("verify", "--sample", 0)
    assert "other evaluations" in stored.audit("verify", "--trial", trial, expect=1).stdout


def test_forged_class_scores_are_caught_by_the_replay(stored):
    store, record = Store(stored.folder / "runs"), stored.records()[0]
    forged = pack_scores({("test", 40): np.ones((1500, 10))}, {"test": np.zeros((1500, 1))})
    store.write(RECORD, record.trial.id, record, {SCORES: forged})
    result = stored.audit("verify", "--trial", record.trial.id, expect=1)
    assert "other class scores" in result.stdout


def test_a_replay_passes_over_further_checkpoints_and_misses_none():
    scores, other = np.arange(4), np.zeros(4)
    assert not score_difference({"test.1": other, "test.2": scores}, {"test.2": scores})
    assert score_difference({"test.1": scores}, {"test.2": scores})


@pytest.mark.parametrize("part", ["data", "model"])
def test_a_setting_from_a_later_release_is_refused_and_left_alone(stored, part):
    path = stored.files("records/*.json")[0]
    body = json.loads(path.read_text())
    del body["sha256"]
    body["content"]["trial"][part]["new_setting"] = 1
    path.write_text(json.dumps({"sha256": content_hash(body), **body}))
    assert "upgrade capsnet-audit" in stored.run(expect=2).stderr
    assert not stored.files("damaged/*")


def test_a_gross_forgery_is_caught_in_another_environment(stored):
    trial = forge(stored, lambda record: {"mean_train_loss": record.mean_train_loss / 2})
    result = stored.audit("verify", "--trial", trial, environment=ELSEWHERE, expect=1)
    assert "other seeds allow a gap" in result.stdout


def test_a_long_trial_is_replayed_in_part(stored):
    output = stored.audit("verify", "--max-steps", 25, "--sample", 4).stdout
    assert output.count("the first 20 of 40 steps: identical") == 4
    trial = forge(stored, lambda record: {"losses": (0.5, *record.losses[1:])})
    result = stored.audit("verify", "--max-steps", 25, "--trial", trial, expect=1)
    assert "another mean loss" in result.stdout


def test_trials_that_begin_alike_are_each_judged_by_their_own_replay(work):
    rows = "[arms.short]\ntraining.epochs = 2\n[arms.long]\ntraining.epochs = 5"
    work.protocol(FULL_LENGTH.replace('[arms.holdout]\nlevels.holdout = "on"', rows))
    work.run("--trials", 1)
    # The two longer ones are cut to the shortest, whose forged scores are no fault of theirs.
    short = min(work.records(), key=lambda record: record.trial.steps)
    forged = pack_scores({("test", 20): np.ones((300, 10))}, {"test": np.zeros((300, 1))})
    Store(work.folder / "runs").write(RECORD, short.trial.id, short, {SCORES: forged})
    command = ("verify", "--no-rescore", "--max-steps", 20, "--sample", 3, "--json")
    replays = json.loads(work.audit(*command, expect=1).stdout)["replays"]
    outcomes = {each["steps"]: (each["steps_replayed"], bool(each["problem"])) for each in replays}
    assert outcomes == {20: (20, True), 40: (20, False), 50: (20, False)}


def test_trials_that_begin_alike_are_replayed_on_their_own_threads(work):
    work.protocol(FULL_LENGTH)
    work.run("--trials", 1, "--arm", "code", *ON_TORCH)
    work.protocol(FULL_LENGTH.replace("epochs = 4", "epochs = 3"))
    work.run("--trials", 1, "--arm", "code", *ON_TORCH, "--threads", 2)
    output = work.audit("verify", "--no-rescore", "--max-steps", 10, "--json").stdout
    assert [replay["comparison"] for replay in json.loads(output)["replays"]] == ["exact"] * 2


def test_an_empty_store_does_not_pass(work):
    assert "nothing stored" in work.audit("verify", expect=2).stderr
