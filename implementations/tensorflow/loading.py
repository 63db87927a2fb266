"""Trained models from safetensors files."""

from implementations.model_file import FilePath, ModelFile, read_pretrained
from implementations.randomness import global_generators_kept
from implementations.tensorflow.backend import MODELS, USER_MODELS
from implementations.tensorflow.capsule_model import CapsuleModel
from implementations.user_code import all_explained


def pretrained(path: FilePath | None = None, *, run_code: bool = False) -> CapsuleModel:
    """The model in `path`, or the packaged one. MNIST's take pixels / 256.

    `run_code` allows a user's code that the file holds. It runs with all your rights.
    """
    return model_of(read_pretrained(path), run_code=run_code)


def model_of(file: ModelFile, *, run_code: bool = False) -> CapsuleModel:
    file.check_code("tensorflow", run_code=run_code)
    description = file.description
    if codes := description.user_code.values():
        with global_generators_kept(), all_explained(codes):
            model = USER_MODELS[type(description)](description, file.seed)
        model.assign_weights(file.weights)
    else:
        model = MODELS[type(description)](description, weights=file.weights)
    model.build((None, *description.image_shape))
    model.loaded_from = file.with_weights({})
    return model
