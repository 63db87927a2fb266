"""Verbs on the real frameworks, which are patched to find a GPU that they cannot use."""

import json

import numpy as np
import pytest
from PIL import Image

from implementations.registry import is_installed

pytestmark = pytest.mark.slow

PATCHES = {
    "torch": """
import torch
torch.cuda.is_available = lambda: True
torch.backends.cudnn.version = fail
""",
    "tensorflow": """
import tensorflow as tf
tf.config.list_physical_devices = lambda kind: ["GPU:0"]
tf.config.set_visible_devices = tf.config.experimental.set_memory_growth = lambda *_: None
tf.config.experimental.get_device_details = lambda gpu: {"device_name": "Old card"}
tf.exp = fail
""",
}
SITE = """
import os, sys
def fail(*_):
    raise RuntimeError("the card is too old")
if "audit.runner.workers.server" in sys.orig_argv and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
    exec({!r})
"""


@pytest.fixture
def with_old_card(work, monkeypatch):
    def prepare(backend, listed=True):
        if not is_installed(backend):
            pytest.skip(f"{backend} is not installed")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        (work.folder / "site" / "sitecustomize.py").write_text(SITE.format(PATCHES[backend]))
        (smi := work.folder / "site" / "nvidia-smi").write_text(f"#!/bin/sh\nseq {listed:d}")
        smi.chmod(0o755)
        monkeypatch.setenv("PATH", str(smi.parent), prepend=":")
        one = np.full((28, 28), 255, np.uint8)
        one[5:23, 13:16] = 0
        Image.fromarray(one).save(work.folder / "one.png")
        return "predict", "one.png", "--json", "--backend", backend

    return prepare


@pytest.mark.parametrize(
    ("backend", "listed"), [("torch", True), ("torch", False), ("tensorflow", False)]
)
def test_predict_falls_back_and_says_why(work, with_old_card, backend, listed):
    result = work.audit(*with_old_card(backend, listed))
    assert [each["label"] for each in json.loads(result.stdout)] == [1]
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"device: cpu for {backend}")
    assert line.endswith("the card is too old")


def test_predict_stops_with_the_reason_under_cuda(work, with_old_card):
    result = work.audit(*with_old_card("torch"), "--device", "cuda", expect=2)
    (line,) = result.stderr.splitlines()
    assert line.endswith("the card is too old")
