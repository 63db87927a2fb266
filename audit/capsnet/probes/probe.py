"""What every probe starts from: checked weights, a test view, and a backend to run them on."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from audit.capsnet.stored import Subject
from audit.capsnet.weights.reading import Weights
from audit.capsnet.weights.switches import switch
from audit.data.interface import DataIdentity, View
from audit.data.registry import DATASETS
from audit.errors import InputError
from audit.runner.workers.remote_backend import RemoteBackend
from audit.study.settings import Metric
from audit.study.validation import validated
from implementations.interface import Array, Device, Network
from implementations.models import Description

Progress = Callable[[int, int], None]
"""Told how many examples are done, and how many there are."""

T = TypeVar("T")

_SCORING_AXES = ("metric", "test_patches")


def unreported(done: int, total: int) -> None:
    """A `Progress` that says nothing."""


@dataclass(frozen=True)
class Setup:
    backend: str | None = None
    device: Device = "auto"
    data_dir: Path | None = None
    switches: Mapping[str, str] = field(default_factory=dict)
    examples: int | None = None
    """The size of a fixed sample of the test set: the one that budgets of that size use."""
    partners: int | None = None
    """For MultiMNIST: pairs for each test digit."""


@dataclass(frozen=True)
class Probe:
    subject: Subject
    metric: Metric
    view: View
    weights: Weights
    """With the subject's settings."""
    backend: RemoteBackend
    network: Network

    @property
    def arrays(self) -> Mapping[str, Array]:
        return self.weights.arrays

    def variant(
        self, model: Description | None = None, arrays: Mapping[str, Array] | None = None
    ) -> Network:
        """Of the subject's network. It may need no tensors of its own."""
        settings = self.weights.settings.model_copy(update={"model": model or self.subject.model})
        changed = replace(self.weights, settings=settings, arrays={**self.arrays, **(arrays or {})})
        return changed.build(self.backend)[0].network

    def need_capsules(self, purpose: str) -> None:
        if (model := self.subject.model).returns_logits:
            raise InputError(
                f"{model.user_code['network']} returns logits, so it has no capsules {purpose}; "
                "`audit evaluate`, `predict` and `export` take it"
            )

    def finite(self, outputs: Array) -> Array:
        if not np.isfinite(outputs).all():
            raise InputError(f"{self.subject.weights.name}: these weights overflow the network")
        return outputs


class Prober:
    """One worker and one reading of the data, for any number of weights."""

    def __init__(self, setup: Setup, closing: ExitStack) -> None:
        self.setup, self._closing = setup, closing
        self._identities: dict[str, DataIdentity] = {}
        self._backends: dict[str | None, RemoteBackend] = {}

    def _backend(self, name: str | None) -> RemoteBackend:
        if name not in self._backends:
            backend = RemoteBackend(name, self.setup.device)
            self._backends[name] = self._closing.enter_context(backend)
        return self._backends[name]

    def probe(self, weights: Weights, view: str | None = None) -> Probe:
        """Without a `view`, the one on which an arm with these settings is quoted."""
        setup = self.setup
        settings, switched = switch(weights, setup.switches)
        if view and (idle := [axis for axis in _SCORING_AXES if axis in switched]):
            raise InputError(f"--set: {idle[0]} acts only in `audit evaluate`")
        dataset = DATASETS[weights.dataset]
        # The limits of the budget that trained the weights do not bind their test.
        values = settings.data | {"holdout": False, "test_examples": setup.examples}
        if "partners" in values:
            values["partners"] = setup.partners or 1
        elif setup.partners:
            raise InputError(f"--partners: {dataset.title} has no pairs")
        chosen = validated(dataset.settings_type, values, lambda keys: str(keys[-1]))
        view = view or settings.analysis.view

        # The framework loads while the data is read.
        backend = self._backend(weights.backend(setup.backend))
        if dataset.name not in self._identities:
            dataset.prepare(setup.data_dir)
            self._identities[dataset.name] = dataset.identify(setup.data_dir)
        data = self._identities[dataset.name]
        _check_fit(weights, data)
        chosen = chosen.acting(data, epochs=1)
        examples = dataset.pipeline(setup.data_dir, chosen).views[view]
        weights = replace(weights, settings=settings)
        built, model = weights.build(backend, "auto")
        subject = Subject(
            weights=weights.file,
            model=model,
            switched=switched,
            data=data,
            data_settings=chosen.model_dump(mode="json"),
            view=view,
            examples=examples.examples,
            whole_test=chosen.whole_test(data),
            backend=backend.name,
            environment=backend.environment() | {"kernels": built.kernels},
        )
        return Probe(subject, settings.analysis.metric, examples, weights, backend, built.network)


def probe_each(
    weights: Iterable[Weights],
    count: int,
    setup: Setup,
    measure: Callable[[Weights, Prober, Progress], T],
    progress: Progress,
) -> Iterator[T]:
    """Each result as it comes. `progress` counts through all `count` of them."""

    def through_all(earlier: int, done: int, total: int) -> None:
        progress(earlier * total + done, count * total)

    with ExitStack() as closing:
        prober = Prober(setup, closing)
        for earlier, each in enumerate(weights):
            yield measure(each, prober, partial(through_all, earlier))


def _check_fit(weights: Weights, data: DataIdentity) -> None:
    """Only a user's images can differ in these from what the weights were trained on."""
    if data.image_shape is None:
        return
    shapes = (weights.settings.model.image_shape, data.image_shape)
    if shapes[0] != shapes[1]:
        takes, has = ("×".join(map(str, shape)) for shape in shapes)
        raise InputError(f"{weights.file.name} takes images of {takes}, and {data.label} has {has}")
    if weights.trained_on and weights.trained_on.class_names != data.class_names:
        raise InputError(f"{weights.file.name} was trained on other classes than {data.label} has")
