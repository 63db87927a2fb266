import contextlib
import json
import os
import pty
import re
import shutil

import numpy as np
import pytest

from audit.analysis.selection import select, selected_steps
from audit.runner.trial.scoring import outcome_of
from audit.store.archives import unpack
from audit.store.evidence import Evidence
from audit.store.record import RECORD
from audit.store.side_files import SCORES, WEIGHTS, read_scores
from tests.data.synthetic import write_idx, write_smallnorb
from tests.runner import fake_backend
from tests.runner.harness import TINY, finish
from tests.words import says

pytestmark = pytest.mark.slow


def test_running_again_skips_what_is_stored_and_more_trials_add_only_new_ones(work, undisturbed):
    work.run("--trials", 1)
    first = {path: path.stat().st_mtime_ns for path in work.files("records/*")}
    assert "2 already stored" in work.run("--trials", 1).stdout
    assert "2 finished, 2 already stored" in work.run("--jobs", 2).stdout
    assert {path: path.stat().st_mtime_ns for path in first} == first
    assert work.results() == undisturbed.results()


def test_divided_seeds_merge_without_counting_a_trial_twice(work, undisturbed):
    work.run("--store", "a", "--trials", 1)
    work.run("--store", "b", "--trials", 1, "--first-seed", 1)
    shutil.copytree(undisturbed.folder / "runs", work.folder / "c")
    status = work.audit("status", "--json", "--store", "a", "--store", "b", "--store", "c")
    (study,) = json.loads(status.stdout)["studies"]
    assert (study["trainings"], study["finished"]) == (4, 4)
    assert work.results("a") | work.results("b") == undisturbed.results()


def test_a_record_gives_its_end_to_the_millisecond(undisturbed):
    record, *_ = undisturbed.records()
    assert re.fullmatch(r"[\d-]+T[\d:]+\.\d{3}\+00:00", record.provenance.written)


def test_trials_run_seed_by_seed(work):
    lines = [line for line in work.run().stderr.splitlines() if "% test error" in line]
    order = [line.split("] ")[1].split(":")[0] for line in lines]
    assert order == ["code seed 0", "holdout seed 0", "code seed 1", "holdout seed 1"]
    # A report may quote another checkpoint of the same trial.
    assert all("last checkpoint" in line for line in lines)


def test_side_files_hold_the_ensembles_checkpoint_and_agree_with_the_record(undisturbed):
    evidence = Evidence([undisturbed.folder / "runs"])
    for found in evidence.all(RECORD):
        record, arrays = found.value, evidence.attachment(found, SCORES)
        chosen = select(record.evaluations, "best-validation") or record.evaluations[-1]
        assert set(arrays) == {"test.labels", f"test.{chosen.step}"}
        stored, again = chosen.views["test"], read_scores(arrays, "test", chosen.step)
        # Rounding the scores can turn a near tie.
        assert len(set(stored.wrong) ^ set(outcome_of(*again).wrong)) < 0.02 * stored.examples
    for kind, seed in (("weights", 0), ("classifier", 1)):
        saved = [unpack(WEIGHTS, p, p)[0] for p in undisturbed.files(f"records/*.{kind}-*.npz")]
        kept = {(each.trial.seed, each.trial.data["holdout"]) for each in saved}
        assert kept == {(seed, False), (seed, True)}


def test_asking_for_weights_later_retrains_only_trials_without_them(work, undisturbed):
    shutil.copytree(undisturbed.folder / "runs", work.folder / "runs")
    assert "2 finished, 2 already stored" in work.run("--save-weights").stdout
    assert len(work.files("replaced/*/records/*.json")) == 2
    for key, (record, files) in work.results().items():
        assert record == undisturbed.results()[key][0]
        assert {SCORES, "weights-40"} <= set(files)


def test_weights_may_be_deleted(work, undisturbed):
    shutil.copytree(undisturbed.folder / "runs", work.folder / "runs")
    for path in (*work.files("records/*.weights-*"), *work.files("records/*.classifier-*")):
        path.unlink()
    assert "4 already stored" in work.run().stdout
    work.audit("verify", "--sample", 0)
    assert "1 finished" in work.run("--arm", "code", "--trials", 1, "--save-weights").stdout


def test_schedule_axes_act_from_their_epoch_and_not_before(work):
    work.protocol(
        'extends = "mnist-discrepancies"\n'
        "budgets.paper.data = { train_examples = 160, test_examples = 20 }"
    )
    arms = ("code", "lr_decay=0.98", "lr_floor=none", "epochs=100")
    work.run("--budget", "paper", "--trials", 1, *(f"--arm={arm}" for arm in arms))
    evidence = Evidence([work.folder / "runs"])
    trials = evidence.manifests()[0].trials
    # An epoch is ten steps, which is one point of the loss curve.
    code, decay, no_floor, shorter = (evidence.record(trials[arm][0]).value.losses for arm in arms)
    assert (len(code), shorter) == (150, code[:100])
    for curve, epoch in ((decay, 2), (no_floor, 77)):
        assert np.flatnonzero(np.array(curve) != code)[0] == epoch - 1


