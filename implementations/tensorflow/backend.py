"""Sets TensorFlow up, and builds networks from descriptions."""

import gc
import os
from collections.abc import Mapping
from pathlib import Path

import keras
import tensorflow as tf

from implementations.interface import (
    Array,
    CompiledNetwork,
    Device,
    DeviceError,
    Network,
    Precision,
    UserTraining,
)
from implementations.models import (
    CapsNetDescription,
    Description,
    EfficientCapsNetDescription,
    UserNetworkDescription,
)
from implementations.tensorflow.capsnet import CapsNet
from implementations.tensorflow.capsule_model import CapsuleModel
from implementations.tensorflow.efficient_capsnet import EfficientCapsNet
from implementations.tensorflow.network import KerasNetwork
from implementations.tensorflow.reordered_decoder import REORDERED_MODELS, ReorderedNetwork
from implementations.tensorflow.user_models import UserModel, WithUserParts
from implementations.tensorflow.user_training import UserTrainedNetwork
from implementations.unusable_gpu import UnusableGpuError
from implementations.user_code import UserCodeError

MODELS: dict[type, type[CapsuleModel]] = {
    EfficientCapsNetDescription: EfficientCapsNet,
    CapsNetDescription: CapsNet,
}
USER_MODELS: dict[type, type[CapsuleModel]] = {
    EfficientCapsNetDescription: WithUserParts,
    UserNetworkDescription: UserModel,
}


def _select_device(device: Device) -> dict[str, str]:
    """Hide every GPU but the one to use, if any, and describe the choice."""
    gpus = [] if device == "cpu" else tf.config.list_physical_devices("GPU")[:1]
    if device == "cuda" and not gpus:
        raise DeviceError(
            "TensorFlow finds no CUDA device (it needs a GPU, and the [tensorflow-cuda] extra "
            "in an environment without PyTorch)"
        )
    tf.config.set_visible_devices(gpus, "GPU")
    if not gpus:
        return {"device": "cpu"}
    # Otherwise the first process takes all of the GPU's memory.
    tf.config.experimental.set_memory_growth(gpus[0], True)
    details = tf.config.experimental.get_device_details(gpus[0])
    return {"device": "cuda", "gpu": details.get("device_name", "unknown")}


def _try_gpu(name: str) -> None:
    """TensorFlow lists cards that it has no code for, and ones that are busy or full."""
    try:
        with tf.device("GPU:0"):
            tf.exp(tf.constant(0.0)).numpy()
    except (tf.errors.OpError, RuntimeError) as error:
        # Its devices are now fixed, so only a new process can fall back.
        cause = str(error).strip().partition("\n")[0]
        raise UnusableGpuError(f"TensorFlow {tf.__version__} fails on {name}: {cause}") from error


class TensorFlowBackend:
    def __init__(self, device: Device, threads: int) -> None:
        self._device = _select_device(device)
        self._threads = threads
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        tf.config.experimental.enable_tensor_float_32_execution(False)
        tf.config.experimental.enable_op_determinism()
        if "gpu" in self._device:
            _try_gpu(self._device["gpu"])
        # Spares the collections in `build` a search of TensorFlow's own objects: 0.4 s each.
        gc.freeze()

    def build(
        self,
        description: Description,
        weights: Mapping[str, Array],
        precision: Precision = "float32",
    ) -> Network:
        if type(description) not in MODELS:
            raise NotImplementedError(f"no TensorFlow model for {type(description).__name__}")
        # Discarded Keras models are reference cycles, and would pile up with all their tensors.
        gc.collect()
        model = MODELS[type(description)](description, weights=weights, dtype=precision)
        return KerasNetwork(model)

    def build_compiled(
        self, description: Description, weights: Mapping[str, Array], cache: Path
    ) -> CompiledNetwork | None:
        """Made of TensorFlow's own operations, so nothing goes into `cache`."""
        if not (
            self._device["device"] == "cpu"
            and type(description) in REORDERED_MODELS
            and description.decoder == "convolutional"
            and not description.user_code
        ):
            return None
        gc.collect()
        make = REORDERED_MODELS[type(description)]
        return ReorderedNetwork(make(description, weights=weights, dtype="float32"))

    def build_with_user_code(self, description: Description, seed: int) -> Network:
        gc.collect()
        return KerasNetwork(_unconstrained(USER_MODELS[type(description)](description, seed)))

    def build_with_user_training(
        self, description: Description, seed: int, training: UserTraining
    ) -> Network:
        gc.collect()
        make = (USER_MODELS if description.user_code else MODELS)[type(description)]
        model = make(description, seed)
        model = model if training.optimiser else _unconstrained(model)
        return UserTrainedNetwork(model, seed, training)

    def environment(self) -> dict[str, str]:
        return {
            "tensorflow": tf.__version__,
            "keras": keras.__version__,
            **self._device,
            "threads": str(self._threads),
            "onednn": os.environ.get("TF_ENABLE_ONEDNN_OPTS", "default"),
        }


def _unconstrained(model: CapsuleModel) -> CapsuleModel:
    """In Keras it is the optimiser that applies a constraint, and ours applies none."""
    for weight in model.trainable_weights:
        if weight.constraint is not None:
            raise UserCodeError(
                f"{weight.path} has a constraint, which only a Keras optimiser applies; "
                "name one in training.optimiser"
            )
    return model
