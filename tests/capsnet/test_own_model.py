"""Every verb on weights that need a user's code, and when that code may run."""

import base64
import json
import shlex
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest

from audit import api
from audit.capsnet.capsule_page import render_capsule_page
from audit.capsnet.stored import INSPECTION, VIEWS
from audit.capsnet.weights.by_name import ArmQuery, find_weights
from audit.capsnet.weights.permission import Permission
from audit.capsnet.weights.reading import load_weights
from audit.store.evidence import Evidence
from implementations.model_file import read_model_file
from implementations.models import MNIST
from implementations.user_code import UserCode
from tests.capsnet.commands import command, worker
from tests.data.synthetic import write_pictures

pytestmark = pytest.mark.slow

CLASSES = ("cat", "dog", "кот")
IDEA = """import torch
from torch import nn
open({mark!r}, "w").close()

class Soft(nn.Module):
    def __init__(self):
        super().__init__()
        self.k = nn.Parameter(torch.tensor(1.0))
    def forward(self, s): return s / (self.k + s.norm(dim=-1, keepdim=True))

def logits(): return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(1728), nn.Linear(1728, 3))

class Drawn(nn.Linear):
    "What it draws as it is made, and as it scores, is in none of its tensors."
    def __init__(self):
        super().__init__(1728, 12)
        self.order = torch.randperm(12)
    def forward(self, x):
        s = super().forward(nn.functional.dropout(x.flatten(1)))
        return s[:, self.order].view(-1, 3, 4).tanh() / 2

def sgd(parameters): return torch.optim.SGD(parameters, 0.01)
def loss(capsules, labels): return nn.functional.cross_entropy(capsules.norm(dim=2), labels)
def mirrored(images, generator): return images[:, :, ::-1]
"""
PROTOCOL = """
dataset = "images"

[settings.model]
conv1.maps = 2
conv2.maps = 2
conv3.maps = 2
conv4.maps = 16
decoder_widths = [8]

[arms.code]
training = { optimiser = "idea.py:sgd", loss = "idea.py:loss" }
data.augmentation = "idea.py:mirrored"

[arms.soft]
model.squash = "idea.py:Soft"

[arms.logits]
network = "idea.py:logits"

[arms.drawn]
network = "idea.py:Drawn"

[budgets.quick]
trials = 2
steps = 4
"""
DATA = ("--dataset", "pets")
VERBS = {
    "evaluate": DATA,
    "equivariance": (*DATA, "--examples", 2),
    "inspect": DATA,
    "predict": ("pets/test/dog/0.png",),
    "export": ("--out", "model.safetensors"),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    worker()
    folder = tmp_path_factory.mktemp("own")
    write_pictures(folder / "pets", CLASSES, channels=3, train=8, test=8)
    (folder / "idea.py").write_text(IDEA.format(mark=str(folder / "it-ran")))
    (folder / "idea.toml").write_text(PROTOCOL)
    options = {"dataset": folder / "pets", "store": folder / "runs", "backend": "torch"}
    api.run(folder / "idea.toml", jobs=1, **options)
    return folder


@pytest.fixture
def mark(trained, tmp_path, monkeypatch):
    """In a copy of the study: the file that its code leaves when it is imported."""
    (trained / "it-ran").unlink(missing_ok=True)
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "copy"))
    return trained / "it-ran"


def named(arm, protocol="idea.toml"):
    return "--protocol", protocol, "--arm", arm


def answer(*arguments):
    result = command(*arguments)
    assert result.exit_code == 0, result.output
    return result


def kept(arm):
    return find_weights(ArmQuery("idea.toml", arm), every_seed=True).seeds


@pytest.mark.parametrize("arm", ["code", "soft", "logits", "drawn"])
def test_every_seed_makes_the_mistakes_in_its_record(mark, arm):
    scored = json.loads(answer("evaluate", *named(arm), *DATA, "--json").stdout)["seeds"]
    recorded = [k.record.value.evaluations[-1].views["test"].missed for k in kept(arm).values()]
    assert [seed["errors"] for seed in scored] == recorded
    assert [weights.name for weights in kept(arm).values()] == ["weights-4", "classifier-4"]


@pytest.mark.parametrize("verb", VERBS)
def test_only_the_protocols_own_code_runs_without_the_flag(mark, verb):
    file = ("--weights", kept("soft")[0].path)
    source = Path("idea.py").read_text()
    Path("idea.py").write_text(f"{source}edited = True\n")
    for weights in (file, named("soft", "idea"), named("soft")):
        refused = command(verb, *weights, *VERBS[verb])
        assert (refused.exit_code, "--run-code" in refused.stderr) == (2, True)
    assert not mark.exists()

    answer(verb, *file, *VERBS[verb], "--run-code")
    assert mark.exists() == (verb != "export")
    Path("idea.py").write_text(source)
    answer(verb, *named("soft"), *VERBS[verb])


