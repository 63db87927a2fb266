import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from audit.capsnet.stored import WEIGHTS_SCORE
from audit.data.sampling import scored_sample
from audit.store.evidence import Evidence
from implementations.interface import Batch, capsule_lengths
from implementations.models import SMALLNORB
from tests.capsnet.commands import audit, audit_json, refusal, worker
from tests.capsnet.files import (
    SMALL_MNIST,
    SMALL_MULTIMNIST,
    keras_layers,
    random_weights,
    write_keras,
    write_saved,
)
from tests.data.synthetic import mat_bytes, smallnorb_path, write_idx, write_smallnorb

pytestmark = pytest.mark.slow

CHECKPOINTS = Path(__file__).parents[3] / "shared" / "data" / "checkpoints"
needs_checkpoints = pytest.mark.skipif(
    not CHECKPOINTS.is_dir(), reason="the reference checkpoints are not part of the project"
)


def stored(store):
    return [found.value for found in Evidence([store]).all(WEIGHTS_SCORE)]


@needs_checkpoints
@pytest.mark.parametrize("backend", ["torch", "tensorflow"])
def test_a_file_from_the_authors_code_gives_its_recorded_scores(tmp_path, backend):
    options = ["--dataset", "mnist", "--backend", backend, "--examples", 300]
    out = tmp_path / "scores.npy"
    audit_json("evaluate", CHECKPOINTS / "mnist_one_epoch.h5", tmp_path, *options, "--scores", out)
    recorded = np.load(CHECKPOINTS / "mnist_one_epoch_scores.npy")
    sample = scored_sample(np.arange(10_000), 300, "test")
    np.testing.assert_allclose(np.load(out), recorded[sample], atol=1e-4, rtol=0)


@needs_checkpoints
def test_the_released_smallnorb_weights_give_the_errors_of_the_authors_code(tmp_path):
    """On all 24,300 pairs the authors' code errs on 2.4 %, and on 15.8 % with uniform coupling."""
    # The file is ordered by toy, so its beginning is no sample of it.
    chosen = scored_sample(np.arange(24_300), 400, "test")
    with np.load(CHECKPOINTS.parent / "smallnorb-jpeg" / "testing.npz") as copy:
        jpegs = np.split(copy["jpeg"], copy["offsets"][1:-1])
        labels = copy["labels"][chosen].astype("<i4")
    images = np.array([[Image.open(io.BytesIO(jpegs[2 * n + c])) for c in (0, 1)] for n in chosen])
    write_smallnorb(tmp_path, train=10, test=1)
    smallnorb_path(tmp_path, "test_dat").write_bytes(mat_bytes(images))
    smallnorb_path(tmp_path, "test_cat").write_bytes(mat_bytes(labels))
    released = CHECKPOINTS / "efficient_capsnet_SMALLNORB.h5"
    options = ["--dataset", "smallnorb", "--data-dir", tmp_path]

    plain = audit_json("evaluate", released, tmp_path, *options)
    uniform = audit_json("evaluate", released, tmp_path, *options, "--set", "coupling=uniform")

    assert plain["weights"]["released"]
    # Three binomial standard errors.
    assert plain["error_percent"] == pytest.approx(2.4, abs=2.3)
    assert uniform["error_percent"] == pytest.approx(15.8, abs=5.5)


def test_scores_errors_and_the_stored_result_agree_with_the_backend(tmp_path):
    data = write_idx(tmp_path / "data")
    path = write_saved(tmp_path / "w.npz", SMALL_MNIST, pixel_scale=255, test_examples=5)
    out = tmp_path / "scores"

    printed = audit_json(
        "evaluate", path, tmp_path, "--data-dir", tmp_path / "data", "--scores", out
    )

    network = worker().build(SMALL_MNIST, random_weights(SMALL_MNIST))
    lengths = capsule_lengths(network.predict(data["x_test"][..., None] / np.float32(255)))
    wrong = np.flatnonzero(lengths.argmax(axis=1) != data["y_test"])
    np.testing.assert_allclose(np.load(out), lengths, atol=1e-6)
    assert (printed["errors"], printed["examples"]) == (len(wrong), 30)
    assert printed["canonical_data"] is False
    (score,) = stored(tmp_path)
    assert score.outcome.wrong == tuple(wrong)
    assert score.subject.trained_on_other_data
    assert score.subject.departures == {"decoder_widths": (30,), "pixel_scale": 255}
    assert (score.subject.weights.name, score.subject.environment["device"]) == ("w.npz", "cpu")


