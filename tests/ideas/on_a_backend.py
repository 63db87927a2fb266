"""What each backend promises a user's code. Each runs these in its framework's own process."""

import random
import threading
from dataclasses import replace

import numpy as np
import pytest

from audit.data.registry import DATASETS
from audit.runner.trial.advancer import Advancer
from audit.runner.trial.keeping import Keeping
from audit.runner.trial.task import Task
from audit.study.loading import load_protocol
from audit.study.resolution import resolve_study
from implementations.interface import capsule_lengths
from implementations.model_file import ModelFile
from implementations.user_code import UserCodeError

PROTOCOL = """
dataset = "mnist"

[settings.model]
conv1 = { maps = 2, stride = 2 }
conv2.maps = 2
conv3.maps = 2
conv4.maps = 16
decoder_widths = [4]

[budgets.quick]
trials = 1
steps = 3
data = { train_examples = TRAIN, test_examples = TEST }

[arms.code]
"""


class WithAFile:
    """A subclass gives `backend`, and `SOURCE`: a file with the names that its tests use."""

    SOURCE: str

    @pytest.fixture(autouse=True)
    def _files(self, tmp_path):
        self.folder = tmp_path
        (tmp_path / "Idea.py").write_text(self.SOURCE)

    def trial(self, *lines, train=64, test=20):
        protocol = PROTOCOL.replace("TRAIN", str(train)).replace("TEST", str(test))
        (self.folder / "idea.toml").write_text(protocol + "\n".join(lines))
        return resolve_study(load_protocol(self.folder / "idea.toml")).arms["code"].trial

    def batch(self, trial):
        return next(DATASETS["mnist"].pipeline(None, trial.data_settings).batches(0, 0, 16))

    def advance(self, backend, trial, checkpoint=None, seconds=600, **options):
        task = Task(trial=trial, keep=Keeping(), data_dir=None, seconds=seconds, **options)
        return Advancer(backend, {}, threading.Event(), lambda _: None).advance(task, checkpoint)