@pytest.mark.parametrize("verb", VERBS)
def test_code_that_only_trains_is_never_run(mark, verb):
    answer(verb, "--weights", kept("code")[0].path, *VERBS[verb])
    assert not mark.exists()


def test_a_stored_file_that_only_claims_the_protocols_digest_is_not_used(tmp_path):
    (tmp_path / "k.txt").write_text("1")
    (tmp_path / "idea.py").write_text(f"k = open({str(tmp_path / 'k.txt')!r}).read()\nsquash = abs")
    own = UserCode.read(tmp_path / "idea.py", "squash")
    forged = replace(own, files=(replace(own.files[0], content=base64.b64encode(b"2").decode()),))
    assert forged.sha256 == own.sha256
    assert asdict(Permission(own=[own]).allowed(replace(MNIST, squash=forged)).squash) == asdict(
        own
    )


@pytest.mark.parametrize("arm", ["soft", "logits", "drawn"])
def test_an_exported_file_needs_the_flag_and_predicts_alike(mark, arm):
    answer("export", *named(arm), "--seed", 1, *VERBS["export"])
    assert read_model_file("model.safetensors").class_names == CLASSES
    predict = ("predict", *VERBS["predict"], "--json")
    assert command(*predict, "--weights", "model.safetensors").exit_code == 2
    assert not mark.exists()
    exported = answer(*predict, "--weights", "model.safetensors", "--run-code")
    assert exported.stdout == answer(*predict, *named(arm), "--seed", 1).stdout


def test_what_cannot_apply_is_refused_with_the_reason(mark):
    for verb in ("equivariance", "inspect"):
        assert "logits returns logits" in command(verb, *named("logits"), *DATA).stderr
    other = command("evaluate", *named("soft"), *DATA, "--backend", "tensorflow")
    assert (other.exit_code, "written for torch" in other.stderr) == (2, True)


def test_the_command_that_is_offered_brings_a_missing_decoder(mark):
    inspect = ("inspect", *named("soft"), *DATA, "--seed", 1, "--json")
    first = answer(*inspect)
    assert json.loads(first.stdout)["decoder_error"] is None
    answer(*shlex.split(first.stderr.rpartition(": audit ")[2]), "--jobs", 1)
    assert json.loads(answer(*inspect).stdout)["decoder_error"] is not None


def test_verify_scores_a_users_network_only_when_asked(mark):
    verify = ("verify", "--store", "runs", *DATA, "--sample", 0, "--json")
    unasked = json.loads(answer(*verify).stdout)
    assert (len(unasked["rescores"]), sum(unasked["not_scorable"].values())) == (2, 6)
    assert not mark.exists()
    asked = json.loads(answer(*verify, "--run-code").stdout)
    assert [rescore["problem"] for rescore in asked["rescores"]] == [None] * 8


def test_the_page_draws_colour_as_the_decoder_does(mark, tab):
    answer("inspect", *named("drawn"), *DATA)
    mark.unlink()
    evidence = Evidence([Path("runs")])
    (found,) = evidence.all(INSPECTION)
    views = evidence.attachment(found, VIEWS)
    assert views["inputs"].shape == views["reconstructions"][:, 0].shape == (6, 24, 24, 3)
    Path("capsules.html").write_text(render_capsule_page(evidence), encoding="utf-8")
    assert not mark.exists()

    built, model = find_weights(ArmQuery("idea.toml", "drawn")).load(0).build(worker())
    capsules = np.zeros((1, 3, model.class_dimension), np.float32)
    capsules[0, 0] = views["means"][0]
    canvas = tab.open(Path("capsules.html").absolute()).locator("canvas[aria-busy=false]")
    read = "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"
    drawn = np.reshape(canvas.evaluate(read), (24, 24, 4))[..., :3]
    expected = 255 * built.network.decode(capsules)[0]
    assert np.abs(drawn - expected).max() < 1 < np.ptp(expected, axis=2).max()


def test_a_model_that_is_saved_again_takes_the_same_pictures(mark):
    answer("export", *named("soft"), "--out", "first.safetensors")
    first = read_model_file("first.safetensors")
    Path("again.safetensors").write_bytes(first.with_weights(first.weights).to_bytes())
    answer("export", "--weights", "again.safetensors", "--run-code", "--out", "third.safetensors")
    files = [f"{name}.safetensors" for name in ("first", "again", "third")]
    loaded = [load_weights(Path(file), permission=Permission(run_code=True)) for file in files]
    assert [each.file.trial is None for each in loaded] == [False, True, True]
    for each in loaded[1:]:
        assert (each.settings, each.trained_on) == (loaded[0].settings, loaded[0].trained_on)
        assert each.class_names == CLASSES
    said = [answer("predict", *VERBS["predict"], "--weights", f, "--run-code") for f in files[:2]]
    assert said[0].stdout == said[1].stdout
