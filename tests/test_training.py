"""Today's code trains as the authors' does, and as it did when the evidence was made."""

import json
from pathlib import Path
from statistics import fmean

import pytest

from audit import api
from audit.store.evidence import Evidence
from audit.store.record import RECORD
from audit.study.loading import load_protocol
from audit.study.resolution import Stop, resolve_study

EVIDENCE = Path(__file__).parents[1] / "reports" / "evidence"
AUTHORS = json.loads(Path(__file__).with_name("training_500_steps.json").read_bytes())

FIRST_STEPS = 30
# Over these steps the two backends' published losses differ by at most 2.7e-4, in 30 seeds.
ROUNDING = 1e-3
CHANGES = {
    "rate": "training.learning_rate = 5.1e-4",
    "augmentation": 'levels.augmentation = "byerly"',
    "loss": "model.reconstruction_weight = 0.4",
    "routing": "model.log_priors = false",
}


def first_losses(folder, change="", **options):
    """Of seed 0, through the real runner."""
    (protocol := folder / "first.toml").write_text(
        f'dataset = "mnist"\n[arms.code]\n[arms.tried]\n{change}\n'
        f"[budgets.quick]\ntrials = 1\nsteps = {FIRST_STEPS}\ndata.test_examples = 10"
    )
    api.run(protocol, arms=["tried"], store=folder / "runs", quiet=True, **options)
    (found,) = Evidence([folder / "runs"]).all(RECORD)
    return found.value.losses


def published_losses(backend):
    stop = Stop(AUTHORS["steps"])
    study = resolve_study(load_protocol("mnist-discrepancies"), "standard", stop, backend)
    record = Evidence([EVIDENCE]).record(study.arms["code"].trial.id).value
    return pytest.approx(record.losses[: FIRST_STEPS // record.loss_window], rel=ROUNDING)


def assert_as_the_authors(store, backend):
    ours = api.load_results(store).query(
        "dataset == 'mnist' and arm == 'code' and steps == 500 and selection == 'last'"
    )
    ours = ours[ours.backend == backend]
    assert (len(ours), set(ours.test_size)) == (6, {AUTHORS["test_size"]})
    their_error = 100 * fmean(AUTHORS["test_errors"]) / AUTHORS["test_size"]
    assert abs(ours.error_percent.mean() - their_error) <= 0.7
    assert abs(ours.mean_train_loss.mean() - fmean(AUTHORS["mean_train_loss"])) <= 0.012


@pytest.mark.parametrize("backend", ["torch", "tensorflow"])
def test_the_published_500_step_trials_agree_with_the_authors_code(backend):
    assert_as_the_authors(EVIDENCE, backend)


@pytest.mark.parametrize(
    ("backend", "kernels"),
    [
        ("torch", "auto"),
        pytest.param("torch", "stock", marks=pytest.mark.slow),
        pytest.param("tensorflow", "stock", marks=pytest.mark.slow),
    ],
)
def test_a_trial_begins_as_the_published_one_did(tmp_path, backend, kernels):
    assert first_losses(tmp_path, backend=backend, kernels=kernels) == published_losses(backend)


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_small_change_to_training_shows_in_that_beginning(tmp_path, change):
    assert first_losses(tmp_path, change, backend="torch") != published_losses("torch")


@pytest.mark.slow
def test_six_seeds_trained_now_agree_with_the_authors_code(tmp_path):
    options = {"budget": "standard", "arms": ["code"], "steps": 500, "trials": 6}
    api.run("mnist-discrepancies", **options, backend="torch", store=tmp_path, quiet=True)
    assert_as_the_authors(tmp_path, "torch")
