"""Inside a worker: advances trials, reusing networks and data from one to the next."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from audit.data.interface import DataIdentity, Pipeline
from audit.data.registry import DATASETS
from audit.data.user_augmentation import AugmentedPipeline
from audit.errors import InputError
from audit.runner.trial.building import (
    Built,
    build_network,
    build_with_user_code,
    with_compiled_parts,
)
from audit.runner.trial.loop import TrialLoop
from audit.runner.trial.preflight import (
    at_the_users_lines,
    put_down_to_the_user,
    step_and_gradients,
    trainable_parameters,
    try_user_code,
)
from audit.runner.trial.task import Advance, Reading, Task
from audit.store.record import Record
from audit.study.settings import Training
from audit.study.trial import Trial
from audit.version import NUMERICS_VERSION
from implementations.interface import Backend, Batch, Kernels, Network, State, class_scores
from implementations.models import MNIST, Description
from implementations.randomness import random_stream
from implementations.user_code.held import HeldValues

# Tracing a network again costs seconds. This keeps all of one seed's MNIST networks.
_CACHED_PARAMETERS = 12_000_000
_CACHED_NETWORKS = 8
_REPORT_SECONDS = 0.25
_SELF_TEST_STEPS = 10


class _UsersNetwork(NamedTuple):
    trial: Trial
    asked: Kernels
    built: Built
    start: State
    parameters: int


class Advancer:
    def __init__(
        self,
        backend: Backend,
        environment: dict[str, str],
        stop: threading.Event,
        report: Callable[[Reading], None],
    ) -> None:
        self._backend = backend
        self._environment = environment
        self._stop = stop
        self._report = report
        self._networks: dict[tuple[Description, Kernels], Built] = {}
        self._users_network: _UsersNetwork | None = None

    def advance(self, task: Task, checkpoint: bytes | None) -> Advance:
        if task.preflight:
            with put_down_to_the_user(task.trial):
                return self._preflight(task)
        with at_the_users_lines(task.trial):
            return self._advance(task, checkpoint)

    def _preflight(self, task: Task) -> Advance:
        trial, self._users_network = task.trial, None
        pipeline = _augmented(trial, _open_data(task)[1])
        network = self._build_with_user_code(trial, task.computation.kernels).network
        start = network.state()
        notes = try_user_code(self._backend, network, task, pipeline)
        loop = TrialLoop(trial, task.keep, network, pipeline, start=start)
        return Advance(loop.record({}, 0), loop.reading(), notice="\n".join(notes) or None)

    def _advance(self, task: Task, checkpoint: bytes | None) -> Advance:
        trial, started = task.trial, time.perf_counter()
        data, pipeline = _open_data(task)
        pipeline = _augmented(trial, pipeline)
        start = parameters = notice = held = None
        if trial.user_code:
            users = self._with_user_code(trial, pipeline, task.computation.kernels)
            (network, kernels, notice), start, parameters = users[2:]
            if task.with_end_state:
                network.restore(start)
                held = HeldValues()
        else:
            network, kernels, notice = self._network(trial, pipeline, task.computation.kernels)
        loop = TrialLoop(
            trial,
            task.keep,
            network,
            pipeline,
            checkpoint,
            start,
            with_end_state=task.with_end_state,
        )

        def so_far() -> Record:
            environment = self._environment | {"kernels": kernels}
            record = loop.record(environment, time.perf_counter() - started)
            return record.model_copy(update={"data": data, "parameters": parameters})

        reported, end_state = 0.0, None
        for _ in loop.work():
            if loop.at_end_state:
                if held and start and (unsaved := _unsaved(held, network, start)):
                    notice = (
                        f"your code keeps {', '.join(unsaved)} where no checkpoint saves it, so a "
                        "longer trial will start again. A buffer or a Keras weight would be saved"
                    )
                else:
                    end_state = loop.end_state(so_far(), task.computation)
                continue
            now = time.perf_counter()
            if self._stop.is_set() or now - started >= task.seconds:
                break
            if now - reported >= _REPORT_SECONDS:
                self._report(loop.reading())
                reported = now
        advance = Advance(record := so_far(), loop.reading(), notice=notice, end_state=end_state)
        if record.status == "unfinished":
            return replace(advance, checkpoint=loop.checkpoint(record))
        return replace(advance, side_files=loop.snapshots.side_files(record, task.keep))

    def self_test(self, task: Task) -> None:
        """Do what any sound worker can: open the task's data, and train the MNIST network."""
        _open_data(task)
        images = random_stream(0, "self-test").random((16, *MNIST.image_shape), np.float32)
        batch = Batch(images, np.zeros((len(images), 1), np.int64), images[:, None])
        # A plug-in need not build that network.
        with suppress(NotImplementedError):
            weights, kernels = MNIST.initial_weights(0), task.computation.kernels
            network = build_network(self._backend, MNIST, weights, kernels).network
            for _ in range(_SELF_TEST_STEPS):
                network.train_step(batch, Training().learning_rate)
            class_scores(network, images)

    def _network(self, trial: Trial, pipeline: Pipeline, kernels: Kernels) -> Built:
        """In whatever state the last trial left it."""
        model = trial.model
        if (built := self._networks.pop((model, kernels), None)) is None:
            self._make_room_for(model)
            built = build_network(self._backend, model, model.initial_weights(trial.seed), kernels)
            # Compile now, so that the trial's training time is training alone.
            batch = next(pipeline.batches(trial.seed, 0, trial.batch_size))
            class_scores(built.network, batch.images)
            built.network.train_step(batch, trial.rates[0])
        self._networks[model, kernels] = built
        return built

    def _build_with_user_code(self, trial: Trial, kernels: Kernels) -> Built:
        network = build_with_user_code(self._backend, trial)
        return with_compiled_parts(self._backend, network, kernels)

    def _with_user_code(self, trial: Trial, pipeline: Pipeline, kernels: Kernels) -> _UsersNetwork:
        """Made anew for each trial, since only the user's code knows how its tensors start."""
        if not self._users_network or self._users_network[:2] != (trial, kernels):
            # The last one's memory is freed first.
            self._users_network = None
            built = self._build_with_user_code(trial, kernels)
            network = built.network
            start, batch = network.state(), next(pipeline.batches(trial.seed, 0, trial.batch_size))
            class_scores(network, batch.images)
            parameters = trainable_parameters(step_and_gradients(network, trial, batch)[1])
            self._users_network = _UsersNetwork(trial, kernels, built, start, parameters)
        return self._users_network

    def _make_room_for(self, model: Description) -> None:
        while self._networks:
            models = (model, *(kept for kept, _ in self._networks))
            size = sum(p.size for kept in models for p in kept.parameters())
            if size <= _CACHED_PARAMETERS and len(self._networks) < _CACHED_NETWORKS:
                return
            del self._networks[next(iter(self._networks))]


