"""A backend's compiled kernels against its stock operations in float64.

They may be as far from float64 as stock float32 is, to within an order of magnitude.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from audit.checks.crosscheck.cases import Case
from audit.checks.crosscheck.deviation import ZERO, Criterion, Tally, Tensors
from audit.checks.crosscheck.inputs import (
    EXAMPLES,
    examples,
    take,
    training_batches,
    varied_weights,
)
from audit.checks.crosscheck.series import Builder, SeriesResult, failed_run
from audit.runner.trial.building import Built
from audit.runner.workers.process import WorkerError
from audit.store.crosscheck import Check
from audit.store.record import STOCK_KERNELS
from audit.study.settings import Training
from implementations.interface import Array, Batch, Network, State
from implementations.models import Description
from implementations.randomness import random_stream

TIMES_STOCK = 10.0
# Stock's error counts as no less than a few roundings. Where it is above the second figure, one of
# its ReLUs has flipped, which must not excuse a fault.
_STOCK_ERROR_RANGE = (5e-7, 1e-5)
# Any float32 pass may flip a ReLU whose input is almost zero, which changes the gradients below.
# That happens on some batches, and a fault shows on all.
_DRAWS = 10
_SHORT_BATCH = 5
# For the authors' networks, and for their variants.
_TRAINING_STEPS = (300, 40)
# Large, so that an update is not lost in the rounding of its weight.
_ADAM_RATE = 1.0

Readings = dict[str, dict[str, Array]]
"""Tensors by check and by name."""


class FastBuilder(Builder, Protocol):
    def build_fastest(
        self, description: Description, weights: Mapping[str, Array], in_parts: bool = False
    ) -> Built: ...


class Networks(NamedTuple):
    compiled: Network
    stock: Network
    exact: Network


@dataclass(frozen=True)
class Scenario:
    name: str
    weights: Mapping[str, Array]
    size: int
    blank_image: bool = False
    adam: bool = False

    def batch(self, pool: Batch, draw: int) -> Batch:
        batch = take(pool, [(draw * self.size + n) % EXAMPLES for n in range(self.size)])
        if self.blank_image:
            batch.images[-1] = batch.targets[-1] = 0
        return batch


def check_kernels(case: Case, backend: FastBuilder, in_parts: bool = False) -> SeriesResult:
    """No checks if the backend has no compiled kernels for this case.

    `in_parts` checks those that it would run beside a user's code, where they are others.
    """
    model, weights = case.description, varied_weights(case.description)
    try:
        built = backend.build_fastest(model, weights, in_parts)
        if in_parts and built.kernels == backend.build_fastest(model, weights).kernels:
            return SeriesResult(())
    except NotImplementedError:
        return SeriesResult(())
    except WorkerError as error:
        return _crashed(error)
    if built.kernels == STOCK_KERNELS:
        return SeriesResult((), built.notice and f"{backend.name} is {built.notice}")
    try:
        stock, exact = (backend.build(model, weights, p) for p in ("float32", "float64"))
        networks = Networks(built.network, stock, exact)
        return SeriesResult(check_scenarios(case, networks, list(_scenarios(case, built.network))))
    except WorkerError as error:
        return _crashed(error)


def check_scenarios(case: Case, networks: Networks, scenarios: list[Scenario]) -> tuple[Check, ...]:
    pool, tallies = examples(case), dict[str, Tally]()
    for scenario in scenarios:
        for check, ratios in _best_draw(scenario, networks, pool).items():
            criterion = Criterion(check, "times stock float32's error", TIMES_STOCK)
            tally = tallies.setdefault(check, Tally(criterion, "the compiled kernels", "float64"))
            for name, ratio in ratios.items():
                tally.note(f"{name} ({scenario.name})", ratio)
    checks = [tally.check() for tally in tallies.values()]
    return (*checks, _nan_check(networks, scenarios[0].weights, take(pool, range(_SHORT_BATCH))))


def _scenarios(case: Case, compiled: Network) -> Iterator[Scenario]:
    model, training = case.description, Training()
    compiled.restore(State(model.initial_weights(0)))
    steps = _TRAINING_STEPS[case.variant is not None]
    # A step with that decoder takes ten times as long.
    for batch in training_batches(case, steps // 10 if model.decoder == "convolutional" else steps):
        compiled.train_step(batch, training.learning_rate)
    for kind, weights in {
        "random": varied_weights(model),
        "trained": compiled.state().weights,
    }.items():
        # Instance norms magnify a blank image's rounding, until stock float32 itself fails.
        blank = getattr(model, "normalisation", None) != "instance"
        yield Scenario(f"{kind} weights, a short batch", weights, _SHORT_BATCH, blank_image=blank)
        if case.variant is None:
            yield Scenario(f"{kind} weights", weights, training.batch_size, adam=True)


def _best_draw(scenario: Scenario, networks: Networks, pool: Batch) -> dict[str, dict[str, float]]:
    draws = []
    for draw in range(_DRAWS):
        compiled, stock, exact = (_read(n, scenario, scenario.batch(pool, draw)) for n in networks)
        ratios = {
            check: dict(_ratios(compiled[check], stock[check], exact[check])) for check in exact
        }
        worst = np.max([ratio for check in ratios.values() for ratio in check.values()])
        if worst <= TIMES_STOCK:
            return ratios
        draws.append((np.nan_to_num(worst, nan=np.inf), ratios))
    return min(draws, key=lambda draw: draw[0])[1]


def _read(network: Network, scenario: Scenario, batch: Batch) -> Readings:
    before = _with_moments(scenario.weights) if scenario.adam else State(scenario.weights)
    network.restore(before)
    capsules, gradients = network.predict(batch.images), network.gradients(batch)
    loss = network.train_step(batch, _ADAM_RATE)
    after = network.state()
    readings = {
        "outputs": {"capsules": capsules, "loss": np.array(loss)},
        "gradients": dict(reversed(gradients.items())),
        "moving statistics": {n: w for n, w in after.weights.items() if n not in gradients},
    }
    if scenario.adam:
        readings["Adam step"] = {n: after.weights[n] - before.weights[n] for n in gradients}
        readings["Adam step"] |= {f"{n}, second moment": v for n, v in after.second_moments.items()}
    # Instance normalisation has no moving statistics.
    return {check: tensors for check, tensors in readings.items() if tensors}


def _with_moments(weights: Mapping[str, Array]) -> State:
    """From zero, Adam's first step is only the gradient's sign."""
    first, second = {}, {}
    for name in (name for name in weights if "moving" not in name):
        stream, shape = random_stream(0, "crosscheck", "moments", name), weights[name].shape
        size = 10 ** (-2 - 2 * stream.random(shape, np.float32))
        first[name], second[name] = size * stream.standard_normal(shape, np.float32), size**2
    return State(weights, 100, first, second)


def _ratios(
    compiled: dict[str, Array], stock: dict[str, Array], exact: dict[str, Array]
) -> Iterator[tuple[str, float]]:
    norms = {name: float(np.linalg.norm(tensor)) for name, tensor in exact.items()}
    for name, tensor in exact.items():
        # The gradient of a bias just before a norm is zero, and its rounding has the others' scale.
        scale = norms[name] if norms[name] > ZERO else max(norms.values())
        own, usual = (np.linalg.norm(found[name] - tensor) / scale for found in (compiled, stock))
        yield name, float(own / np.clip(usual, *_STOCK_ERROR_RANGE))


def _nan_check(networks: Networks, weights: Mapping[str, Array], batch: Batch) -> Check:
    """One NaN pixel must reach its own image's capsules, no other's, and the loss."""
    side = batch.images.shape[1]
    batch.images[1, side // 2, side // 2] = np.nan

    def nans(network: Network) -> Tensors:
        network.restore(State(weights))
        capsules, loss = network.predict(batch.images), np.array(network.train_step(batch, 0.0))
        return {"capsules": np.isnan(capsules).astype(float), "loss": np.isnan(loss).astype(float)}

    tally = Tally(
        Criterion("where a NaN pixel arrives", "absolute", 0), "the compiled kernels", "float64"
    )
    tally.add(nans(networks.exact), nans(networks.compiled))
    return tally.check()


def _crashed(error: WorkerError) -> SeriesResult:
    return SeriesResult((failed_run("compiled", "kernels", error.message),), log=error.log_tail)
