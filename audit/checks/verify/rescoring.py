"""Scores every stored set of weights again, and holds its record to the result."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from audit.checks.verify.prerequisites import Prerequisites
from audit.counts import counted
from audit.data.interface import View
from audit.data.registry import DATASETS
from audit.errors import InputError
from audit.runner.trial.scoring import score_view
from audit.runner.workers.remote_backend import RemoteBackend
from audit.store.archives import Arrays, unpack
from audit.store.documents import DamagedError, NewerFormatError
from audit.store.evidence import Evidence, Found
from audit.store.record import RECORD, STOCK_KERNELS, Outcome, Record, kernels_of
from audit.store.side_files import (
    SCORE_STEPS,
    SCORES,
    WEIGHTS,
    read_scores,
    stored_model,
    weights_step,
)
from implementations.interface import Array, Device, Kernels, Labels, Network, State

# Scores this close can change places with the rounding of another processor or other kernels.
_TIE = 1e-4
# Weights that tie everywhere must not fit every record, so only this many may change.
_CHANGED_SHARE, _ALWAYS_ALLOWED = 0.001, 2
_VIEWS = ("test", "validation")


@dataclass(frozen=True)
class Rescore:
    trial: str
    weights: str
    """The side file's name."""
    problem: str | None


class Scored(NamedTuple):
    outcome: Outcome
    tied: NDArray[np.bool_]
    """For each example, whether rounding could change its prediction."""
    as_stored: bool
    """Whether any class scores that the record keeps are these."""


def rescore(
    evidence: Evidence,
    records: Iterable[Found[Record]],
    prerequisites: Prerequisites,
    device: Device,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[list[Rescore], dict[str, int]]:
    """Also how many sets could not be scored, for each reason."""
    by_backend: dict[str, list[Found[Record]]] = defaultdict(list)
    obstacles: Counter[str] = Counter()
    for found in records:
        if count := len(_stored_weights(found)):
            if obstacle := prerequisites.obstacle(found.value, training=False):
                obstacles[obstacle] += count
            else:
                by_backend[found.value.trial.backend].append(found)
    total = sum(len(_stored_weights(found)) for own in by_backend.values() for found in own)
    results = []
    for name, own in by_backend.items():
        with RemoteBackend(name, device) as backend:
            for found in own:
                for result in _rescore_record(evidence, found, prerequisites, backend):
                    results.append(result)
                    progress(len(results), total)
    return results, dict(obstacles)


def disagreement(recorded: Outcome | None, scored: Scored) -> str | None:
    """Each prediction must be the recorded one, but for a few that are all but tied."""
    again, tied, as_stored = scored
    if not recorded or (recorded.examples, recorded.objects) != (again.examples, again.objects):
        return f"the record has no result for the {again.examples:,} examples"
    if recorded.wrong is None:
        changed = max(abs(again.missed - recorded.missed), abs(again.failed - recorded.failed))
        explained = changed <= tied.sum()
    else:
        positions = list({position for position, _ in _mistakes(again) ^ _mistakes(recorded)})
        changed, explained = len(positions), tied[positions].all()
    if explained and changed <= max(_ALWAYS_ALLOWED, _CHANGED_SHARE * recorded.examples):
        return None if as_stored else "the weights give other class scores than are stored"
    return (
        f"the weights make {counted(again.missed, 'error')} and the record has "
        f"{recorded.missed:,}; they differ on {counted(changed, 'example')}"
    )


def _mistakes(outcome: Outcome) -> set[tuple[int, int]]:
    return set(zip(outcome.wrong or (), outcome.predicted or (), strict=False))


def _stored_weights(found: Found[Record]) -> dict[str, int]:
    """Their steps by name. A missing file is for the check of integrity to judge."""
    return {
        name: step
        for name in found.document.attachments
        if (step := weights_step(name)) is not None
        and found.store.attachment_path(RECORD, found.key, name).exists()
    }


def _rescore_record(
    evidence: Evidence, found: Found[Record], prerequisites: Prerequisites, backend: RemoteBackend
) -> Iterator[Rescore]:
    trial = found.value.trial
    dataset, place = DATASETS[trial.dataset], prerequisites.place(trial.dataset)
    dataset.prepare(place)
    views = dataset.pipeline(place, trial.data_settings).views
    kept = evidence.attachment(found, SCORES) or {}
    evaluations = {evaluation.step: evaluation.views for evaluation in found.value.evaluations}

    def problems(name: str, step: int) -> Iterator[str]:
        content = found.store.attachment_bytes(
            RECORD, found.key, name, found.document.attachments[name]
        )
        saved, arrays = unpack(WEIGHTS, content, name)
        if (saved.trial.id, saved.step) != (found.key, step) or step not in evaluations:
            yield "they are another trial's, or another checkpoint's"
        elif (network := _network(backend, found.value, arrays, step)) is None:
            yield "they do not fit the trial's network"
        else:
            for view in (view for view in _VIEWS if view in views):
                scored = _score(network, views[view], read_scores(kept, view, step))
                if problem := disagreement(evaluations[step].get(view), scored):
                    yield f"on the {view} set, {problem}"

    for name, step in _stored_weights(found).items():
        try:
            yield Rescore(found.key, name, next(problems(name, step), None))
        except (DamagedError, NewerFormatError) as error:
            yield Rescore(found.key, name, str(error))


def _network(backend: RemoteBackend, record: Record, arrays: Arrays, step: int) -> Network | None:
    """None if the arrays do not fit it."""
    if any(values.dtype.kind not in "fiub" for values in arrays.values()):
        return None
    if (trial := record.trial).model.user_code:
        model = stored_model(trial.model, arrays)
        # As the trial was scored, since a step in such code, as in quantising, magnifies rounding.
        stock = STOCK_KERNELS in map(kernels_of, record.provenance.environments[-1:])
        kernels: Kernels = "stock" if stock else "auto"
        try:
            return backend.build_with_user_code(model, arrays, trial.seed, step, kernels)[0].network
        except InputError:
            return None
    network = backend.build_fastest(trial.model, trial.model.initial_weights(trial.seed)).network
    initial = network.state().weights
    if any(name not in initial or v.shape != initial[name].shape for name, v in arrays.items()):
        return None
    # A model may be stored without its decoder, which scoring does not use.
    network.restore(State({**initial, **arrays}))
    return network


def _score(network: Network, view: View, stored: tuple[Array, Labels] | None) -> Scored:
    tied, as_stored = [], stored is None or len(stored[0]) == view.examples
    for chunk in score_view(network, view):
        ranked, objects = -np.sort(-chunk.scores, axis=1), chunk.labels.shape[1]
        tied.append(ranked[:, objects - 1] - ranked[:, objects] < _TIE)
        if stored and as_stored:
            scores, labels = (array[chunk.positions] for array in stored)
            as_stored = (
                scores.shape == chunk.scores.shape
                and np.array_equal(labels, chunk.labels)
                and np.allclose(scores, chunk.scores, rtol=0, atol=1 / SCORE_STEPS)
            )
    return Scored(chunk.progress.so_far, np.concatenate(tied), as_stored)
