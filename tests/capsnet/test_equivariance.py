from types import SimpleNamespace

import numpy as np
import pytest

from audit.capsnet.analysis.equivariance import cumulative_shares, summarise_shares
from audit.capsnet.probes.equivariance import Resampling, network_shares, random_shares
from audit.capsnet.stored import EQUIVARIANCE
from audit.data.batching import ChunkedView
from audit.errors import InputError
from audit.store.evidence import Evidence
from tests.capsnet.commands import audit, audit_json, refusal
from tests.capsnet.files import SMALL_CAPSNET, SMALL_MNIST, SMALL_MULTIMNIST, write_saved


def test_shares_are_those_of_the_centred_series():
    line = np.outer([0, 1, 2, 7], [1, 2, 2])
    cross = np.array([[3, 0, 0], [-3, 0, 0], [0, 1, 0], [0, -1, 0]])
    still = np.full((4, 3), 0.3)
    shares = cumulative_shares(np.array([line, still, cross]) + 5.0)
    np.testing.assert_allclose(shares, [[1, 1, 1], [0.9, 1, 1]])

    summary = summarise_shares(shares)
    assert (summary.series, summary.first) == (2, pytest.approx(0.95))
    assert summary.deviation == pytest.approx(0.1 / 2**0.5)
    assert summary.standard_error == pytest.approx(0.05)
    assert summarise_shares(shares[:1]).deviation is None


@pytest.mark.parametrize(("steps", "printed"), [(11, 0.2557), (51, 0.1349)])
def test_uniform_vectors_give_the_papers_random_row_and_gaussian_ones_do_not(steps, printed):
    uniform, gaussian = (random_shares(name, steps, 16) for name in ("uniform", "normal"))
    # The paper's mean has a sampling error as large as ours.
    noise = 3 * 2**0.5 * uniform.standard_error
    assert abs(uniform.first - printed) < noise < abs(gaussian.first - printed)


def test_images_move_as_stated():
    images = np.random.default_rng(0).random((2, 6, 6, 2), np.float32)
    zero, edge = Resampling(), Resampling(border="edge")
    right, up = zero.moved(images, "translation-x", 2), edge.moved(images, "translation-y", -1)
    assert np.array_equal(right[:, :, 2:], images[:, :, :-2])
    assert not right[:, :, :2].any()
    assert np.array_equal(up, images[:, [1, 2, 3, 4, 5, 5]])
    turned = zero.moved(images, "rotation", 90)
    np.testing.assert_allclose(turned, np.rot90(images, axes=(1, 2)), atol=1e-6)
    assert np.isin(Resampling("nearest", "edge").moved(images, "rotation", 10), images).all()
    assert not np.isin(edge.moved(images, "rotation", 10), images).all()


def centroid_probe(label):
    """Class 1's capsule is a dot's place, so translations are lines. Class 0's never moves."""
    image = np.zeros((1, 1, 28, 28, 1), np.float32)
    image[..., 7, 14, :] = 1

    def predict(images):
        places = np.einsum("nrc,drc->nd", images[..., 0], np.indices((28, 28)))
        places /= images.sum(axis=(1, 2))
        return np.stack([np.ones_like(places), places], axis=1)

    probe = SimpleNamespace(
        finite=lambda values: values,
        view=ChunkedView(23, lambda at: (image.repeat(len(at), 0), np.full((len(at), 1), label))),
        subject=SimpleNamespace(weights=SimpleNamespace(name="w")),
    )
    return probe, SimpleNamespace(predict=predict)


def test_the_true_classs_capsule_is_followed():
    seen = []
    shares = network_shares(*centroid_probe(1), Resampling(), lambda *counts: seen.append(counts))
    angles = np.radians(np.arange(-25, 26))
    arc = np.sin(angles).var() / (np.sin(angles).var() + np.cos(angles).var())
    assert [s.first for s in shares.values()] == pytest.approx([1, 1, arc], abs=1e-3)
    assert {s.series for s in shares.values()} == {23}
    assert seen[-1] == (23, 23)
    with pytest.raises(InputError, match="no capsule changes"):
        network_shares(*centroid_probe(0), Resampling())


def test_the_command_stores_one_result_for_each_resampling(tmp_path):
    path = write_saved(tmp_path / "w.npz", SMALL_CAPSNET)
    printed = audit_json("equivariance", path, tmp_path, "--examples", 2)
    options = ["--examples", 2, "--interpolation", "nearest"]
    text = audit("equivariance", path, tmp_path, *options).stdout

    results = {f.value.interpolation: f.value for f in Evidence([tmp_path]).all(EQUIVARIANCE)}
    bilinear, nearest = results["bilinear"].network, results["nearest"].network
    assert printed["shares"]["rotation"]["first"] == bilinear["rotation"].first
    assert f"{100 * nearest['rotation'].first:.2f} ±" in text
    assert bilinear["translation-x"] == nearest["translation-x"]
    assert bilinear["rotation"] != nearest["rotation"]
    assert len(bilinear["rotation"].cumulative) == 16
    assert [r.has_default_method for r in (results["bilinear"], results["nearest"])] == [
        True,
        False,
    ]
    assert results["bilinear"].subject.environment["kernels"] == "stock"


def test_an_axis_that_leaves_a_tensor_unused_can_be_switched(tmp_path):
    path = write_saved(tmp_path / "w.npz", SMALL_MNIST)
    printed = audit_json("equivariance", path, tmp_path, "--examples", 2, "--set", "log_priors=off")
    assert printed["switched"] == {"log_priors": "off"}


def test_images_of_two_objects_are_refused(tmp_path):
    path = write_saved(tmp_path / "w.npz", SMALL_MULTIMNIST, "multimnist")
    assert "images have two" in refusal("equivariance", path, tmp_path)
