"""A longer run goes on from a stored shorter one, and ends as if it had never stopped."""

import json
import re
import signal

import numpy as np
import pytest

from audit.runner.workers.hardware import usable_cores
from audit.store import end_states
from audit.store.end_states import keep_end_state, stored_end_states
from audit.store.store import Store
from tests.report.made_up import record, study
from tests.runner.harness import FULL_LENGTH, TINY, finish

pytestmark = pytest.mark.slow

ONE = ("--trials", 1, "--save-weights")
CODE = (*ONE, "--arm", "code")
SIX_EPOCHS = FULL_LENGTH.replace("epochs = 4", "epochs = 6")


def plan(work, *arguments):
    command = ("plan", "--protocol", "tiny.toml", "--backend", "fake", "--json")
    return json.loads(work.audit(*command, *arguments).stdout)


def assert_as_if_uninterrupted(work, *arguments):
    work.run(*arguments, "--store", "whole")
    whole, continued = work.results("whole"), work.results()
    assert whole
    assert whole == {key: continued[key] for key in whole}


@pytest.mark.parametrize(
    ("shorter", "first", "longer", "then", "saved"),
    [
        (TINY, (*CODE, "--steps", 25), TINY, (*CODE, "--steps", 2500), 25),
        (TINY, CODE, TINY.replace("1500", "700"), (*CODE, "--steps", 41), 40),
        (TINY, CODE, TINY.replace("1500", "700"), CODE, 40),
        (FULL_LENGTH, ONE, SIX_EPOCHS, ONE, 80),
        (FULL_LENGTH, (*ONE, "--steps", 25), FULL_LENGTH, ONE, 50),
        (
            SIX_EPOCHS.replace(
                "epochs = 6", "epochs = 5\nplateau = true\n[settings.data]\nholdout = true"
            ),
            CODE,
            SIX_EPOCHS.replace(
                "epochs = 6", "epochs = 12\nplateau = true\n[settings.data]\nholdout = true"
            ),
            CODE,
            50,
        ),
    ],
    ids=["steps", "other test set", "only the test set", "epochs", "mid-epoch", "plateau"],
)
def test_it_ends_bit_for_bit_and_says_what_was_saved(work, shorter, first, longer, then, saved):
    work.protocol(shorter)
    work.run(*first)
    work.protocol(longer)
    planned = plan(work, *then)
    assert (planned["steps_saved"], planned["resuming"]) == (saved, 0)
    said = work.run(*then).stderr
    assert f"saves {saved} steps" in said
    assert "seed 0: continuing from step" in said
    assert_as_if_uninterrupted(work, *then)


def test_the_saved_steps_are_not_taken_again(work):
    work.run(*CODE)
    [shorter] = work.records()
    work.run(*CODE, "--steps", 45, environment={"FAKE_STEP_SECONDS": "0.2"})
    longer = max(work.records(), key=lambda found: found.trial.steps)
    spent = longer.provenance.training_seconds - shorter.provenance.training_seconds
    assert 5 * 0.2 <= spent < 45 * 0.2


def test_a_trial_that_was_killed_and_resumed_can_be_continued_twice(work):
    process = work.start_run(*CODE, "--checkpoint-every", "0.1s", slow=True)
    work.wait_for_checkpoint()
    process.kill()
    finish(process, -signal.SIGKILL)
    work.run(*CODE, "--checkpoint-every", "0.001s")
    assert "from step 40" in work.run(*CODE, "--steps", 50).stderr
    assert "from step 50" in work.run(*CODE, "--steps", 60).stderr
    assert_as_if_uninterrupted(work, *CODE, "--steps", 60)


def test_a_checkpoint_that_may_yet_be_selected_must_have_kept_its_weights(work):
    """At this rate the error jumps about, so that the seeds differ in their best checkpoints."""
    work.protocol(TINY.replace("[arms.holdout]", "[arms.holdout]\ntraining.learning_rate = 0.02"))
    many = ("--arm", "holdout", "--trials", 12, "--save-weights")
    work.run(*many)
    said = work.run(*many, "--steps", 80).stderr
    assert "did not keep its weights at step 20" in said
    assert "continuing from step 40" in said
    assert_as_if_uninterrupted(work, *many, "--steps", 80)


def cut_short(work):
    [path] = work.files("end-states/*")
    path.write_bytes(path.read_bytes()[:-100])


