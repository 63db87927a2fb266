"""The TensorFlow backend, and its Keras models for use on their own.

    from implementations.tensorflow import EfficientCapsNet

    lengths = EfficientCapsNet()(images)["lengths"]

TensorFlow reads its switches as it is imported, so nothing here loads it before it is needed.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from implementations.interface import Backend, Device

if TYPE_CHECKING:
    from implementations.tensorflow.capsnet import CapsNet
    from implementations.tensorflow.efficient_capsnet import EfficientCapsNet
    from implementations.tensorflow.loading import model_of, pretrained
    from implementations.tensorflow.losses import margin_loss, reconstruction_mse

__all__ = [
    "CapsNet",
    "EfficientCapsNet",
    "margin_loss",
    "model_of",
    "open_backend",
    "pretrained",
    "reconstruction_mse",
]

_DEFINED_IN = {
    "CapsNet": "capsnet",
    "EfficientCapsNet": "efficient_capsnet",
    "margin_loss": "losses",
    "model_of": "loading",
    "pretrained": "loading",
    "reconstruction_mse": "losses",
}


def __getattr__(name: str) -> object:
    if name not in _DEFINED_IN:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    return getattr(import_module(f"{__name__}.{_DEFINED_IN[name]}"), name)


def open_backend(device: Device = "cpu", threads: int = 1) -> Backend:
    """Set TensorFlow up for repeatable results. Call this before anything else imports it."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if "tensorflow" not in sys.modules:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
        with _unused_libraries_hidden():
            _import_tensorflow_quietly()
            import_module("keras")
    from implementations.tensorflow.backend import TensorFlowBackend

    return TensorFlowBackend(device, threads)


@contextmanager
def _unused_libraries_hidden() -> Iterator[None]:
    """Keras loads these if it can, for what no trial does. SciPy alone costs time and 70 MB."""
    hidden = {"scipy", "sklearn", "jax"} - sys.modules.keys()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def _import_tensorflow_quietly() -> None:
    """Silence TensorFlow's native logs, unless the user has asked for a level of them."""
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # Its start-up notices ignore that level, and bypass `sys.stderr`.
    standard_error = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            import_module("tensorflow")
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)


# `keras.saving.load_model` knows only the models that have been imported.
if "keras" in sys.modules and sys.modules["keras"].backend.backend() == "tensorflow":
    import_module(f"{__name__}.loading")
