"""Trained weights as an ONNX file, which is held to the backend's own scores."""

import json
import os
from importlib.util import find_spec
from typing import Any, cast

import numpy as np

from audit.capsnet.data.multimnist import PIXEL_SCALE, MultiMnist
from audit.capsnet.weights.reading import Weights
from audit.data.images import UserImages
from audit.data.registry import DATASETS
from audit.data.single_images import SingleImageSettings
from audit.errors import InputError
from audit.runner.workers.process import WorkerError, WorkerLostError, checked_backend, headline
from audit.runner.workers.remote_backend import RemoteBackend, RemoteNetwork
from audit.version import __version__
from implementations.interface import Array
from implementations.randomness import random_stream
from implementations.registry import BUILT_IN

TOLERANCE = 1e-5
BATCH_SIZES = (1, 2, 5, 32)

_EXTRA = ("onnx", "onnxruntime", "onnxscript", "tf2onnx")


def onnx_file(weights: Weights, backend: str | None = None) -> tuple[bytes, float]:
    """Its content, and the largest difference that the check found."""
    if missing := [module for module in _EXTRA if not find_spec(module)]:
        raise InputError(
            f"ONNX export needs {', '.join(missing)}; install this project with its [onnx] extra"
        )
    # It would otherwise report to its makers. It reads this as it loads, here or in the worker.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    model, scale = weights.settings.model, _pixel_scale(weights)
    if (backend := checked_backend(weights.backend(backend))) not in BUILT_IN:
        raise InputError(f"--backend: only {' and '.join(BUILT_IN)} export to ONNX")
    pixels = sample_images(model.image_shape)
    with RemoteBackend(backend) as remote:
        network = cast(RemoteNetwork, weights.build(remote)[0].network)
        expected = network.scores(pixels / np.float32(scale))
        if not np.isfinite(expected).all():
            raise InputError(f"{weights.file.name}: these weights overflow the network")
        try:
            graph = network.to_onnx(scale)
        except WorkerLostError:
            raise
        except WorkerError as error:
            cause = headline(error)
            raise InputError(f"{backend} cannot export this network to ONNX: {cause}") from None
    content = _labelled(graph, weights)
    return content, checked_difference(content, pixels, expected)


def _pixel_scale(weights: Weights) -> int:
    if weights.dataset == MultiMnist.name:
        return int(PIXEL_SCALE)
    dataset = DATASETS[weights.dataset]
    if not issubclass(dataset.settings_type, SingleImageSettings):
        raise InputError(
            f"{weights.file.name}: {dataset.title} is standardised by statistics from outside the "
            "patch that the network sees, so no graph can start from pixels of 0 to 255. "
            "Export it as .safetensors"
        )
    return SingleImageSettings.model_validate(weights.settings.data).pixel_scale


def sample_images(shape: tuple[int, int, int]) -> Array:
    """From noise to broad patches, and from mostly black to mostly white."""
    side = shape[0]
    random, images = random_stream(0, "onnx check"), []
    for _ in range(max(BATCH_SIZES)):
        patch = np.arange(side) // random.integers(1, side // 4 + 2)
        values = random.normal(random.uniform(-128, 255), 128, shape)
        images.append(values[patch][:, patch])
    return np.rint(images).clip(0, 255).astype(np.float32)


def _labelled(graph: bytes, weights: Weights) -> bytes:
    import onnx

    model = onnx.load_from_string(graph)
    _remove_annotations(model)
    # PyTorch names the batch's axis by a number, and tf2onnx by a different one each time.
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    del model.graph.value_info[:]
    model.producer_name, model.producer_version = "capsnet-audit", __version__
    onnx.helper.set_model_props(model, _metadata(weights))
    content: bytes = model.SerializeToString()
    return content


def _remove_annotations(message: Any) -> None:
    """Exporters note where each operation came from: paths, and lines of the user's code."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in value if field.is_repeated else [value]:
                _remove_annotations(part)


def _metadata(weights: Weights) -> dict[str, str]:
    metadata = {"class_names": json.dumps(weights.as_model_file().class_names)}
    if weights.dataset == UserImages.name and weights.trained_on:
        metadata["stored_range"] = weights.trained_on.preparation.scale.model_dump_json()
    return metadata


def checked_difference(content: bytes, pixels: Array, expected: Array) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised too.
    images, largest = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)), 0.0
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no other base.
        raise InputError(f"ONNX Runtime cannot load the exported network: {error}") from None
    for size in BATCH_SIZES:
        failed = f"nothing is written, because at a batch size of {size} ONNX Runtime"
        batches = np.split(images, range(size, len(images), size))
        try:
            scores = np.concatenate([session.run(["scores"], {"images": x})[0] for x in batches])
        except Exception as error:
            raise InputError(f"{failed} fails: {error}") from None
        if scores.shape != expected.shape:
            raise InputError(f"{failed} gives scores of {scores.shape}, not {expected.shape}")
        if not (difference := float(np.abs(scores - expected).max())) <= TOLERANCE:
            raise InputError(
                f"{failed}'s scores differ from ours by {difference:.1e}, and the limit is "
                f"{TOLERANCE:g}. A network fails so if it draws random numbers as it scores, "
                "mixes the images of a batch, or magnifies rounding"
            )
        largest = max(largest, difference)
    return largest