def _unsaved(held: HeldValues, network: Network, start: State) -> list[str]:
    """What going back to the start does not put back."""
    end = network.state()
    network.restore(start)
    changed = held.changed()
    network.restore(end)
    return changed


@cache
def _prepared_data(dataset: str, directory: Path | None) -> DataIdentity:
    DATASETS[dataset].prepare(directory)
    return DATASETS[dataset].identify(directory)


def _augmented(trial: Trial, pipeline: Pipeline) -> Pipeline:
    code = trial.user_code.get("augmentation")
    return AugmentedPipeline(pipeline, code, trial.seed) if code else pipeline


def _open_data(task: Task) -> tuple[DataIdentity, Pipeline]:
    """A worker may be on another machine, with another release or another copy of the data."""
    trial, directory = task.trial, Path(task.data_dir) if task.data_dir else None
    if trial.numerics != NUMERICS_VERSION:
        raise InputError(
            f"the trial has numerics version {trial.numerics} and the worker "
            f"{NUMERICS_VERSION}; install the same release everywhere"
        )
    if (data := _prepared_data(trial.dataset, directory)).sha256 != trial.data_sha256:
        raise InputError(
            f"the worker's copy of {trial.dataset} is not the one that the trial was planned "
            "on; it needs the same files, unchanged, at the path of --data-dir or --dataset"
        )
    return data, DATASETS[trial.dataset].pipeline(directory, trial.data_settings)
