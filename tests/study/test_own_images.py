"""A protocol's arms, carried over to a user's images."""

import numpy as np
import pytest

from audit import api
from audit.data.interface import DataIdentity
from audit.runner.scheduling.planning import RunOptions, make_plan
from audit.runner.trial.workload import inference_work
from audit.study.patching import resolve_settings
from audit.study.protocol import Patch
from implementations.models import CAPSNET, MNIST
from tests.data.synthetic import write_pictures


def network(side, channels, classes, **patch):
    sizes = dict.fromkeys(("train_size", "train_size_with_holdout", "test_size"), 1)
    data = DataIdentity(
        **{"name": "images", "sha256": "", "canonical": False, **sizes},
        class_names=tuple(map(str, range(classes))),
        image_shape=(side, side, channels),
    )
    return resolve_settings("images", [("arm", Patch(**patch))], "arm", on=data).model


@pytest.fixture
def plan(tmp_path):
    write_pictures(tmp_path / "pets", side=64, channels=3)

    def planned(protocol="mnist-discrepancies", **options):
        options = {"dataset": tmp_path / "pets", "store": tmp_path / "runs"} | options
        return make_plan(RunOptions(protocol, **options))

    return planned


def test_data_of_mnist_s_shape_gets_the_authors_networks():
    assert (network(28, 1, 10), network(28, 1, 10, network="capsnet")) == (MNIST, CAPSNET)


@pytest.mark.parametrize(("channels", "classes"), [(1, 2), (3, 1_000)])
def test_every_size_gets_a_network_of_moderate_cost(channels, classes):
    for side in range(8, 129):
        model = network(side, channels, classes)
        assert (model.image_shape, model.classes) == ((side, side, channels), classes)
        assert inference_work(model) < 4 * inference_work(MNIST)
        assert sum(p.size for p in model.parameters()) < 15_000_000
        assert network(side, channels, 10, network="capsnet").image_side == side


def test_an_arm_s_own_settings_win_but_must_fit_the_data():
    assert network(64, 3, 2, model={"conv1": {"stride": 3}}).map_sides[0] == 20
    with pytest.raises(api.InputError, match="images needs 2, not 10"):
        network(64, 3, 2, model={"classes": 10})


def test_a_network_that_does_not_fit_small_images_is_refused():
    with pytest.raises(api.InputError, match="a 5×5 kernel does not fit a 3×3 map"):
        network(16, 1, 2, model={"primary_kernel": 5})


def test_every_arm_of_a_shipped_protocol_is_planned_and_described(plan):
    planned = plan()
    study, notes = planned.manifest.study, "\n".join(planned.notes)
    assert study.arms.keys() == plan(dataset=None).manifest.study.arms.keys()
    assert study.arms["stem_stride=1"].trial.model.map_sides == (29, 27, 25, 23)
    assert (study.shipped, study.data.canonical) == (False, False)
    assert "8 training and 4 test images, 64×64 colour, in 2 classes (cat, dog)" in notes
    assert "set 2 of the training images aside" in notes
    assert "augmentation: the authors' for MNIST" in notes
    assert "augmentation=none (none)" in notes


def test_a_protocol_can_be_for_images_and_turn_augmentation_off(plan, tmp_path):
    (own := tmp_path / "own.toml").write_text(
        'dataset = "images"\nsettings.data.augmentation = "none"\nbudgets.quick.trials = 1'
    )
    assert "augmentation: none" in plan(own).notes
    assert plan(own).jobs[0].trial.data["augmentation"] == "none"
    with pytest.raises(api.InputError, match="give --dataset their folder"):
        plan(own, dataset=None)


def test_what_does_not_go_with_own_images_is_refused(plan, tmp_path):
    with pytest.raises(api.InputError, match="belong to multimnist"):
        plan("multimnist-discrepancies")
    with pytest.raises(api.InputError, match="not both"):
        plan(data_dir=tmp_path)


def test_scores_that_would_outweigh_the_pixels_are_not_kept(plan, tmp_path):
    images, labels = np.zeros((6_000, 20, 20), np.uint8), np.arange(6_000) % 1_000
    np.savez(
        path := tmp_path / "a.npz", x_train=images, y_train=labels, x_test=~images, y_test=labels
    )
    assert any("too many to keep" in note for note in plan(dataset=path, budget="paper").notes)
