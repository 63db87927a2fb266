"""What each backend's ONNX graph promises. Each runs these in its framework's own process."""

from dataclasses import replace

import pytest

from audit.capsnet.weights.onnx_file import TOLERANCE, checked_difference, sample_images
from audit.errors import InputError
from implementations.models import MULTIMNIST
from tests.capsnet.files import SMALL_CAPSNET, SMALL_MNIST, random_weights
from tests.ideas.on_a_backend import WithAFile


def difference(network):
    pixels = sample_images(network.description.image_shape)
    expected = network.scores(pixels / 255)
    assert expected.std(axis=0).max() > 100 * TOLERANCE  # The images matter.
    return checked_difference(network.to_onnx(255), pixels, expected)


class Deployed(WithAFile):
    def trained(self, backend, *lines):
        trial = self.trial(*lines)
        network = backend.build_with_user_code(trial.model, trial.seed)
        for _ in range(3):
            network.train_step(self.batch(trial), 0.05)
        return network

    @pytest.mark.parametrize(
        "model",
        [
            SMALL_CAPSNET,
            replace(MULTIMNIST, decoder="none"),
            replace(
                SMALL_MNIST, normalisation="instance", activation="leaky-relu", coupling="uniform"
            ),
        ],
        ids=["capsnet", "multimnist", "switched"],
    )
    def test_our_networks_keep_their_scores(self, backend, model):
        assert difference(backend.build(model, random_weights(model))) <= TOLERANCE

    @pytest.mark.parametrize(
        "lines",
        [
            [f'model.{part} = "Idea.py:{part}"' for part in ("squash", "coupling", "activation")],
            ['network = "Idea.py:logits"'],
            ['network = "Idea.py:capsules"'],
        ],
        ids=["parts", "logits", "capsules"],
    )
    def test_a_users_idea_keeps_its_scores(self, backend, lines):
        assert difference(self.trained(backend, *lines)) <= TOLERANCE

    def test_a_network_that_mixes_its_batch_is_refused(self, backend):
        with pytest.raises(InputError, match=r"batch size of 1 .* mixes the images"):
            difference(self.trained(backend, 'network = "Idea.py:mixing"'))
