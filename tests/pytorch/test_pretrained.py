"""Trained models in and out of PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from audit.capsnet.weights.reading import load_weights
from audit.errors import InputError
from implementations import model_file
from implementations.models import SMALLNORB
from implementations.pytorch import CapsNet, EfficientCapsNet, lengths, pretrained
from tests.capsnet.files import SMALL_CAPSNET, SMALL_MNIST, random_weights
from tests.capsnet.packaged import mistakes_of, recorded_outcome

NETWORKS = [(EfficientCapsNet, replace(SMALL_MNIST, squash="sabour")), (CapsNet, SMALL_CAPSNET)]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("kind", "description"), NETWORKS)
def test_it_comes_back_ready_to_use_and_exports_for_any_batch(
    tmp_path, monkeypatch, kind, description
):
    model = kind(description, weights=random_weights(description)).eval()
    model.save_safetensors(path := tmp_path / "model.safetensors")
    images = torch.rand(5, 1, 28, 28)
    torch.testing.assert_close(pretrained(str(path))(images), model(images))
    monkeypatch.setattr(model_file, "PACKAGED", path)
    batch = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(pretrained(), (images[:2],), dynamic_shapes=batch)
    torch.export.save(program, tmp_path / "model.pt2")
    exported = torch.export.load(tmp_path / "model.pt2").module()
    for count in (1, 5):
        torch.testing.assert_close(exported(images[:count]), model(images[:count]))


@torch.no_grad()
def test_the_packaged_model_makes_its_recorded_mistakes_after_export():
    batch = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(pretrained(), (torch.rand(2, 1, 28, 28),), dynamic_shapes=batch)
    model = program.module()
    found = mistakes_of(lambda images: lengths(model(torch.from_numpy(images[:, None]))).numpy())
    assert found == recorded_outcome().wrong


@pytest.mark.parametrize(("kind", "description"), [*NETWORKS, (EfficientCapsNet, SMALLNORB)])
def test_a_state_dict_saves_as_safetensors_and_is_the_models_own_memory(
    tmp_path, kind, description
):
    model, other = kind(description, seed=1), kind(description, seed=2)
    safetensors.torch.save_file(model.state_dict(), tmp_path / "state.safetensors")
    loaded = safetensors.torch.load_file(tmp_path / "state.safetensors")
    for name, tensor in other.state_dict().items():
        tensor.copy_(loaded[name])  # As an EMA is updated.
    np.testing.assert_equal(other.weights(), model.weights())


@pytest.mark.parametrize(("kind", "description"), [*NETWORKS, (EfficientCapsNet, SMALLNORB)])
def test_the_kernels_layout_changes_no_bit_of_a_gradient(kind, description):
    alone, in_backend = kind(description), kind(description)
    in_backend.store_channels_last()
    images = torch.rand(3, *description.image_shape).movedim(-1, 1).contiguous()
    for model in (alone, in_backend):
        model.loss(model(images), torch.arange(3), images).backward()
    for first, second in zip(alone.parameters(), in_backend.parameters(), strict=True):
        assert torch.equal(first.grad, second.grad)


def test_the_audit_reads_a_state_dict_in_safetensors(tmp_path):
    arrays, path = random_weights(SMALL_MNIST), str(tmp_path / "state.safetensors")
    model = torch.nn.Sequential(EfficientCapsNet(SMALL_MNIST, weights=arrays))
    state = model.state_dict()
    safetensors.torch.save_file(state, path)
    np.testing.assert_equal(load_weights(tmp_path / path, "mnist").arrays, arrays)
    safetensors.torch.save_file({name: t.bfloat16() for name, t in state.items()}, path)
    with pytest.raises(InputError, match="save it in float32"):
        load_weights(tmp_path / path, "mnist")
