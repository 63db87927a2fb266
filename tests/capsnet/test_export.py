"""Safetensors files, and the packaged model."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

from audit.capsnet.weights.packaging import packaged_trial
from audit.capsnet.weights.reading import load_weights
from audit.cli import main
from audit.errors import InputError
from audit.store.archives import pack
from audit.store.record import RECORD, Evaluation
from audit.store.side_files import WEIGHTS, SavedWeights, model_name
from audit.store.store import Store
from implementations import model_file
from implementations.model_file import ModelFile, read_model_file, read_pretrained
from implementations.models import MNIST, SMALLNORB
from tests.capsnet.files import (
    SMALL_CAPSNET,
    SMALL_MNIST,
    keras_layers,
    random_weights,
    write_keras,
    write_saved,
)
from tests.report.made_up import outcome, record

CODE = {"file": "idea.py", "name": "squash", "source": "raise SystemExit"}
SWITCHED = replace(SMALL_MNIST, squash="sabour", log_priors=False)


def export(*arguments):
    return CliRunner().invoke(main, ["export", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def packaged(tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "PACKAGED", tmp_path / "pretrained" / "model.safetensors")
    return model_file.PACKAGED


def test_a_trials_weights_keep_their_network_data_and_origin(tmp_path):
    source, out = write_saved(tmp_path / "w.npz", SWITCHED, pixel_scale=255), tmp_path / "w"
    assert export("--weights", source, "--out", out).stdout == f"{out}\n"
    before, after = load_weights(source), load_weights(out)
    assert (after.settings, after.file.origin) == (before.settings, before.file.origin)
    assert after.settings.data["pixel_scale"] == 255
    np.testing.assert_equal(safetensors.numpy.load_file(out), dict(before.arrays))
    assert export("--weights", out, "--out", out).exit_code == 0
    saved_again = read_model_file(out).with_weights(before.arrays)
    out.write_bytes(saved_again.to_bytes())
    assert load_weights(out).settings == before.settings


def test_the_authors_format_is_converted_and_nothing_is_overwritten(tmp_path):
    arrays, out = random_weights(bare := replace(MNIST, decoder="none")), tmp_path / "w.safetensors"
    source = write_keras(tmp_path / "w.h5", keras_layers(arrays))
    export("--weights", source, "--out", out)
    assert read_pretrained(str(out)).description == bare
    np.testing.assert_equal(load_weights(out).arrays, arrays)
    assert "does not say" in load_weights(out).file.origin
    source = source.rename(tmp_path / "taken.safetensors")
    result = export("--weights", out, "--out", source)
    assert (result.exit_code, "exists" in result.stderr) == (2, True)
    assert load_weights(source, "mnist").file.format == "keras"
    assert export("--weights", out).exit_code == export("--package", "--out", out).exit_code == 2


@pytest.mark.parametrize("name", ["x.tflite", "x.pt", "x.weights.h5", "x.safetensors.gz"])
def test_the_suffix_of_another_format_is_refused_before_the_weights_are_read(tmp_path, name):
    result = export("--weights", tmp_path / "absent.npz", "--out", tmp_path / name)
    assert (result.exit_code, "--out" in result.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("model", "dataset"), [(SMALL_CAPSNET, "mnist"), (SMALLNORB, "smallnorb")])
def test_a_models_own_file_needs_no_dataset_and_any_memory_order_will_do(tmp_path, model, dataset):
    arrays, path = random_weights(model), tmp_path / "m.safetensors"
    path.write_bytes(
        ModelFile(model, {n: np.asfortranarray(a) for n, a in arrays.items()}).to_bytes()
    )
    weights = load_weights(path)
    assert (weights.dataset, weights.settings.model) == (dataset, model)
    np.testing.assert_equal(weights.arrays, arrays)
    with pytest.raises(InputError, match="not a network for multimnist"):
        load_weights(path, "multimnist")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda about, _: about.update(format=2), "from a newer release"),
        (lambda about, _: about.pop("model"), "description of the network is damaged"),
        (lambda about, _: about["model"].update(novelty=1), "cannot be built here: novelty"),
        (lambda about, _: about["model"].update(classes=0), "classes must be positive"),
        (lambda about, _: about["model"].update(squash=CODE), "--run-code"),
        (lambda _, tensors: tensors.pop("primary.bias"), "'primary.bias' does not fit"),
    ],
)
def test_a_file_that_cannot_be_trusted_to_be_the_model_is_refused(tmp_path, change, message):
    path, tensors = tmp_path / "m.safetensors", random_weights(SMALL_MNIST)
    path.write_bytes(ModelFile(SMALL_MNIST, tensors).to_bytes())
    with safetensors.safe_open(path, "numpy") as file:
        about = json.loads(file.metadata()["capsnet-audit"])
    change(about, tensors)
    safetensors.numpy.save_file(tensors, path, {"capsnet-audit": json.dumps(about)})
    with pytest.raises(InputError, match=f"m.safetensors.*{message}"):
        load_weights(path)


def test_other_files_are_called_what_they_are(tmp_path):
    path = tmp_path / "m.safetensors"
    path.write_bytes(ModelFile(SMALL_MNIST, random_weights(SMALL_MNIST)).to_bytes()[:-9])
    with pytest.raises(InputError, match="cut short"):
        load_weights(path)
    safetensors.numpy.save_file({"fc.weight": np.ones(2, "f4")}, path)
    with pytest.raises(InputError, match="one model"):
        load_weights(path, "mnist")
    for other in (path, write_saved(tmp_path / "w.npz", SMALL_MNIST)):
        with pytest.raises(ValueError, match=r"audit export.*converts"):
            read_pretrained(other)


def test_without_its_trial_nothing_is_packaged(tmp_path, packaged):
    result = export("--package", "--store", tmp_path)
    assert (result.exit_code, "`audit campaign` trains it" in result.stderr) == (2, True)
    with pytest.raises(FileNotFoundError, match=r"the packaged model is missing.*Install"):
        read_pretrained(None)


def test_the_validation_set_alone_chooses_what_is_packaged(tmp_path, packaged):
    trial, store = packaged_trial(), Store(tmp_path / "store")
    assert (trial.seed, len(trial.rates), trial.data["holdout"]) == (0, 100, True)
    errors = {7: (41, 12), 9: (40, 12), 50: (20, 13)}  # By epoch: test, and validation.

    def evaluation(epoch, step):
        test, validation = errors.get(epoch, (60, 30))
        views = {
            "test": outcome(range(test), 10_000),
            "validation": outcome(range(validation), 5000),
        }
        return Evaluation(step=step, views=views)

    step = 7 * trial.steps_per_epoch
    made_up = record(trial, [evaluation(*each) for each in enumerate(trial.evaluation_steps, 1)])
    made_up = made_up.model_copy(update={"training_errors": {step: outcome(range(11), 55_000)}})
    arrays = trial.model.initial_weights(5)
    content = pack(WEIGHTS, SavedWeights(trial=trial, step=step), arrays)
    store.write(RECORD, trial.id, made_up, {model_name(step): content})

    card = packaged.with_name("README.md")
    assert export("--package", "--store", store.root).stdout == f"{packaged}\n{card}\n"
    np.testing.assert_equal(read_pretrained(None).weights, arrays)
    assert read_model_file(packaged).origin["step"] == step
    for fact in (
        "| 41 of 10,000 | 0.41 % |",
        "| 12 of 5,000 |",
        "| 11 of 55,000 |",
        "epoch 7 of 100",
    ):
        assert fact in card.read_text(encoding="utf-8")

    store.attachment_path(RECORD, trial.id, model_name(step)).write_bytes(content[:-1])
    assert "does not match the checksum" in export("--package", "--store", store.root).stderr
