from dataclasses import replace

import numpy as np
import pytest

from audit.capsnet.probes.capsule_statistics import class_statistics
from audit.capsnet.probes.live_decoder import TOLERANCE, masked
from audit.capsnet.stored import INSPECTION, VIEWS, CapsuleViews
from audit.data.mnist.dataset import Mnist, MnistSettings
from audit.store.evidence import Evidence
from implementations.interface import capsule_lengths
from tests.capsnet.commands import audit_json, refusal, worker
from tests.capsnet.files import (
    SMALL_CAPSNET,
    SMALL_MNIST,
    SMALL_MULTIMNIST,
    random_weights,
    write_saved,
)

pytestmark = pytest.mark.slow

EXAMPLES = 80


def inspected(folder, model, *options, examples=EXAMPLES):
    path = write_saved(folder / "w.npz", model)
    audit_json("inspect", path, folder, "--examples", examples, *options)
    evidence = Evidence([folder])
    (found,) = evidence.all(INSPECTION)
    return found.value, CapsuleViews(**evidence.attachment(found, VIEWS))


def first_chunk(examples=EXAMPLES):
    images, labels = (
        Mnist().pipeline(None, MnistSettings(test_examples=examples)).views["test"].chunk(0)
    )
    return images[:, 0], labels[:, 0]


def test_statistics_describe_each_classs_own_capsule():
    random = np.random.default_rng(0)
    labels = np.arange(4000)[:, None] % 2
    capsules = np.empty((4000, 1, 2))
    capsules[::2, 0] = random.normal(0, (0.1, 0.01), (2000, 2)) @ [[0.6, -0.8], [0.8, 0.6]]
    capsules[1::2, 0] = (0.25, -0.5)

    found = class_statistics(capsules, labels)

    np.testing.assert_allclose(found["means"], [[0, 0], [0.25, -0.5]], atol=0.005)
    np.testing.assert_allclose(found["components"][0], [[-0.06, 0.08], [0.008, 0.006]], rtol=0.05)
    assert not found["components"][1].any()
    for histograms in (found["raw_histograms"], found["standard_histograms"]):
        assert (histograms.sum(axis=2) == 2000).all()
    within_one = found["standard_histograms"][0, 0, 9:15].sum() / 2000
    assert within_one == pytest.approx(0.683, abs=0.03)


def test_pictures_and_lengths_are_the_backends(tmp_path):
    inspection, views = inspected(tmp_path, SMALL_MNIST)
    images, labels = first_chunk()
    arrays = random_weights(SMALL_MNIST)
    network = worker().build(SMALL_MNIST, arrays)
    capsules = network.predict(images)
    lengths = capsule_lengths(capsules)
    predicted = lengths.argmax(axis=1)

    def drawn(position, change=0):
        vector = capsules[position, predicted[position]] + change
        return 255 * network.decode(masked(vector[None], predicted[[position]], 10))[0, ..., 0]

    assert (
        views.labels[:, 0].tolist() == labels[views.positions].tolist() == sorted([*range(10)] * 2)
    )
    np.testing.assert_allclose(views.inputs, 255 * images[views.positions, ..., 0], atol=0.5)
    np.testing.assert_allclose(views.reconstructions[7, 0], drawn(views.positions[7]), atol=0.51)
    perturbed = drawn(views.positions[views.perturbed_samples[1]], -0.2 * np.eye(16)[4])
    np.testing.assert_allclose(views.perturbed[1, 4, 1], perturbed, atol=3)
    np.testing.assert_allclose(views.means[3], capsules[labels == 3, 3].mean(axis=0), atol=1e-6)
    wrong = np.flatnonzero(predicted != labels)
    assert (inspection.outcome.failed, *views.mistake_positions) == (len(wrong), *wrong[:24])
    np.testing.assert_allclose(views.mistake_inputs, 255 * images[wrong[:24], ..., 0], atol=0.5)
    np.testing.assert_allclose(views.mistake_lengths, lengths[wrong[:24]], atol=1e-6)
    np.testing.assert_allclose(views.coupling.sum(axis=0), 1, atol=1e-5)
    assert np.array_equal(views.log_priors, arrays["routing.log_priors"][..., 0])
    assert 0 < inspection.decoder_error <= TOLERANCE


@pytest.mark.parametrize("backend", ["torch", "tensorflow"])
def test_each_routing_iteration_is_that_of_a_network_that_stops_there(tmp_path, backend):
    _, views = inspected(tmp_path, SMALL_CAPSNET, "--backend", backend)
    image = first_chunk()[0][views.positions[:1]]
    for iterations, lengths in enumerate(views.routed_lengths, start=1):
        model = replace(SMALL_CAPSNET, routing_iterations=iterations)
        capsules = worker().build(model, random_weights(model)).predict(image)
        np.testing.assert_allclose(lengths, capsule_lengths(capsules)[0], atol=1e-5)
    assert np.abs(np.diff(views.routed_lengths, axis=0)).max(axis=1).min() > 1e-3
    assert views.routed_couplings.shape == (5, 2, 72)
    np.testing.assert_allclose(views.routed_couplings[0], 0.1, atol=1e-6)
    assert views.routed_classes[0] == views.routed_lengths[-1].argmax()


def test_leaving_the_live_decoder_out_frees_its_space(tmp_path):
    inspected(tmp_path, SMALL_MNIST)
    assert len(list(tmp_path.glob("inspections/*.decoder.npz"))) == 1
    inspection, views = inspected(tmp_path, SMALL_MNIST, "--no-live-decoder")
    assert not list(tmp_path.glob("inspections/*.decoder.npz"))
    assert inspection.decoder_error is None
    assert views.reconstructions is not None


def test_too_few_examples_are_refused(tmp_path):
    path = write_saved(tmp_path / "w.npz", SMALL_MNIST)
    assert "raise --examples" in refusal("inspect", path, tmp_path, "--examples", 12)


def test_a_switch_that_would_only_change_the_label_is_refused(tmp_path):
    path = write_saved(tmp_path / "w.npz", SMALL_MULTIMNIST, "multimnist")
    assert "acts only in" in refusal("inspect", path, tmp_path, "--set", "metric=both-digits")


def test_a_class_with_one_example_has_no_spread():
    capsules = np.random.default_rng(0).normal(size=(3, 1, 4))
    found = class_statistics(capsules, np.array([[0], [0], [1]]))
    assert [bool(own.any()) for own in (*found["deviations"], *found["components"])] == [1, 0, 1, 0]
    np.testing.assert_allclose(found["means"][1], capsules[2, 0], rtol=1e-6)