def test_a_whole_schedule_on_little_data_lets_the_plateau_act(work):
    work.protocol(
        'extends = "mnist-discrepancies"\n'
        "settings.training = { epochs = 30, learning_rate = 1e-7, lr_floor = 1e-4 }\n"
        "budgets.paper.data = { train_examples = 40, test_examples = 20, validation_examples = 3 }"
    )
    work.run("--budget", "paper", "--trials", 1, "--arm", "holdout", "--arm", "plateau=on")
    without, with_plateau = sorted(work.records(), key=lambda record: record.trial.plateau)
    # 40 examples are two whole batches and a short one.
    assert [evaluation.step for evaluation in without.evaluations] == list(range(3, 91, 3))
    assert with_plateau.evaluations[:5] == without.evaluations[:5]
    assert with_plateau.losses[0] == without.losses[0]
    assert with_plateau.losses[-1] != without.losses[-1]


@pytest.mark.parametrize(
    ("fault", "steps"), [(fake_backend.NAN, fake_backend.FAULT_STEP), (fake_backend.NAN_SCORES, 40)]
)
def test_a_nan_ends_only_its_own_trial(work, undisturbed, fault, steps):
    work.protocol(f"{TINY}\n[arms.bad]\nmodel.reconstruction_weight = {fault}\nkeep = ['scores']")
    assert "4 finished, 2 diverged" in work.run().stdout
    assert [r.steps_done for r in work.records() if r.status == "diverged"] == [steps, steps]
    assert undisturbed.results().items() <= work.results().items()
    assert "6 already stored" in work.run().stdout


def test_a_failure_shows_at_once_with_its_log_and_the_rest_go_on(work):
    work.protocol(f"{TINY}\n[arms.bad]\nmodel.reconstruction_weight = {fake_backend.RAISES}")
    result = work.run(expect=1)
    assert "4 finished, 2 failed" in result.stdout
    log = result.stderr
    assert log.index("FAILED: RuntimeError: a planted fault") < log.index("code seed 1")
    assert "the last thing that the backend logged" in log
    assert "bad seed 0, at step 0 of 40: failed: RuntimeError" in work.audit("status").stdout


def test_a_trial_that_kills_every_worker_fails_in_the_end(work):
    work.protocol(f"{TINY}\n[arms.bad]\nmodel.reconstruction_weight = {fake_backend.DIES}")
    result = work.run("--arm", "bad", "--trials", 1, expect=1)
    assert result.stderr.count("trying again") == 2
    assert says(result.stderr, "FAILED: … fake worker … status 9")


def test_other_data_runs_and_is_labelled(work):
    write_idx(work.folder / "fashion")
    log = work.run("--data-dir", "fashion").stderr
    assert "not the official mnist data" in log
    assert says(log, "leaving out … holdout: … too small")
    work.run("--data-dir", "fashion", "--arm", "holdout", expect=2)
    assert "not the official data" in work.audit("status").stdout


@pytest.mark.parametrize("dataset", ["multimnist", "smallnorb"])
def test_extra_views_are_scored_at_selected_checkpoints_and_survive_pauses(work, dataset):
    data, folder, extra = "partners = 30", (), {"shift-6": 1500, "shift-4": 1500}
    if dataset == "smallnorb":
        write_smallnorb(work.folder / "norb", test=50)
        data, folder, extra = "test_patches = 40", ("--data-dir", "norb"), {"patches": 50}
    work.protocol(
        f'dataset = "{dataset}"\n'
        "settings.model = { decoder = 'none' }\n"
        "arms.code = { levels.holdout = 'on', keep = ['scores'] }\n"
        "budgets.quick = { trials = 1, steps = 12, holdout_points = 6, "
        f"data = {{ {data}, test_examples = 50, validation_examples = 5 }} }}"
    )
    work.run(*folder)
    work.run(*folder, "--store", "paused", "--checkpoint-every", "0s")
    assert work.results("paused") == work.results()
    (record,) = work.records()
    chosen = selected_steps(record.evaluations)
    for evaluation in record.evaluations:
        sizes = {name: outcome.examples for name, outcome in evaluation.views.items()}
        assert sizes == {
            "test": 50,
            "validation": 5,
            **(extra if evaluation.step in chosen else {}),
        }


def test_a_very_large_test_keeps_counts_only(work):
    work.protocol(
        'dataset = "multimnist"\n'
        "arms.code.keep = ['scores']\n"
        "budgets.quick = { trials = 1, steps = 5, data = { test_examples = 101, partners = 1000 } }"
    )
    work.run()
    outcome = work.records()[0].evaluations[-1].views["shift-6"]
    assert (outcome.examples, outcome.wrong) == (101_000, None)
    assert outcome.failed <= outcome.missed <= 2 * outcome.failed
    results = set(work.files("records/*")) - set(work.files("records/*.weights-*"))
    assert sum(path.stat().st_size for path in results) < 10_000


def test_a_terminal_gets_a_live_display_and_a_pipe_plain_lines(work):
    assert "\x1b" not in work.run("--trials", 1).stderr
    terminal, device = pty.openpty()
    process = work.start_run(
        slow=True, environment={"TERM": "xterm"}, preexec_fn=lambda: os.dup2(device, 2)
    )
    os.close(device)
    shown = b""
    # Linux reports the far end's closing as an error.
    with os.fdopen(terminal, "rb", buffering=0) as screen, contextlib.suppress(OSError):
        while chunk := screen.read(4096):
            shown += chunk
    finish(process)
    assert b"all trials" in shown
    assert b" left)" in shown


def test_two_objects_earn_half_credit_each():
    scores = np.array([[9, 8, 0, 0], [9, 0, 8, 0], [0, 0, 9, 8]], float)
    outcome = outcome_of(scores, np.array([[1, 0]] * 3))
    assert (outcome.wrong, outcome.predicted) == ((1, 2, 2), (2, 2, 3))
    assert (outcome.errors(), outcome.errors("all-objects")) == (1.5, 2)
