"""Opens a file of trained weights. Its content decides which kind it is."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import ValidationError
from safetensors import SafetensorError

from audit.capsnet.stored import WeightsFile
from audit.capsnet.weights.formats import keras_file, keras_parts, torch_file
from audit.capsnet.weights.formats.named_tensors import as_float32, first_misfit
from audit.capsnet.weights.formats.state_dicts import models_in, the_model
from audit.data.interface import DataIdentity
from audit.data.registry import DATASETS, OFFICIAL
from audit.data.wrong_files import FETCH_AGAIN, SAFETENSORS_START, wrong_file, zip_members
from audit.errors import InputError, unknown_name
from audit.runner.trial.loop import checkpoint_weights
from audit.store.archives import Arrays, kind_name, unpack
from audit.store.checkpoint import CHECKPOINT, checkpoint_paths, furthest_checkpoint
from audit.store.documents import DamagedError
from audit.store.side_files import WEIGHTS, SavedWeights, decoder_tensors
from audit.store.store import Store
from audit.study.patching import resolve_settings
from audit.study.settings import Metric, Settings
from audit.study.validation import dotted
from implementations.interface import Array
from implementations.model_file import ModelFile, UndescribedError, read_model_file
from implementations.models import NETWORKS, Description

MAX_FILE_BYTES = 2**30

# Given the names of the networks that would do.
_Reader = Callable[[Sequence[str]], tuple[Description, dict[str, Array]]]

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
    trained_on: DataIdentity | None = None
    """If the file says. It has the classes' names."""

    def scored_by(self, metric: Metric) -> "Weights":
        """An arm has a metric of its own, of which its trials' files know nothing."""
        analysis = self.settings.analysis.model_copy(update={"metric": metric})
        return replace(self, settings=self.settings.model_copy(update={"analysis": analysis}))

    def as_model_file(self) -> ModelFile:
        """Loading it gives these weights again, with their trial if they have one."""
        model, file = self.settings.model, self.file
        origin = file.model_dump(mode="json", include={"trial", "step"}) if file.trial else {}
        if self.trained_on and not self.trained_on.canonical:
            origin["data"] = self.trained_on.model_dump(mode="json")
        arrays = {p.name: as_float32(self.arrays[p.name]) for p in model.parameters()}
        return ModelFile(model, arrays, origin)


def load_weights(
    path: Path, dataset: str | None = None, note: str = "", *, assumed: str | None = None
) -> Weights:
    """A file that names its data set is checked against `dataset`; others need it, or `assumed`."""
    if dataset is not None and (dataset := dataset.lower()) not in DATASETS:
        raise InputError(f"--dataset: {unknown_name('data set', dataset, OFFICIAL)}")
    path = _current_checkpoint(path)
    try:
        unzipped = keras_parts.unzipped_model(path)
        shards = [] if unzipped else keras_parts.shards(path)
        parts = _read(unzipped or shards or [path])
    except OSError as error:
        raise InputError(
            f"{error.filename or path}: cannot read the weights: {error.strerror}"
        ) from None
    content = b"".join(parts)
    file = WeightsFile(
        name=_printable(path.absolute().name),
        sha256=hashlib.sha256(content).hexdigest(),
        format="keras",
        released=_git_name(content) in _RELEASED,
        note=_printable(note),
    )
    members, likely = zip_members(content) or [], dataset or assumed
    if unzipped:
        weights = _of_a_framework(path, lambda _: keras_file.read_unzipped(*parts), file, likely)
    elif shards:
        weights = _of_a_framework(path, partial(keras_file.read_shards, parts), file, likely)
    elif content.startswith(keras_file.SIGNATURE):
        weights = _of_a_framework(path, partial(_keras_weights, path, content), file, likely)
    elif keras_file.WHOLE_MODEL_WEIGHTS in members:
        weights = _of_a_framework(
            path, lambda _: keras_file.read_whole_model(content, MAX_FILE_BYTES), file, likely
        )
    elif torch_file.is_torch_file(content, members):
        file = file.model_copy(update={"format": "torch"})
        read = partial(torch_file.read_torch, content, MAX_FILE_BYTES)
        weights = _of_a_framework(path, read, file, likely)
    elif re.match(SAFETENSORS_START, content, re.DOTALL):
        file = file.model_copy(update={"format": "safetensors"})
        weights = _safetensors(path, content, file, dataset, assumed)
    elif "document.npy" in members:
        weights = _of_a_trial(path, *_unpacked(path, content), file, dataset)
    else:
        raise InputError(f"{path}: {wrong_file(content, 'a weights file that we read')}")
    if problem := first_misfit(weights.settings.model, weights.arrays) or _first_unusable(weights):
        raise InputError(f"{path}: {problem}")
    return weights


