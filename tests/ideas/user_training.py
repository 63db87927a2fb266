"""What each backend promises a user's optimiser, loss and augmentation."""

import numpy as np
import pytest

from audit.runner.trial.building import build_with_user_code
from audit.store.archives import unpack
from audit.store.checkpoint import CHECKPOINT
from implementations.user_code import UserCodeError
from tests.ideas.on_a_backend import WithAFile

AUGMENTATIONS = """
import numpy as np
def noisy(images, generator):
    images += generator.normal(0, 0.1, images.shape) * np.random.rand()
    return images
def flipped(images, generator): return images[:, :, ::-1] if generator.random() < 0.5 else images
def wide(images, generator): return images + generator.normal(0, 0.1, images.shape)
def squeezed(images, generator): return images.squeeze()[..., None]
def same(images, generator): return images
def cropped(images, generator): return images[:, 2:]
def in_place(images, generator): images *= 2
def infinite(images, generator): return images + np.inf
"""
NETWORK = 'network = "Idea.py:mlp"'


def keys(**names):
    section = {"augmentation": "data"}
    return [f'{section.get(k, "training")}.{k} = "Idea.py:{name}"' for k, name in names.items()]


class TrainingPromises(WithAFile):
    def steps(self, count, *lines):
        """In epochs of two steps."""
        trial = self.trial(*lines, train=32)
        rates = trial.rates[:1] * count
        return trial.model_copy(
            update={"steps": count, "evaluation_steps": (count,), "rates": rates}
        )

    @pytest.mark.parametrize(
        "lines",
        [
            [NETWORK, *keys(optimiser="rmsprop", loss="smoothed", augmentation="noisy")],
            [NETWORK, *keys(optimiser="scheduled", augmentation="wide")],
            [NETWORK, *keys(optimiser="ByHand")],
            keys(optimiser="momentum"),
            keys(loss="of_capsules"),
            keys(augmentation="flipped"),
        ],
        ids=["all", "scheduler", "hand-written", "our network", "loss", "augmentation"],
    )
    def test_it_resumes_bit_for_bit_in_a_new_network(self, backend, lines):
        trial = self.steps(7, *lines)
        assert "two results" not in (self.advance(backend, trial, preflight=True).notice or "")
        whole, part = self.advance(backend, trial).record, self.advance(backend, trial, seconds=0)
        for _ in range(2):
            part = self.advance(backend, trial, part.checkpoint, seconds=0)
        # Mid-epoch, and after a scheduler's step. `unpack` refuses a pickle.
        assert unpack(CHECKPOINT, part.checkpoint, "")[0].record.steps_done == 3
        resumed = self.advance(backend, trial, part.checkpoint).record
        assert (resumed.status, resumed.differences(whole)) == ("finished", [])
        assert resumed.mean_train_loss == whole.mean_train_loss
        assert resumed.provenance.environments[0]["kernels"] == "stock"

    def test_the_rate_is_the_optimisers_and_its_scheduler_steps_once_an_epoch(self, backend):
        trial = self.steps(5, 'network = "Idea.py:linear"', *keys(optimiser="halving"))
        network, batch = build_with_user_code(backend, trial), self.batch(trial)
        for rate in (0.1, 0.1, 0.05, 0.05, 0.025):
            before, gradients = network.state().weights, network.gradients(batch)
            network.train_step(batch, 123.0)
            after = network.state().weights
            for name, gradient in gradients.items():
                np.testing.assert_allclose(after[name], before[name] - rate * gradient, atol=1e-7)

    def test_a_loss_takes_the_margins_place_beside_the_decoders_term(self, backend):
        ours, theirs = self.trial(), self.trial(*keys(loss="of_capsules"))
        batch = self.batch(ours)
        stages = backend.build(ours.model, ours.model.initial_weights(0)).stages(batch, True)
        own = -np.square(stages["capsules"][np.arange(16), batch.labels[:, 0]]).mean()
        loss = build_with_user_code(backend, theirs).train_step(batch, 0.01)
        assert loss == pytest.approx(own + 0.392 * stages["reconstruction_mse"], rel=1e-4)
        assert "0.392 × the decoder" in self.advance(backend, theirs, preflight=True).notice

    def test_the_optimiser_knows_the_classes_of_the_networks_file(self, backend):
        trial = self.trial('network = "Idea.py:Own"', *keys(optimiser="for_own"))
        assert self.advance(backend, trial).record.status == "finished"

    def test_an_augmentation_acts_and_replaces_ours(self, backend):
        plain, same, noisy = (
            self.advance(backend, self.trial(NETWORK, *line)).record.mean_train_loss
            for line in (
                ['data.augmentation = "none"'],
                keys(augmentation="same"),
                keys(augmentation="noisy"),
            )
        )
        assert plain == same != noisy

    def test_an_augmentation_that_fails_on_the_last_batch_is_told_the_remedy(self, backend):
        trial = self.trial(NETWORK, *keys(augmentation="squeezed"), train=33)
        with pytest.raises(UserCodeError, match=r"(?s)^on a later batch.*train_examples = 32"):
            self.advance(backend, trial, preflight=True)

    @pytest.mark.parametrize(
        ("key", "name", "message"),
        [
            ("optimiser", "forgets", "^Idea.py:forgets returned NoneType, not a .* optimiser"),
            ("optimiser", "raises", r"^Idea.py, line 2: ZeroDivisionError"),
            ("optimiser", "with_a_number", "returned float, not a .*[Ss]cheduler"),
            ("optimiser", "exploding", "its step makes .* NaN or infinite"),
            ("optimiser", "bad_schedule", r"^Idea.py, line \d+: ZeroDivisionError"),
            ("loss", "each", r"returns the shape \((16|None),\); the loss must be a scalar"),
            ("loss", "forgets", "^Idea.py:forgets returns a NoneType, not a tensor"),
            ("loss", "detached", "no gradient"),
            ("loss", "raises", r"^Idea.py, line 2: ZeroDivisionError"),
            ("augmentation", "cropped", r"returned \(16, 26, 28, 1\); the augmentation must"),
            ("augmentation", "in_place", "returns a NoneType, not an array"),
            ("augmentation", "infinite", "NaN or infinite"),
            ("augmentation", "raises", r"^Idea.py, line 2: ZeroDivisionError"),
        ],
    )
    def test_a_slip_is_caught_on_one_batch(self, backend, key, name, message):
        with pytest.raises(UserCodeError, match=message):
            self.advance(backend, self.trial(NETWORK, *keys(**{key: name})), preflight=True)