def flip_a_weight(work):
    [path] = work.files("end-states/*")
    content = bytearray(path.read_bytes())
    content[content.index(b"weights/kernel") + 2000] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("arm", "change", "then", "why"),
    [
        ("holdout", None, (), "took no score at step 15"),
        ("code", lambda work: work.files("end-states/*")[0].unlink(), (), "has no end state"),
        ("code", cut_short, (), "cannot be read"),
        ("code", flip_a_weight, (), "gone or damaged"),
        ("code", None, ("--kernels", "stock"), "other --kernels or --threads"),
    ],
)
def test_otherwise_it_starts_again_and_says_why(work, arm, change, then, why):
    work.run(*ONE, "--arm", arm)
    if change:
        change(work)
    longer = (*ONE, "--arm", arm, "--steps", 60, *then)
    said = work.run(*longer).stderr
    assert why in said
    assert "continuing from" not in said
    assert_as_if_uninterrupted(work, *longer)


@pytest.mark.parametrize(
    "change",
    ["training.lr_decay = 0.5", "data.pixel_scale = 255", "training.batch_size = 8"],
)
def test_another_training_is_no_beginning(work, change):
    work.run(*CODE)
    work.protocol(TINY.replace("[arms.code]", f"[arms.code]\n{change}"))
    planned = plan(work, *CODE, "--steps", 60)
    assert (
        planned["continuing"]
        == plan(work, *CODE, "--steps", 60, "--first-seed", 1)["continuing"]
        == 0
    )
    assert not any("start again" in note for note in planned["notes"])


def test_end_states_are_never_published_and_the_campaign_keeps_none(work):
    (work.folder / "reports/evidence").mkdir(parents=True)
    step = '[[steps]]\nprotocol = "tiny.toml"\narm = "code"\nseeds = 2'
    (work.folder / "order.toml").write_text(f'backend = "fake"\nbudget = "quick"\n{step}')
    work.run("--arm", "code", "--trials", 1, "--store", "campaign")
    work.audit("campaign", "--order", "order.toml")
    assert (len(work.records("campaign")), len(work.files("end-states/*", "campaign"))) == (2, 1)
    work.audit("campaign", "--order", "order.toml", "--publish")
    assert len(work.records("reports/evidence")) == 2
    assert not work.files("end-states", "reports/evidence")


