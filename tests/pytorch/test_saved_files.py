"""Files that PyTorch itself wrote, from our stand-alone models."""

import copy
import enum
import re
import zipfile
from argparse import Namespace
from collections import defaultdict, deque
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from audit.capsnet.weights.formats import inert_pickle
from audit.capsnet.weights.reading import load_weights
from audit.errors import InputError
from implementations.interface import capsule_lengths
from implementations.models import CAPSNET, MNIST, MULTIMNIST, SMALLNORB
from implementations.pytorch import CapsNet, EfficientCapsNet
from tests.capsnet.commands import audit_json
from tests.capsnet.files import SMALL_MNIST
from tests.data.synthetic import write_idx

Phase = enum.Enum("Phase", "TRAIN")
FORMATS = [
    {"_use_new_zipfile_serialization": zipped, "pickle_protocol": protocol}
    for zipped in (True, False)
    for protocol in (2, 5)
]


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


def annotated(tensor):
    tensor.no_decay = True
    return tensor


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
        lambda state: {"runs": [({"best": {"model": state}},)]},
        lambda state: deque([Namespace(model=defaultdict(list, state))]),
        lambda state: {name: annotated(tensor.clone()) for name, tensor in state.items()},
        lambda state: {n: annotated(torch.nn.Parameter(t, False)) for n, t in state.items()},
        lambda state: {"last": state, "best": copy.deepcopy(state)},
        lambda state: {"moments": {"routing.weights": torch.ones(1)}, "model": state},
    ],
    ids=[
        *("checkpoint", "prefix", "float64", "parameters", "views", "deep", "in objects"),
        *("annotated", "annotated parameters", "equal copies", "beside a part"),
    ],
)
def test_the_usual_ways_to_save_give_the_same_weights(model, saved, wrap):
    expected = load_weights(saved(model.state_dict()), "mnist").arrays
    np.testing.assert_equal(load_weights(saved(wrap(model.state_dict())), "mnist").arrays, expected)


@pytest.mark.parametrize("options", FORMATS)
def test_a_checkpoint_is_read_whatever_lies_beside_the_tensors(model, saved, options):
    optimiser = torch.optim.Adam(model.parameters())
    checkpoint = {
        "hyper_parameters": Namespace(data=Path("data"), phases={Phase.TRAIN}, network=model),
        "optimizer_states": [optimiser.state_dict()],
        "lr_schedulers": [torch.optim.lr_scheduler.MultiStepLR(optimiser, [1]).state_dict()],
        "numpy": (np.float32(0.5), np.zeros(200_000), np.random.default_rng(0)),
        "torch": (torch.device("cpu"), torch.float16, torch.eye(2).to_sparse()),
        "types": [torch.ones(3, dtype=t) for t in (torch.cdouble, torch.int16, torch.uint16)],
        "state_dict": {"loss.weight": torch.ones(2)} | model.state_dict(prefix="net."),
    }
    checkpoint["itself"] = checkpoint
    path = saved(checkpoint, **options)
    np.testing.assert_equal(load_weights(path, "mnist").arrays, model.weights())
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(InputError, match="cut short"):
        load_weights(path, "mnist")


def test_bfloat16_is_widened_exactly(model, saved):
    rounded = copy.deepcopy(model).bfloat16()
    state = {n: torch.stack([t + 1, t], -1)[..., 1] for n, t in rounded.state_dict().items()}
    np.testing.assert_equal(load_weights(saved(state), "mnist").arrays, rounded.float().weights())


def test_a_model_beside_its_average_is_refused_with_both_places(tmp_path, model, saved):
    state, average = model.state_dict(), copy.deepcopy(model)
    average.decoder.layer2.bias.data[-1] += 1e-3
    flat = state | average.state_dict(prefix="ema.")
    for content, places in [
        ({"model": state, "ema": [average.state_dict()]}, ["model/*", "ema/0/*"]),
        ({"model": state, "ema": average}, ["model/*", "ema/*"]),
        ({"state_dict": flat}, ["state_dict/*", "state_dict/ema.*"]),
    ]:
        with pytest.raises(InputError) as caught:
            load_weights(saved(content), "mnist")
        assert re.findall("'(.*?)'", str(caught.value)) == places
    safetensors.torch.save_file({n: t.contiguous() for n, t in flat.items()}, tmp_path / "both")
    with pytest.raises(InputError, match="2 models"):
        load_weights(tmp_path / "both", "mnist")


def test_the_objects_in_a_file_are_limited(model, saved, monkeypatch):
    monkeypatch.setattr(inert_pickle, "MAX_OPCODES", 5000)
    load_weights(saved([model.state_dict(), np.zeros(10_000)]), "mnist")
    with pytest.raises(InputError, match="Python objects"):
        load_weights(saved([model.state_dict(), [0] * 10_000]), "mnist")


def test_other_pytorch_files_are_called_what_they_are(model, saved):
    def refused(path, message, dataset="mnist"):
        with pytest.raises(InputError, match=f"^{re.escape(str(path))}.*{message}"):
            load_weights(path, dataset)

    state, linear = model.state_dict(), torch.nn.Linear(2, 2)
    refused(saved(model), "a whole pickled model")
    refused(saved([model, {"routing.weights": torch.ones(1)}]), "which the weights lack")
    refused(saved(state | {"primary.bias": torch.ones(128).to_sparse()}), "not a plain tensor")
    refused(saved(linear.state_dict()), "not the `state_dict`")
    refused(saved(state | {"extra.bias": torch.ones(1)}), "has no tensor 'extra.bias'")
    refused(path := saved(state), "name its data set", None)
    refused(path, "fits the mnist network: check --dataset", "multimnist")
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(short := path.with_name("s"), "w") as cut:
        for name in whole.namelist():
            cut.writestr(name, whole.read(name)[: 8 if name.endswith("data/0") else None])
    refused(short, "cut short or damaged")


@pytest.mark.parametrize("options", FORMATS)
def test_no_code_is_run(tmp_path, model, saved, options):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    path = saved({"model": model.state_dict(), "trap": Trap()}, **options)
    np.testing.assert_equal(load_weights(path, "mnist").arrays, model.weights())
    with pytest.raises(InputError):
        load_weights(saved({"routing.weights": Trap()}, **options), "mnist")
    assert not (tmp_path / "sprung").exists()


def test_a_number_beside_the_tensors_is_ignored_but_no_layer(model, saved):
    state = model.state_dict()
    scored = load_weights(saved({**state, "best": torch.tensor(1.0)}), "mnist")
    assert scored.settings.model == SMALL_MNIST
    with pytest.raises(InputError, match=r"no tensor 'head\.bias'"):
        load_weights(saved({**state, "head.bias": torch.ones(1)}), "mnist")


@pytest.mark.parametrize("options", FORMATS)
def test_numpy_arrays_are_called_that(model, saved, options):
    arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    with pytest.raises(InputError, match="NumPy arrays in place of tensors"):
        load_weights(saved(arrays, **options), "mnist")