def test_the_routing_summary_is_that_of_the_backends_stages(tmp_path):
    data = write_idx(tmp_path / "data")
    path, options = write_saved(tmp_path / "w.npz", SMALL_MNIST), ["--data-dir", tmp_path / "data"]
    weights, images = random_weights(SMALL_MNIST), data["x_test"][..., None] / np.float32(256)
    batch = Batch(images, data["y_test"].astype(np.int64)[:, None], images[:, None])
    stages = worker().build(SMALL_MNIST, weights).stages(batch, training=False)
    lengths = np.linalg.norm(stages["primary.capsules"], axis=-1)
    assert audit_json("evaluate", path, tmp_path, *options)["routing"] == pytest.approx(
        {
            "examples": 30,
            "log_prior": weights["routing.log_priors"].mean(),
            "true_coupling": stages["routing.coupling"][range(30), data["y_test"]].mean(),
            "primary_length": lengths.mean(),
            "saturated": (lengths > 0.99).mean(),
        },
        abs=1e-5,
    )
    switched = audit_json("evaluate", path, tmp_path, *options, "--set", "coupling=uniform")
    assert switched["routing"] is None


def test_the_same_question_replaces_its_answer_and_another_adds_one(tmp_path):
    path = write_saved(tmp_path / "w.npz", SMALL_MNIST)
    audit_json("evaluate", path, tmp_path, "--examples", 5)
    path = path.rename(tmp_path / "renamed.npz")
    audit_json("evaluate", path, tmp_path, "--examples", 5, "--set", "coupling=attention")
    assert [score.subject.weights.name for score in stored(tmp_path)] == ["renamed.npz"]
    audit_json("evaluate", path, tmp_path, "--examples", 6)
    audit_json("evaluate", path, tmp_path, "--examples", 5, "--set", "log_priors=off")
    assert len(stored(tmp_path)) == 3


def test_patches_are_averaged_into_one_score_for_each_example(tmp_path):
    write_smallnorb(tmp_path / "data", train=10, test=3)
    arrays = random_weights(replace(SMALLNORB, decoder="none"))
    path = write_keras(tmp_path / "w.h5", keras_layers(arrays))
    options = ["--dataset", "smallnorb", "--data-dir", tmp_path / "data"]
    scores = {}
    for patches in (1, 40):
        chosen = ["--set", f"test_patches={patches}", "--scores", tmp_path / "s.npy"]
        view = audit_json("evaluate", path, tmp_path, *options, *chosen)["view"]
        scores[view] = np.load(tmp_path / "s.npy")
    assert scores["test"].shape == scores["patches"].shape == (3, 5)
    assert not np.allclose(scores["test"], scores["patches"], atol=1e-6)


def test_multimnist_is_scored_by_either_metric(tmp_path):
    path = write_saved(tmp_path / "w.npz", SMALL_MULTIMNIST, "multimnist")
    options = ["--examples", 7, "--partners", 3]
    half = audit_json("evaluate", path, tmp_path, *options)
    both = audit_json("evaluate", path, tmp_path, *options, "--set", "metric=both-digits")
    assert (half["examples"], half["whole_test"]) == (21, False)
    assert half["errors"] == half["missed_objects"] / 2 < both["errors"] == both["failed_examples"]


def test_plain_output_names_the_switch_and_the_count(tmp_path):
    path = write_saved(tmp_path / "w.npz", SMALL_MNIST)
    result = audit("evaluate", path, tmp_path, "--examples", 8, "--set", "coupling=uniform")
    text = result.stdout
    assert "log_priors=off" in result.stderr
    assert "Efficient-CapsNet on MNIST, coupling=uniform" in text
    assert f"{stored(tmp_path)[0].outcome.missed} errors in 8 examples" in text


def test_bad_requests_store_nothing_and_lose_nothing(tmp_path):
    path, store = write_saved(tmp_path / "w", SMALL_MNIST), tmp_path / "store"
    content = path.read_bytes()
    for name in ("s.csv", "s.npz"):
        assert "--scores" in refusal("evaluate", path, store, "--scores", tmp_path / name)
        assert not (tmp_path / name).exists()
    assert "is the weights file" in refusal("evaluate", path, store, "--scores", path)
    assert "MNIST has no pairs" in refusal("evaluate", path, store, "--partners", 2)
    huge = {name: values * np.float32(1e20) for name, values in random_weights(SMALL_MNIST).items()}
    other = write_saved(tmp_path / "huge.npz", SMALL_MNIST, arrays=huge)
    assert "overflow" in refusal("evaluate", other, store, "--examples", 2)
    assert path.read_bytes() == content
    assert not store.exists()