def test_the_disk_is_bounded_and_the_cheapest_go_first(tmp_path, monkeypatch):
    monkeypatch.setattr(end_states, "END_STATE_BYTES", 350)
    store, trial = Store(tmp_path), study().arms["code"].trial

    def keep(steps, size=100, continued=None):
        made = record(trial.model_copy(update={"steps": steps}), (), "unfinished")
        keep_end_state(store, made, bytes(size), continued)
        return sorted(each.milliseconds // 50 for each in stored_end_states(store).values())

    assert [keep(steps) for steps in (300, 100, 400, 200, 50)][2:] == [
        [100, 300, 400],
        [200, 300, 400],
        [200, 300, 400],
    ]
    assert keep(900, size=351) == [200, 300, 400]
    assert keep(800, continued=max(stored_end_states(store).values()).path) == [200, 300, 800]


NETWORK = """import torch
def Net():
    return torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Dropout(0.3), torch.nn.Linear(784, 16),
        torch.nn.BatchNorm1d(16), torch.nn.Linear(16, 10),
    )
def sgd(parameters):
    optimiser = torch.optim.SGD(parameters, 0.01, momentum=0.9)
    return optimiser, torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.5)
"""
OWN_NETWORK = """dataset = "mnist"
arms.code = { network = "net.py:Net", training.optimiser = "net.py:sgd", model.decoder = "none" }
budgets.quick = { trials = 1, steps = 26, data = { train_examples = 200, test_examples = 100 } }
"""


@pytest.mark.parametrize("backend", ["torch", "tensorflow"])
def test_our_network_continues_bit_for_bit_on_each_framework(work, backend):
    work.protocol(TINY.replace("1500", "100"))
    work.run(*CODE, "--backend", backend, "--steps", 10)
    longer = (*CODE, "--backend", backend, "--steps", 20)
    assert "continuing from step 10" in work.run(*longer).stderr
    assert_as_if_uninterrupted(work, *longer)


def test_so_does_a_user_s_and_plan_takes_its_time_from_the_stored_trial(work):
    (work.folder / "net.py").write_text(NETWORK)
    work.protocol(OWN_NETWORK)
    torch = ("--backend", "torch")
    assert plan(work, *torch)["estimated_seconds"] is None
    assert (
        "no estimate for your own" in work.audit("plan", "--protocol", "tiny.toml", *torch).stdout
    )
    work.run(*torch)
    [took] = (found.provenance for found in work.records())
    [arm] = plan(work, *torch, "--steps", 260, "--first-seed", 1)["arms"]
    assert arm["worker_seconds"] == round(took.wall_seconds + 9 * took.training_seconds, 1)
    [arm] = plan(work, *torch, "--steps", 260)["arms"]
    assert arm["worker_seconds"] == round(took.wall_seconds + 8 * took.training_seconds, 1)
    for another_way in (("--device", "cuda"), ("--threads", 2)):
        assert plan(work, *torch, "--steps", 260, *another_way)["estimated_seconds"] is None
    assert "continuing from step 26" in work.run(*torch, "--steps", 45).stderr
    assert_as_if_uninterrupted(work, *torch, "--steps", 45)


def test_plan_guesses_for_a_user_s_images_until_a_trial_on_them_is_stored(work):
    images = np.random.default_rng(0).integers(0, 256, (40, 28, 28), "u1")
    np.savez(work.folder / "own.npz", x_train=images, y_train=np.arange(40) % 2)
    # The network that the compiled kernels serve.
    work.protocol(re.sub(r"(?s)\[settings.model].*?\n\n", "", TINY))
    own = (*CODE, "--backend", "torch", "--dataset", "own.npz", "--device", "cpu")
    assert not plan(work, *own)["estimate_is_measured"]
    work.run(*own, "--steps", 10)
    [took] = (found.provenance for found in work.records())
    longer = (*own, "--steps", 100, "--first-seed", 1)
    planned = plan(work, *longer)
    assert planned["estimate_is_measured"]
    assert planned["arms"][0]["worker_seconds"] == round(
        took.wall_seconds + 9 * took.training_seconds, 1
    )
    assert not plan(work, *longer, "--kernels", "stock")["estimate_is_measured"]

    cores = usable_cores()
    many = (*longer, "--trials", 4 * cores, "--steps", 400)
    alone, crowded = (plan(work, *many, "--jobs", n)["arms"][0] for n in (cores, 4 * cores))
    assert crowded["worker_seconds"] == pytest.approx(4 * alone["worker_seconds"], abs=0.3)

    work.run(*own, "--steps", 11, "--first-seed", 2, "--kernels", "stock")
    both = [found.provenance for found in work.records()]
    building = min(p.wall_seconds - p.training_seconds - p.evaluation_seconds for p in both)
    assert plan(work, *longer)["arms"][0]["worker_seconds"] == round(
        building + 10 * took.training_seconds + took.evaluation_seconds, 1
    )


HIDDEN = """import numpy as np, torch
class Counting(torch.nn.Linear):
    def __init__(self):
        super().__init__(784, 10)
        self.seen = 0
    def forward(self, x):
        self.seen += self.training
        return super().forward(x.flatten(1)) * (1 + (self.seen > 30))
class Saved(Counting):
    def __init__(self):
        super().__init__()
        del self.seen
        self.register_buffer("seen", torch.tensor(0))
class Descent(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.taken = 0
    def step(self):
        self.taken += 1
        for parameter in self.param_groups[0]["params"]:
            parameter.data -= parameter.grad / (10 + self.taken)
noise = np.random.default_rng(0)
def noisy(images, generator):
    return images + noise.normal(0, 0.1, images.shape)
"""


def test_code_with_state_that_no_checkpoint_saves_starts_again(work):
    (work.folder / "net.py").write_text(HIDDEN)
    arms = """
    arms.code = { network = "net.py:Saved", training.optimiser = "net.py:Descent" }
    arms.counting.network = "net.py:Counting"
    arms.noisy = { network = "net.py:Saved", data.augmentation = "net.py:noisy" }
    """
    work.protocol(re.sub("arms.code.*", arms, OWN_NETWORK))
    said = work.run("--backend", "torch").stderr
    assert re.findall(r"keeps (.*) where no checkpoint", said) == ["seen", "noise"]
    longer = ("--backend", "torch", "--steps", 45)
    said = work.run(*longer).stderr
    assert re.findall(r"(\w+) seed 0: continuing", said) == ["code"]
    assert "counting, noisy must start again" in said
    assert_as_if_uninterrupted(work, *longer)


def test_a_keras_layer_of_a_user_s_continues(work):
    (work.folder / "net.py").write_text(
        "import keras\n"
        "from keras.layers import Dense, Dropout, Flatten\n"
        "class Net(keras.Model):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.parts = [Flatten(), Dropout(0.2), Dense(10)]\n"
        "    def call(self, x, training=False):\n"
        "        return self.parts[2](self.parts[1](self.parts[0](x), training=training))\n"
    )
    work.protocol(OWN_NETWORK.replace('training.optimiser = "net.py:sgd", ', ""))
    work.run("--backend", "tensorflow")
    longer = ("--backend", "tensorflow", "--steps", 45)
    assert "continuing from step 26" in work.run(*longer).stderr
    assert_as_if_uninterrupted(work, *longer)
