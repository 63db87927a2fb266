"""Files that PyTorch itself wrote, from our stand-alone models."""

import re
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch

from audit.errors import InputError
from audit.probes.weights import load_weights
from implementations.interface import capsule_lengths
from implementations.models import CAPSNET, MNIST, MULTIMNIST, SMALLNORB
from implementations.pytorch import CapsNet, EfficientCapsNet
from tests.data.synthetic import write_idx
from tests.probes.commands import audit_json
from tests.probes.files import SMALL_MNIST


@pytest.fixture(scope="module")
def model():
    """No two tensors are alike."""
    torch.manual_seed(0)
    model = EfficientCapsNet(SMALL_MNIST).eval()
    for tensor in model.state_dict().values():
        if tensor.ndim in (1, 3):
            tensor += torch.rand_like(tensor) / 10
    return model


@pytest.fixture
def saved(tmp_path):
    def saved(content, **options):
        torch.save(content, tmp_path / "model.pt", **options)
        return tmp_path / "model.pt"

    return saved


def test_evaluate_gives_the_models_own_scores(tmp_path, model, saved):
    images = write_idx(tmp_path)["x_test"][:, None] / np.float32(256)
    options = ["--dataset", "mnist", "--data-dir", tmp_path, "--scores", tmp_path / "scores.npy"]
    result = audit_json("evaluate", saved(model.state_dict()), tmp_path / "runs", *options)
    expected = capsule_lengths(model(torch.from_numpy(images)).detach().numpy())
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), expected, atol=1e-5, rtol=0)
    assert result["weights"]["format"] == "torch"


@pytest.mark.parametrize(
    ("description", "dataset"),
    [
        (MNIST, "mnist"),
        (SMALLNORB, "smallnorb"),
        (replace(MULTIMNIST, decoder="none", log_priors=False), "multimnist"),
        (replace(CAPSNET, decoder_widths=(8,)), "mnist"),
    ],
)
def test_every_network_is_recognised(saved, description, dataset):
    kind = CapsNet if description.kind == "capsnet" else EfficientCapsNet
    weights = load_weights(saved(kind(description, seed=3).state_dict()), dataset)
    assert weights.settings.model == description
    np.testing.assert_equal(weights.arrays, description.initial_weights(3))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: {"epoch": 3, "model": state, "optimiser": {"state": {0: torch.ones(1)}}},
        lambda state: {f"module._orig_mod.{name}": tensor for name, tensor in state.items()},
        lambda state: {name: tensor.double() for name, tensor in state.items()},
        lambda state: {n: torch.nn.Parameter(t, False) for n, t in state.items()},
        lambda state: {name: torch.stack([t + 1, t], -1)[..., 1] for name, t in state.items()},
    ],
    ids=["checkpoint", "prefix", "float64", "parameters", "views"],
)
def test_the_usual_ways_to_save_give_the_same_weights(model, saved, wrap):
    expected = load_weights(saved(model.state_dict()), "mnist").arrays
    np.testing.assert_equal(load_weights(saved(wrap(model.state_dict())), "mnist").arrays, expected)


def test_other_pytorch_files_are_called_what_they_are(model, saved):
    def refused(path, message, dataset="mnist"):
        with pytest.raises(InputError, match=f"^{re.escape(str(path))}.*{message}"):
            load_weights(path, dataset)

    state, linear = model.state_dict(), torch.nn.Linear(2, 2)
    refused(saved(linear), "holds 'torch.nn.modules.linear.Linear'.*would run code")
    refused(saved(linear.state_dict()), "a PyTorch file, but not the `state_dict` of a model")
    refused(saved({"model": state, "average": dict(state)}), "with 2 models")
    refused(saved(state | {"extra.bias": torch.ones(1)}), "has no tensor 'extra.bias'")
    refused(saved(state, _use_new_zipfile_serialization=False), "a PyTorch file in the old format")
    refused(path := saved(state), "is a PyTorch file: name its data set", None)
    refused(path, "fits the mnist network: check --dataset", "multimnist")
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(short := path.with_name("s"), "w") as cut:
        for name in whole.namelist():
            cut.writestr(name, whole.read(name)[: 8 if name.endswith("data/0") else None])
    refused(short, "cut short or damaged")


def test_no_code_is_run(tmp_path, saved):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    with pytest.raises(InputError, match="would run code"):
        load_weights(saved({"routing.weights": Trap()}), "mnist")
    assert not (tmp_path / "sprung").exists()
