"""The arrays that a running trial holds on to, in case a selection rule wants them at its end."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from audit.analysis.selection import ensemble_steps
from audit.runner.trial.keeping import Keeping
from audit.store.archives import Arrays, pack
from audit.store.record import Record
from audit.store.side_files import (
    SCORES,
    WEIGHTS,
    SavedWeights,
    classifier_name,
    decoder_tensors,
    model_name,
    pack_scores,
    weights_name,
)
from implementations.interface import Array, Labels


@dataclass
class Snapshots:
    weights: dict[int, dict[str, Array]] = field(default_factory=dict)
    """By step."""
    scored: dict[tuple[str, int], list[tuple[Array, Labels]]] = field(default_factory=dict)
    """Scores and labels by view and step, chunk by chunk."""

    def keep_only(self, steps: Collection[int]) -> None:
        self.weights = {step: kept for step, kept in self.weights.items() if step in steps}
        self.scored = {key: chunks for key, chunks in self.scored.items() if key[1] in steps}

    def side_files(self, record: Record, keep: Keeping) -> dict[str, bytes]:
        files, trial = {}, record.trial
        if scored := self._kept_scores(record, keep):
            files[SCORES] = pack_scores(
                {key: scores for key, (scores, _) in scored.items()},
                {view: labels for (view, _), (_, labels) in scored.items()},
            )
        for step in keep.model_steps(record.evaluations):
            left_out = decoder_tensors(trial.model) if trial.seed else set()
            files[model_name(step)] = self._pack(record, step, left_out, compress=True)
        for step in keep.classifier_steps(record.evaluations):
            files[classifier_name(step)] = self._pack(record, step, decoder_tensors(trial.model))
        if keep.weights:
            files |= {weights_name(step): self._pack(record, step) for step in self.weights}
        return files

    def _kept_scores(
        self, record: Record, keep: Keeping
    ) -> dict[tuple[str, int], tuple[Array, Labels]]:
        ensemble = ensemble_steps(record.evaluations) if keep.scores else []
        kept = {}
        for evaluation in record.evaluations:
            for view, outcome in evaluation.views.items():
                wanted = keep.models or (evaluation.step in ensemble and view != "validation")
                chunks = self.scored.get((view, evaluation.step), [])
                # A view's scores are kept whole, or not at all.
                if wanted and sum(len(labels) for _, labels in chunks) == outcome.examples:
                    kept[view, evaluation.step] = _whole(chunks)
        return kept

    def _pack(
        self, record: Record, step: int, left_out: Collection[str] = (), *, compress: bool = False
    ) -> bytes:
        weights = self.weights[step]
        arrays = {name: weights[name] for name in sorted(weights) if name not in left_out}
        saved = SavedWeights(trial=record.trial, step=step, data=record.data)
        return pack(WEIGHTS, saved, arrays, compress=compress)

    def to_arrays(self) -> Arrays:
        arrays: dict[str, NDArray[Any]] = {}
        for step, weights in self.weights.items():
            arrays |= {f"selected/{step}/{name}": array for name, array in weights.items()}
        for (view, step), chunks in self.scored.items():
            arrays[f"scores/{step}/{view}"], arrays[f"labels/{step}/{view}"] = _whole(chunks)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Arrays with other names are passed over."""
        snapshots = cls()
        for key, array in arrays.items():
            match key.split("/"):
                case ["selected", step, name]:
                    snapshots.weights.setdefault(int(step), {})[name] = array
                case ["scores", step, view]:
                    snapshots.scored[view, int(step)] = [(array, arrays[f"labels/{step}/{view}"])]
        return snapshots


def _whole(chunks: list[tuple[Array, Labels]]) -> tuple[Array, Labels]:
    scores, labels = zip(*chunks, strict=True)
    return np.concatenate(scores), np.concatenate(labels)