def _of_a_framework(path: Path, read: _Reader, file: WeightsFile, dataset: str | None) -> Weights:
    """A framework's own file, which says nothing of the data."""
    if dataset is None:
        raise InputError(f"{path} is a {file.framework} file: name its data set with --dataset")
    if dataset not in OFFICIAL:
        raise InputError(f"{path}: on your own images, only a trial's weights can be scored")
    networks = [
        name for name, model in NETWORKS.items() if _task(model) == _task(_authors(dataset))
    ]
    try:
        model, arrays = read(networks)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return _without_a_trial(path, model, arrays, file, dataset)


def _keras_weights(
    path: Path, content: bytes, networks: Sequence[str]
) -> tuple[Description, dict[str, Array]]:
    try:
        return keras_file.read_keras(content, networks)
    except InputError as error:
        if (index := keras_parts.index_of(path)) is None:
            raise
        raise InputError(
            f"named as one shard of Keras weights: put {index.name} and the other shards beside "
            f"it. Read alone: {error}"
        ) from None


def _state_dict(content: bytes, networks: Sequence[str]) -> tuple[Description, dict[str, Array]]:
    try:
        tensors = safetensors.numpy.load(content)
    except SafetensorError as error:
        raise InputError(f"cut short or damaged ({error}). {FETCH_AGAIN}") from None
    except (KeyError, TypeError) as error:
        raise InputError(f"NumPy lacks its type of number ({error}); save it in float32") from None
    return the_model(models_in(dict(sorted(tensors.items()))), networks)


def _safetensors(
    path: Path, content: bytes, file: WeightsFile, dataset: str | None, assumed: str | None
) -> Weights:
    try:
        read = read_model_file(path)
    except UndescribedError:
        return _of_a_framework(path, partial(_state_dict, content), file, dataset or assumed)
    except ValueError as error:
        raise InputError(str(error)) from None
    if "trial" in read.origin:
        try:
            saved = SavedWeights.model_validate(read.origin)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{path}: {dotted(problem['loc'])}: {problem['msg']}") from None
        return _of_a_trial(path, saved, dict(read.weights), file, dataset)
    fitting = (name for name in OFFICIAL if _task(_authors(name)) == _task(read.description))
    if (dataset := dataset or next(fitting, None)) is None:
        raise InputError(f"{path}: its network takes none of {', '.join(OFFICIAL)}")
    return _without_a_trial(path, read.description, read.weights, file, dataset)


def _authors(dataset: str) -> Description:
    return resolve_settings(dataset, [], dataset).model


def _without_a_trial(
    path: Path, model: Description, arrays: Mapping[str, Array], file: WeightsFile, dataset: str
) -> Weights:
    authors = resolve_settings(dataset, [], dataset)
    if _task(model) != _task(authors.model):
        raise InputError(
            f"{path}: not a network for {dataset}: it takes {model.image_shape} images "
            f"of {model.classes} classes"
        )
    return Weights(file, dataset, authors.model_copy(update={"model": model}), arrays)


def _of_a_trial(
    path: Path, saved: SavedWeights, arrays: Arrays, file: WeightsFile, dataset: str | None
) -> Weights:
    trial = saved.trial
    for code in trial.model.user_code.values():
        raise InputError(f"{path}: its network needs {code}, and no code in a weights file is run")
    if dataset not in (None, trial.dataset):
        raise InputError(f"{path}: trained on {trial.dataset}, but --dataset says {dataset}")
    if trial.dataset not in DATASETS:
        raise InputError(f"{path}: trained on {trial.dataset}, which this release cannot read")
    authors = resolve_settings(trial.dataset, [], trial.dataset)
    has_decoder = decoder_tensors(trial.model) & arrays.keys()
    model = trial.model if has_decoder else replace(trial.model, decoder="none")
    return Weights(
        file.model_copy(update={"format": "saved", "trial": trial, "step": saved.step}),
        trial.dataset,
        authors.model_copy(update={"model": model, "data": trial.data}),
        arrays,
        saved.data,
    )


def _unpacked(path: Path, content: bytes) -> tuple[SavedWeights, Arrays]:
    try:
        if kind_name(content, path) != CHECKPOINT.name:
            return unpack(WEIGHTS, content, path)
        checkpoint, arrays = unpack(CHECKPOINT, content, path)
    except DamagedError as error:
        raise InputError(str(error)) from None
    step, weights = checkpoint_weights(checkpoint, arrays)
    record = checkpoint.record
    return SavedWeights(trial=record.trial, step=step, data=record.data), weights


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


def _read(paths: Sequence[Path]) -> list[bytes]:
    if sum(path.stat().st_size for path in paths) > MAX_FILE_BYTES:
        raise InputError(f"{paths[0]}: a weights file may be at most {MAX_FILE_BYTES:,} bytes")
    return [path.read_bytes() for path in paths]


def _git_name(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def _printable(text: str) -> str:
    """A file's name can hold bytes that are not text, and those cannot be stored."""
    return "".join(character if character.isprintable() else "?" for character in text)
