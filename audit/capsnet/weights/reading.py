"""Opens a file of trained weights. Its content decides which kind it is."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
from pydantic import JsonValue, ValidationError

from audit.capsnet.stored import WeightsFile
from audit.capsnet.weights.formats import keras_file, keras_parts, torch_file
from audit.capsnet.weights.formats.named_tensors import Fitted, as_float32, first_misfit
from audit.capsnet.weights.formats.state_dicts import read_safetensors
from audit.capsnet.weights.permission import NO_CODE, Permission
from audit.data.files import BadFileError, blaming
from audit.data.interface import DataIdentity, official_names
from audit.data.registry import DATASETS, OFFICIAL
from audit.data.wrong_files import SAFETENSORS_START, wrong_file, zip_members
from audit.errors import InputError, unknown_name
from audit.runner.trial.building import Built
from audit.runner.trial.loop import checkpoint_weights
from audit.runner.workers.remote_backend import RemoteBackend
from audit.schema import Frozen
from audit.store.archives import Arrays, kind_name, unpack
from audit.store.checkpoint import CHECKPOINT, checkpoint_paths, furthest_checkpoint
from audit.store.documents import DamagedError
from audit.store.side_files import WEIGHTS, SavedWeights, stored_model
from audit.store.store import Store
from audit.study.patching import data_settings, resolve_settings
from audit.study.settings import Metric, Settings
from audit.study.validation import dotted
from implementations.interface import Array, Kernels
from implementations.model_file import ModelFile, UndescribedError, read_model_file, users_tensors
from implementations.models import NETWORKS, Description
from implementations.registry import BUILT_IN

MAX_FILE_BYTES = 2**30

# Given the names of the networks that would do.
_Reader = Callable[[Sequence[str]], Fitted]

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
    seed: int = 0
    """From which a user's code is built."""

    @property
    def class_names(self) -> tuple[str, ...]:
        """Empty if they are not known."""
        if self.trained_on:
            return self.trained_on.class_names
        official = official_names(self.dataset)
        return tuple(official[1]) if official else ()

    def backend(self, asked: str | None = None) -> str | None:
        """The one to run on. By default, the one that a user's code was written for."""
        codes = self.settings.model.user_code.values()
        for code in (code for code in codes if code.backend):
            if asked and asked.lower() in BUILT_IN and asked.lower() != code.backend:
                raise InputError(f"--backend {asked}: {code} is written for {code.backend}")
            return asked or code.backend
        return asked or (self.file.trial.backend if codes and self.file.trial else None)

    def build(
        self, backend: RemoteBackend, kernels: Kernels = "stock"
    ) -> tuple[Built, Description]:
        """Also the description, fitted to what a user's network returns."""
        model = self.settings.model
        arrays = {p.name: self.arrays[p.name] for p in model.parameters()}
        try:
            if model.user_code:
                arrays |= users_tensors(model, self.arrays)
                step = self.file.step or 0
                return backend.build_with_user_code(model, arrays, self.seed, step, kernels)
            if kernels == "auto":
                return backend.build_fastest(model, arrays), model
            return Built(backend.build(model, arrays)), model
        except NotImplementedError as error:
            raise InputError(f"{backend.name} cannot build this network: {error}") from None

    def scored_by(self, metric: Metric) -> "Weights":
        """An arm has a metric of its own, of which its trials' files know nothing."""
        analysis = self.settings.analysis.model_copy(update={"metric": metric})
        return replace(self, settings=self.settings.model_copy(update={"analysis": analysis}))

    def as_model_file(self) -> ModelFile:
        """Loading it gives these weights again, with their trial if they have one."""
        model, file = self.settings.model, self.file
        origin = file.model_dump(mode="json", include={"trial", "step"}) if file.trial else {}
        if not file.trial and (
            self.trained_on or self.settings.data != _authors(self.dataset).data
        ):
            origin["input"] = {"dataset": self.dataset, "settings": self.settings.data}
        if self.trained_on and not self.trained_on.canonical:
            origin["data"] = self.trained_on.model_dump(mode="json")
        arrays = {p.name: as_float32(self.arrays[p.name]) for p in model.parameters()}
        arrays |= users_tensors(model, self.arrays)
        return ModelFile(model, arrays, origin, self.class_names, self.seed)


def load_weights(
    path: Path,
    dataset: str | None = None,
    note: str = "",
    *,
    assumed: str | None = None,
    permission: Permission = NO_CODE,
) -> Weights:
    """A file that names its data set is checked against `dataset`; others need it, or `assumed`.

    Runs no code. Any that the result holds is allowed by `permission`.
    """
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
    members = zip_members(content) or []

    def of_a_framework(format: str, read: _Reader) -> Weights:
        named = file.model_copy(update={"format": format})
        return _of_a_framework(path, read, named, dataset or assumed)

    with blaming(path):
        if unzipped:
            weights = of_a_framework("keras", lambda _: keras_file.read_unzipped(*parts))
        elif shards:
            weights = of_a_framework("keras", partial(keras_file.read_shards, parts))
        elif content.startswith(keras_file.SIGNATURE):
            weights = of_a_framework("keras", partial(keras_parts.read_alone, path, content))
        elif keras_file.WHOLE_MODEL_WEIGHTS in members:
            weights = of_a_framework(
                "keras", lambda _: keras_file.read_whole_model(content, MAX_FILE_BYTES)
            )
        elif torch_file.is_torch_file(content, members):
            read = partial(torch_file.read_torch, content, MAX_FILE_BYTES)
            weights = of_a_framework("torch", read)
        elif re.match(SAFETENSORS_START, content, re.DOTALL):
            described = _of_a_model_file(path, file, dataset)
            weights = described or of_a_framework("safetensors", partial(read_safetensors, content))
        elif "document.npy" in members:
            weights = _of_a_trial(*_unpacked(path, content), file, dataset)
        else:
            raise BadFileError(wrong_file(content, "a weights file that we read"))
        model = permission.allowed(weights.settings.model)
        _check_tensors(weights)
    return replace(weights, settings=weights.settings.model_copy(update={"model": model}))


