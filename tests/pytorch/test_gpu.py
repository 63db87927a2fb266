"""The choice of device, with `torch.cuda` patched to fail as it does on other people's cards."""

import warnings

import pytest
import torch

from implementations.interface import DeviceError
from implementations.pytorch.gpu import takes_gpu
from implementations.registry import open_backend
from implementations.unusable_gpu import UnusableGpuError


def raises(message):
    def fail(*_, **__):
        raise RuntimeError(message)

    return fail


def old_driver():
    message = "CUDA initialization: The NVIDIA driver on your system is too old (found version"
    warnings.warn(f"{message} 12040). Please update your GPU driver.", stacklevel=1)
    return False


@pytest.fixture
def cards(monkeypatch):
    capabilities = [(8, 0), (7, 5)]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_name", "card {}".format)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 92000)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    return capabilities


def reason():
    """The same under both: "auto" goes on with the CPU, and "cuda" stops."""
    with pytest.warns(UnusableGpuError) as heard:
        assert open_backend("torch", "auto").environment()["device"] == "cpu"
    with pytest.raises(DeviceError) as caught:
        open_backend("torch", "cuda")
    assert [str(each.message) for each in heard] == str(caught.value).splitlines()
    return str(caught.value)


def test_an_old_card_is_taken_by_a_build_that_serves_it(cards):
    cards[0] = (6, 1)
    assert [takes_gpu(device) for device in ("auto", "cuda", "cpu")] == [True, True, False]


def test_an_old_card_is_named_with_the_build_that_serves_it(cards, monkeypatch):
    cards[1] = (7, 0)
    monkeypatch.setattr(torch.backends.cudnn, "version", raises("SM < 7.5. Please install"))
    assert all(part in reason() for part in ("SM < 7.5", "card 1", "7.0", "CUDA 12.6"))


def test_an_old_driver_is_named_with_the_build_that_serves_it(cards, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", old_driver)
    assert all(part in reason() for part in ("12040", "CUDA 12.6"))


def test_a_busy_card_is_not_called_old(cards, monkeypatch):
    monkeypatch.setattr(torch, "ones", raises("CUDA error: busy or unavailable\nFor debugging"))
    assert reason().endswith("busy or unavailable")
