"""Opens a Keras or PyTorch file, saved weights or a checkpoint, told apart by content."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

import numpy as np

from audit.data.registry import DATASETS
from audit.data.wrong_files import wrong_file, zip_members
from audit.errors import InputError, unknown_name
from audit.probes import keras_file, torch_file
from audit.probes.named_tensors import first_misfit, fit_network
from audit.runner.trial.loop import checkpoint_weights
from audit.store.archives import Arrays, kind_name, unpack
from audit.store.checkpoint import CHECKPOINT, checkpoint_paths, furthest_checkpoint
from audit.store.documents import DamagedError
from audit.store.probes import WeightsFile
from audit.store.side_files import WEIGHTS, SavedWeights, decoder_tensors
from audit.store.store import Store
from audit.study.patching import resolve_settings
from audit.study.settings import Settings
from implementations.interface import Array
from implementations.models import NETWORKS

MAX_FILE_BYTES = 2**30

_task = attrgetter("image_shape", "classes", "objects")

# Git's object names for bin/*.h5 in the authors' repository, at commit 4b337f5.
_RELEASED = {
    "ff7489eb386ef6c11ee5debaa9618e19898b2f7b",  # efficient_capsnet_MNIST.h5
    "1af7f2959deccbc0eb0ea4be0c10896c214e1616",  # efficient_capsnet_MULTIMNIST.h5
    "e4002f25d1214be4c8ce953d27a14585f9422172",  # efficient_capsnet_SMALLNORB.h5
    "dc1376820b99eb01501c41f1ae0e1f53193a873d",  # original_capsnet_MNIST.h5
}


@dataclass(frozen=True)
class Weights:
    file: WeightsFile
    dataset: str
    settings: Settings
    """The model and data settings that they were trained under."""
    arrays: Mapping[str, Array]


def load_weights(path: Path, dataset: str | None = None, note: str = "") -> Weights:
    """A framework's file needs `dataset`. Saved weights know theirs, and it is only checked."""
    if dataset is not None and (dataset := dataset.lower()) not in DATASETS:
        raise InputError(f"--dataset: {unknown_name('data set', dataset, DATASETS)}")
    path = _current_checkpoint(path)
    content = _read(path)
    file = WeightsFile(
        name=_printable(path.name),
        sha256=hashlib.sha256(content).hexdigest(),
        format="keras",
        released=_git_name(content) in _RELEASED,
        note=_printable(note),
    )
    members = zip_members(content) or []
    if content.startswith(keras_file.SIGNATURE):
        weights = _undescribed(path, content, file, dataset)
    elif torch_file.is_torch_file(members):
        weights = _undescribed(path, content, file.model_copy(update={"format": "torch"}), dataset)
    elif "document.npy" in members:
        weights = _saved(path, content, file, dataset)
    else:
        raise InputError(f"{path}: {wrong_file(content, 'a weights file that we read')}")
    if problem := first_misfit(weights.settings.model, weights.arrays) or _first_unusable(weights):
        raise InputError(f"{path}: {problem}")
    return weights


def _undescribed(path: Path, content: bytes, file: WeightsFile, dataset: str | None) -> Weights:
    """A framework's own file, which holds tensors and no settings."""
    if dataset is None:
        raise InputError(f"{path} is a {file.framework} file: name its data set with --dataset")
    authors = resolve_settings(dataset, [], dataset)
    networks = [name for name, model in NETWORKS.items() if _task(model) == _task(authors.model)]
    try:
        if file.format == "torch":
            model, arrays = fit_network(torch_file.torch_tensors(content, MAX_FILE_BYTES), networks)
        else:
            model, arrays = keras_file.read_keras(content, networks)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Weights(file, dataset, authors.model_copy(update={"model": model}), arrays)


def _saved(path: Path, content: bytes, file: WeightsFile, dataset: str | None) -> Weights:
    try:
        saved, arrays = _unpacked(path, content)
    except DamagedError as error:
        raise InputError(str(error)) from None
    trial = saved.trial
    for code in trial.model.user_code.values():
        raise InputError(f"{path}: its network needs {code}, and no code in a weights file is run")
    if dataset not in (None, trial.dataset):
        raise InputError(f"{path}: trained on {trial.dataset}, but --dataset says {dataset}")
    authors = resolve_settings(trial.dataset, [], trial.dataset)
    has_decoder = decoder_tensors(trial.model) & arrays.keys()
    model = trial.model if has_decoder else replace(trial.model, decoder="none")
    return Weights(
        file.model_copy(update={"format": "saved", "trial": trial, "step": saved.step}),
        trial.dataset,
        authors.model_copy(update={"model": model, "data": trial.data}),
        arrays,
    )


def _unpacked(path: Path, content: bytes) -> tuple[SavedWeights, Arrays]:
    if kind_name(content, path) != CHECKPOINT.name:
        return unpack(WEIGHTS, content, path)
    checkpoint, arrays = unpack(CHECKPOINT, content, path)
    step, weights = checkpoint_weights(checkpoint, arrays)
    return SavedWeights(trial=checkpoint.record.trial, step=step), weights


def _current_checkpoint(path: Path) -> Path:
    """A running trial's checkpoints come and go. A name that is gone stands for its furthest."""
    trial_id = path.name.partition(".")[0]
    if path.parent.name != CHECKPOINT.folder or not trial_id.isalnum() or path.exists():
        return path
    paths = checkpoint_paths(Store(path.parent.parent), trial_id)
    same_trial = [other for other in paths if other.name.partition(".")[0] == trial_id]
    furthest = furthest_checkpoint(same_trial, lambda *_: None)
    return furthest.path if furthest else path


def _first_unusable(weights: Weights) -> str | None:
    for name, values in weights.arrays.items():
        if values.dtype.kind != "f" or not np.isfinite(values).all():
            return f"{name} holds values that are not finite floating-point numbers"
        if name.endswith(".moving_variance") and (values < 0).any():
            return f"{name} is negative, so the tensors are not in the expected order"
    return None


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: a weights file may be at most {MAX_FILE_BYTES:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read the weights: {error.strerror}") from None


def _git_name(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def _printable(text: str) -> str:
    """A file's name can hold bytes that are not text, and those cannot be stored."""
    return "".join(character if character.isprintable() else "?" for character in text)