def _of_a_framework(path: Path, read: _Reader, file: WeightsFile, dataset: str | None) -> Weights:
    """A framework's own file, which says nothing of the data."""
    if dataset is None:
        raise InputError(f"{path} is a {file.framework} file: name its data set with --dataset")
    if dataset not in OFFICIAL:
        raise BadFileError("on your own images, only a trial's weights can be scored")
    task = _task(_authors(dataset).model)
    networks = [name for name, model in NETWORKS.items() if _task(model) == task]
    return _without_a_trial(*read(networks), file, dataset)


def _of_a_model_file(path: Path, file: WeightsFile, dataset: str | None) -> Weights | None:
    """As `audit export` writes them. None for safetensors that do not describe their network."""
    try:
        read = read_model_file(path)
    except UndescribedError:
        return None
    except ValueError as error:
        raise InputError(str(error)) from None
    file = file.model_copy(update={"format": "safetensors"})
    try:
        if "trial" in read.origin:
            saved = SavedWeights.model_validate(read.origin)
            return _of_a_trial(saved, dict(read.weights), file, dataset)
        if "input" in read.origin:
            return _saved_again(read, file, dataset)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadFileError(f"{dotted(problem['loc'])}: {problem['msg']}") from None
    fitting = (name for name in OFFICIAL if _task(_authors(name).model) == _task(read.description))
    if (dataset := dataset or next(fitting, None)) is None:
        raise BadFileError(f"its network takes none of {', '.join(OFFICIAL)}")
    return replace(_without_a_trial(read.description, read.weights, file, dataset), seed=read.seed)


class _Input(Frozen):
    """What a model takes, once it is no longer a trial's."""

    dataset: str
    settings: dict[str, JsonValue]


def _saved_again(read: ModelFile, file: WeightsFile, dataset: str | None) -> Weights:
    takes, data = _Input.model_validate(read.origin["input"]), read.origin.get("data")
    _check_dataset(takes.dataset, dataset)
    data_settings(takes.dataset, takes.settings)
    own = {"model": read.description, "data": takes.settings}
    settings = _authors(takes.dataset).model_copy(update=own)
    trained_on = DataIdentity.model_validate(data) if data else None
    return Weights(file, takes.dataset, settings, read.weights, trained_on, read.seed)


def _check_dataset(trained_on: str, asked: str | None) -> None:
    if asked not in (None, trained_on):
        raise BadFileError(f"trained on {trained_on}, but --dataset says {asked}")
    if trained_on not in DATASETS:
        raise BadFileError(f"trained on {trained_on}, which this release cannot read")


def _authors(dataset: str) -> Settings:
    return resolve_settings(dataset, [], dataset)


def _without_a_trial(
    model: Description, arrays: Mapping[str, Array], file: WeightsFile, dataset: str
) -> Weights:
    authors = _authors(dataset)
    if _task(model) != _task(authors.model):
        raise BadFileError(
            f"not a network for {dataset}: it takes {model.image_shape} images "
            f"of {model.classes} classes"
        )
    return Weights(file, dataset, authors.model_copy(update={"model": model}), arrays)


def _of_a_trial(
    saved: SavedWeights, arrays: Arrays, file: WeightsFile, dataset: str | None
) -> Weights:
    trial = saved.trial
    _check_dataset(trial.dataset, dataset)
    model = stored_model(trial.model, arrays)
    return Weights(
        file.model_copy(update={"format": "saved", "trial": trial, "step": saved.step}),
        trial.dataset,
        _authors(trial.dataset).model_copy(update={"model": model, "data": trial.data}),
        arrays,
        saved.data,
        trial.seed,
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


def _check_tensors(weights: Weights) -> None:
    if problem := first_misfit(weights.settings.model, weights.arrays):
        raise BadFileError(problem)
    users = users_tensors(weights.settings.model, weights.arrays)
    for name, values in weights.arrays.items():
        if name in users and values.dtype.kind in "fiubc":
            continue  # A counter, or a mask with infinities, is theirs to have.
        if values.dtype.kind != "f" or not np.isfinite(values).all():
            raise BadFileError(f"{name} holds values that are not finite floating-point numbers")
        if name.endswith(".moving_variance") and (values < 0).any():
            raise BadFileError(f"{name} is negative, so the tensors are not in the expected order")


def _read(paths: Sequence[Path]) -> list[bytes]:
    if sum(path.stat().st_size for path in paths) > MAX_FILE_BYTES:
        raise InputError(f"{paths[0]}: a weights file may be at most {MAX_FILE_BYTES:,} bytes")
    return [path.read_bytes() for path in paths]


def _git_name(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def _printable(text: str) -> str:
    """A file's name can hold bytes that are not text, and those cannot be stored."""
    return "".join(character if character.isprintable() else "?" for character in text)
