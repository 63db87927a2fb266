"""Reads the trace of one call: where each tensor meets the images, and which output is which."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from implementations.interface import Array
from implementations.port import IMAGES, Convolved, Trace, TracedStep, Value

BATCH = 3


class Flow:
    """A trace, with the step at which each held tensor enters the data."""

    def __init__(self, trace: Trace) -> None:
        self.steps, self.outputs = trace.steps, trace.outputs
        self.entries: dict[str, int] = {}
        for n, step in enumerate(self.steps):
            if any(IMAGES in operand.sources for operand in step.operands):
                for operand in step.operands:
                    for name in sorted(operand.sources - {IMAGES}):
                        self.entries.setdefault(name, n)

    def entry(self, name: str) -> TracedStep:
        return self.steps[self.entries[name]]

    def behind(self, name: str) -> frozenset[str]:
        """All that the step at which it enters was computed from."""
        return frozenset().union(*(operand.sources for operand in self.entry(name).operands))

    def convolution(self, kernel: str) -> Convolved:
        convolved = self.entry(kernel).convolved
        assert convolved is not None
        return convolved

    def data(self, first: int, last: int | None = None) -> list[Array]:
        """What the steps from `first` up to `last` computed from the images."""
        results = (value for step in self.steps[first:last] for value in step.results)
        return [v.array for v in results if IMAGES in v.sources and v.array.dtype.kind == "f"]

    def meetings(self, names: Sequence[str]) -> Iterator[tuple[TracedStep, Array]]:
        """Each step that joins these tensors to data that has not met them, with that data."""
        for step in self.steps[self.entries[names[0]] :]:
            for name in names:
                if any(name in v.sources and IMAGES not in v.sources for v in step.operands):
                    data = (v for v in step.operands if IMAGES in v.sources)
                    yield from ((step, v.array) for v in data if name not in v.sources)

    def made_at(self, value: Value) -> int:
        """The step after which nothing more was done to it but to move it about."""
        ordered = np.sort(value.array, axis=None)
        for n, step in enumerate(self.steps):
            for result in step.results:
                same = result.sources == value.sources and result.array.size == ordered.size
                if same and np.array_equal(np.sort(result.array, axis=None), ordered):
                    return n
        return len(self.steps) - 1


def squeezed(array: Array) -> Array:
    """Without unit axes, but for the first."""
    return array.reshape(*array.shape[:1], *(n for n in array.shape[1:] if n > 1))


def as_capsules(array: Array, classes: int) -> Array | None:
    """(batch, classes, dimension), if it is that in some layout."""
    array = array.squeeze()
    if array.ndim != 3 or BATCH not in array.shape[:2]:
        return None
    array = array if array.shape[0] == BATCH else array.swapaxes(0, 1)
    if array.shape[1] == classes:
        return array
    return array.swapaxes(1, 2) if array.shape[2] == classes else None


@dataclass(frozen=True)
class Outputs:
    """Positions among a trace's outputs."""

    classes: int
    capsules: int | None
    scores: int | None

    @property
    def main(self) -> int:
        return self.capsules if self.capsules is not None else self.scores or 0


def find_outputs(flow: Flow, classes: int, pixels: int) -> Outputs | None:
    """The classifier's outputs are those with the most tensors behind them, images aside."""
    usable = {
        n: squeezed(value.array)
        for n, value in enumerate(flow.outputs)
        if IMAGES in value.sources
        and value.array.dtype.kind == "f"
        and value.array.shape[:1] == (BATCH,)
        and value.array.squeeze().ndim in (2, 3)
        and value.array.size % pixels
    }
    if not usable:
        return None
    ranked = sorted(
        usable,
        key=lambda n: (len(flow.outputs[n].sources), flow.made_at(flow.outputs[n])),
        reverse=True,
    )
    if not any(classes in usable[n].shape[1:] for n in ranked):
        classes = usable[ranked[0]].shape[1]
    capsules = (n for n in ranked if as_capsules(usable[n], classes) is not None)
    scores = (n for n in reversed(ranked) if usable[n].shape[1:] == (classes,))
    outputs = Outputs(classes, next(capsules, None), next(scores, None))
    if outputs.capsules is not None and outputs.scores is not None:
        # Couplings have the capsules' shape, but lack some of what is behind the scores.
        behind = flow.outputs[outputs.scores].sources
        if flow.outputs[outputs.capsules].sources != behind:
            return Outputs(classes, None, outputs.scores)
    return outputs
