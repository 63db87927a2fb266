"""The arrays that a running trial holds on to, in case a selection rule wants them at its end."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from audit.analysis.selection import ensemble_steps
from audit.store.archives import Arrays, pack
from audit.store.record import Record
from audit.store.side_files import SCORES, WEIGHTS, SavedWeights, pack_scores, weights_name
from audit.study.protocol import Keep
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

    def side_files(self, record: Record, keep: Collection[Keep]) -> dict[str, bytes]:
        files, trial = {}, record.trial
        if "scores" in keep:
            steps = ensemble_steps(record.evaluations)
            whole = {key: _whole(chunks) for key, chunks in self.scored.items() if key[1] in steps}
            files[SCORES] = pack_scores(
                {key: scores for key, (scores, _) in whole.items()},
                {view: labels for (view, _), (_, labels) in whole.items()},
            )
        if "weights" in keep:
            for step, weights in self.weights.items():
                files[weights_name(step)] = pack(
                    WEIGHTS, SavedWeights(trial=trial, step=step), dict(sorted(weights.items()))
                )
        return files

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
