"""Weights files for tests, in the authors' layout and in ours."""

from dataclasses import replace

import h5py
import numpy as np

from audit.data.registry import DATASETS
from audit.store.archives import pack
from audit.store.side_files import WEIGHTS, SavedWeights
from audit.study.patching import resolve_settings
from audit.study.protocol import Budget
from audit.study.trial import make_trial
from implementations.models import CAPSNET, MNIST, MULTIMNIST

SMALL_MNIST = replace(MNIST, decoder_widths=(30,))
SMALL_MULTIMNIST = replace(MULTIMNIST, decoder_widths=(30,))
SMALL_CAPSNET = replace(CAPSNET, stem_maps=8, primary_types=2, decoder_widths=(30,))


def random_weights(model):
    """No two tensors are alike, and the capsules and the decoder respond visibly."""
    random = np.random.default_rng(0)
    arrays = model.initial_weights(seed=0)
    for values in arrays.values():
        if np.ptp(values) == 0:
            values += random.uniform(0, 0.05, values.shape).astype(np.float32)
    gains = {
        "decoder.layer1.kernel": 60 if model.decoder == "convolutional" else 300,
        "routing.weights": 10,
    }
    if model.kind == "capsnet":
        gains["primary.kernel"] = 30
    return {name: values * gains.get(name, 1) for name, values in arrays.items()}


def keras_layers(arrays, nested=True):
    """Lists of tensors. A nested model is one layer, with its moving statistics at the end."""
    groups = {}
    for name, values in arrays.items():
        layer = name.startswith("decoder") if nested else name.rpartition(".")[0]
        groups.setdefault(layer, []).append((".moving_" in name, values))
    return [[values for _, values in sorted(g, key=lambda t: t[0])] for g in groups.values()]


def write_keras(path, layers, root="/"):
    """The names say nothing, and their alphabetical order is not the layers'."""
    with h5py.File(path, "w") as file:
        top = file.require_group(root)
        names = [f"layer{99 - n}" for n in range(len(layers) + 1)]
        top.attrs["layer_names"] = np.array(names, "S")
        for name, tensors in zip(names, [[], *layers], strict=True):
            group = top.create_group(name)
            weights = [f"part{99 - n}/w:0" for n in range(len(tensors))]
            group.attrs["weight_names"] = weights
            for weight, values in zip(weights, tensors, strict=True):
                group[weight] = values
    return path


def write_saved(path, model, dataset="mnist", arrays=None, **data):
    """As if after two epochs on the official data."""
    settings = resolve_settings(dataset, [], dataset)
    settings = settings.model_copy(update={"model": model, "data": settings.data | data})
    identity = DATASETS["mnist" if dataset == "smallnorb" else dataset].identify(None)
    identity = identity.model_copy(update={"name": dataset})
    trial = make_trial(settings, Budget(trials=1, epochs=2), identity, "torch")
    saved = SavedWeights(trial=trial, step=trial.steps)
    path.write_bytes(pack(WEIGHTS, saved, arrays or random_weights(model)))
    return path
