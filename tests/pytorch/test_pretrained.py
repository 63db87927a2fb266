"""Trained models in and out of PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from audit.errors import InputError
from audit.probes.weights import load_weights
from implementations import model_file
from implementations.pytorch import CapsNet, EfficientCapsNet, lengths, pretrained
from tests.probes.files import SMALL_CAPSNET, SMALL_MNIST, random_weights
from tests.probes.packaged import mistakes_of, recorded_outcome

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


def test_the_audit_reads_a_state_dict_in_safetensors(tmp_path):
    arrays, path = random_weights(SMALL_MNIST), str(tmp_path / "state.safetensors")
    model = torch.nn.Sequential(EfficientCapsNet(SMALL_MNIST, weights=arrays))
    state = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    safetensors.torch.save_file(state, path)
    np.testing.assert_equal(load_weights(tmp_path / path, "mnist").arrays, arrays)
    safetensors.torch.save_file({name: t.bfloat16() for name, t in state.items()}, path)
    with pytest.raises(InputError, match="save it in float32"):
        load_weights(tmp_path / path, "mnist")