class Promises(WithAFile):
    """A subclass also gives `pretrained`, and the `capsules` that such a model finds in images."""

    @pytest.mark.parametrize("order", ["after-activation", "before-activation"])
    def test_our_own_levels_written_by_a_user_compute_as_they_do(self, backend, order):
        levels = {"squash": "sabour", "coupling": "uniform", "activation": "leaky-relu"}
        names = {part: f"Idea.py:{level.replace('-', '_')}" for part, level in levels.items()}
        ours, theirs = (
            self.trial(f'model.norm_order = "{order}"', *(f'model.{k} = "{v}"' for k, v in x))
            for x in (levels.items(), names.items())
        )
        stock = backend.build(ours.model, ours.model.initial_weights(5))
        users, batch = backend.build_with_user_code(theirs.model, 5), self.batch(ours)
        np.testing.assert_equal(users.state().weights, stock.state().weights)
        predicted = [network.predict(batch.images) for network in (users, stock)]
        np.testing.assert_allclose(*predicted, rtol=1e-3, atol=1e-5 * np.abs(predicted[1]).max())
        gradients = users.gradients(batch)
        for name, expected in stock.gradients(batch).items():
            np.testing.assert_allclose(gradients[name], expected, rtol=1e-3, atol=1e-5)

    def test_each_place_learns_parameters_of_its_own(self, backend):
        trial = self.trial(*(f'model.{p} = "Idea.py:Scaled"' for p in ("squash", "activation")))
        network = backend.build_with_user_code(trial.model, 0)
        network.train_step(self.batch(trial), 0.01)
        scales = [v for name, v in network.state().weights.items() if name.startswith("user.")]
        assert len(scales) == 2 + 4
        assert all(scale != np.float32(0.5) for scale in scales)

    @pytest.mark.parametrize(
        "line", ['model.squash = "Idea.py:Scaled"', 'network = "Idea.py:capsules"']
    )
    def test_pretrained_runs_a_files_code_only_when_asked(self, backend, line):
        mark, path = self.folder / "it-ran", self.folder / "model.safetensors"
        (self.folder / "Idea.py").write_text(f"{self.SOURCE}\nopen({str(mark)!r}, 'w').close()")
        trial = self.trial(line)
        network, batch = backend.build_with_user_code(trial.model, 3), self.batch(trial)
        network.train_step(batch, 0.1)
        model = replace(trial.model, class_dimension=network.description.class_dimension)
        file = ModelFile(model, network.state().weights, names=tuple("abcdefghij"), seed=3)
        path.write_bytes(file.to_bytes())
        mark.unlink()
        with pytest.raises(ValueError, match="run_code=True"):
            self.pretrained(path)
        assert not mark.exists()

        callers = random.getstate()
        loaded = self.pretrained(path, run_code=True)
        assert (loaded.class_names, random.getstate()) == (file.names, callers)
        expected = network.predict(batch.images)
        np.testing.assert_allclose(self.capsules(loaded, batch.images), expected, atol=1e-5)
        loaded.save_safetensors(path)
        assert path.read_bytes() == file.to_bytes()

    def test_pretrained_refuses_another_frameworks_code(self):
        other = "torch" if "keras" in self.SOURCE else "tensorflow"
        (self.folder / "Idea.py").write_text(f"import {other}\ndef squash(s): return s")
        model = self.trial('model.squash = "Idea.py:squash"').model
        (path := self.folder / "m").write_bytes(
            ModelFile(model, model.initial_weights(0)).to_bytes()
        )
        with pytest.raises(ValueError, match=f"written for {other}"):
            self.pretrained(path, run_code=True)

    def test_looking_at_the_stages_leaves_a_users_coupling_in_place(self, backend):
        trial = self.trial('model.coupling = "Idea.py:uniform"')
        network, batch = backend.build_with_user_code(trial.model, 0), self.batch(trial)
        for _ in range(2):
            np.testing.assert_allclose(network.stages(batch, False)["routing.coupling"], 0.1)

    def test_logits_train_with_cross_entropy(self, backend):
        trial = self.trial('network = "Idea.py:linear"')
        network, batch = backend.build_with_user_code(trial.model, 0), self.batch(trial)
        shares = network.scores(batch.images)
        with pytest.raises(ValueError, match="returns logits, so it has scores but no capsules"):
            network.predict(batch.images)
        shares = np.sqrt(np.square(shares, dtype=float) - 1e-7)
        np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-5)
        expected = -np.log(np.take_along_axis(shares, batch.labels, axis=1)).mean()
        assert network.train_step(batch, 0.01) == pytest.approx(expected, rel=1e-5)
        assert self.advance(backend, trial, preflight=True).notice == (
            "Idea.py:linear has 7,850 parameters, and returns logits, which train with "
            "cross-entropy"
        )

    def test_capsules_train_with_the_margin_loss_and_the_decoder(self, backend):
        trial = self.trial('network = "Idea.py:capsules"', "model.reconstruction_weight = 0")
        network, batch = backend.build_with_user_code(trial.model, 0), self.batch(trial)
        assert network.state().weights["decoder.layer1.kernel"].shape == (10 * 3, 4)
        lengths = network.scores(batch.images)
        np.testing.assert_equal(lengths, capsule_lengths(network.predict(batch.images)))
        present = np.eye(10)[batch.labels[:, 0]]
        terms = np.where(present, (0.9 - lengths).clip(0) ** 2, (lengths - 0.1).clip(0) ** 2 / 2)
        assert network.train_step(batch, 0.01) == pytest.approx(terms.sum(axis=1).mean(), rel=1e-5)

    def test_a_seed_fixes_the_start_and_dropout_across_a_resumption(self, backend):
        trial = self.trial('network = "Idea.py:with_dropout"')
        whole = self.advance(backend, trial).record
        paused = self.advance(backend, trial, seconds=0)
        assert paused.record.steps_done == 1
        resumed = self.advance(backend, trial, paused.checkpoint).record
        assert (resumed.status, resumed.differences(whole)) == ("finished", [])
        assert resumed.parameters == 2 * 784 + 7_850
        first, second = (backend.build_with_user_code(trial.model, n).state() for n in (0, 1))
        kernel = next(name for name, values in first.weights.items() if values.size == 7_840)
        assert not np.array_equal(first.weights[kernel], second.weights[kernel])

    @pytest.mark.parametrize(
        ("key", "name", "message"),
        [
            ("model.squash", "raises", r"^Idea.py, line 4: ZeroDivisionError.*\n +return s \* \("),
            ("model.squash", "drops_axis", r"given the shape \(3, 2, 8\) and returned \(3, 2\);"),
            ("model.coupling", "sabour", r"the coupling must return \(3, 10, 2\)"),
            ("model.activation", "forgets", "^Idea.py:forgets returns a NoneType, not a tensor"),
            ("model.squash", "nan", "^Idea.py:nan: the network's output is NaN"),
            ("model.squash", "nan_gradient", "output is finite, but the gradient of .* is NaN"),
            ("model.squash", "Sabour", "Idea.py defines no 'Sabour'; did you mean 'sabour'"),
            ("network", "nine_classes", r"returns the shape \(3, 9\) for 3 images"),
            ("network", "sabour", r"^Idea.py, line 5 \(sabour\): TypeError.*\n.* 28×28×1, in 10"),
            ("network", "with_softmax", "returns probabilities; leave out its softmax"),
            ("network", "forgets", "^Idea.py:forgets returns a NoneType, not a"),
        ],
    )
    def test_a_slip_is_caught_on_one_batch(self, backend, key, name, message):
        with pytest.raises(UserCodeError, match=message):
            self.advance(backend, self.trial(f'{key} = "Idea.py:{name}"'), preflight=True)

    def test_batch_normalisation_trains_through_a_last_batch_of_one(self, backend):
        trial = self.trial('network = "Idea.py:normalised"', train=17, test=33)
        self.advance(backend, trial, preflight=True)
        record = self.advance(backend, trial).record
        assert (record.status, record.steps_done) == ("finished", 3)

    @pytest.mark.parametrize(
        ("sizes", "remedy"),
        [({"train": 33}, "data.train_examples = 32"), ({"test": 1001}, "data.test_examples")],
    )
    def test_a_later_batch_size_that_fails_is_refused_first(self, backend, sizes, remedy):
        trial = self.trial('model.squash = "Idea.py:needs_two"', **sizes)
        with pytest.raises(UserCodeError, match=f"(?s)NaN.*{remedy}"):
            self.advance(backend, trial, preflight=True)

    def test_a_last_batch_beyond_the_stop_is_not_tried(self, backend):
        trial = self.trial('model.squash = "Idea.py:needs_two"', train=49)
        assert self.advance(backend, trial, preflight=True).record.steps_done == 0

    def test_code_that_cannot_repeat_itself_is_named(self, backend):
        trial = self.trial('model.squash = "Idea.py:unrepeatable"')
        assert "will not resume or replay exactly" in (
            self.advance(backend, trial, preflight=True).notice
        )

    @pytest.mark.parametrize(("name", "fixed"), [("ours", True), ("linear", False)])
    def test_a_network_that_ignores_the_seed_is_named(self, backend, name, fixed):
        notice = self.advance(
            backend, self.trial(f'network = "Idea.py:{name}"'), preflight=True
        ).notice
        assert ("starts from the same weights under every seed" in notice) == fixed

    @pytest.mark.parametrize("key", ["model.squash", "model.coupling", "model.activation"])
    def test_no_other_builder_takes_a_users_code_for_ours(self, backend, key):
        ours, theirs = self.trial().model, self.trial(f'{key} = "Idea.py:sabour"').model
        assert theirs.without_user_code() == ours
        with pytest.raises(NotImplementedError, match=r"Idea\.py:sabour is run only by"):
            backend.build(theirs, ours.initial_weights(0))
