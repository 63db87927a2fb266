"""The primary capsules: the depthwise convolution, its grouping into capsules, and their squash."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from audit.capsnet.port import formulas
from audit.capsnet.port.findings import PortFindings
from audit.capsnet.port.flow import BATCH, squeezed
from audit.capsnet.port.formulas import ACTIVATIONS, EACH_CAPSULE, EXPONENTIAL, NO_ACTIVATION
from audit.capsnet.port.prepared import Call
from audit.capsnet.port.search import affordable, among, by_departures, same_numbers
from audit.capsnet.port.stem import TracedBlock, check_plain_convolution
from implementations.interface import Array
from implementations.models import EfficientCapsNetDescription
from implementations.port import TracedStep

_DIMENSIONS = (4, 8, 16, 32)


@dataclass(frozen=True, eq=False)
class PrimaryForm:
    """A way from the convolution's sums (batch, channel) to capsules."""

    sums: Array
    dimension: int
    activation: str = NO_ACTIVATION
    strided: bool = False
    """Whether capsule i takes every so-manyth channel, rather than neighbouring ones."""
    length: str = EXPONENTIAL
    over: str = EACH_CAPSULE

    def capsules(self, shift: Array | float = 0) -> Array:
        s = ACTIVATIONS[self.activation](self.sums + shift)
        if self.strided:
            s = s.reshape(BATCH, self.dimension, -1).swapaxes(1, 2)
        return formulas.squash(s.reshape(BATCH, -1, self.dimension), self.length, self.over)


class PrimaryStage:
    def __init__(self, call: Call, authors: EfficientCapsNetDescription) -> None:
        self._call, self._authors = call, authors
        first = call.entry("primary.kernel")
        last = call.entry("routing.weights") if call.has("routing.weights") else None
        self._steps, self._data = call.flow.steps[first:last], call.flow.data(first, last)
        self._convolved = call.convolved("primary.kernel")
        self._maps = (
            self._convolved.maps if self._convolved else TracedBlock(call, call.roles.blocks).output
        )

    def check_convolution(self, findings: PortFindings) -> list[Array]:
        """Returns what may be the sums, (batch, channel)."""
        call, convolved, steps = self._call, self._convolved, self._steps[:1]
        _, side, _, maps = self._maps.shape
        kernel = call.tensor("primary.kernel")
        window = convolved.kernel.shape[0] if convolved else math.isqrt(kernel.size // maps)
        depthwise = convolved.kernel.shape[2] == 1 if convolved else window <= side
        if not depthwise:
            text = "each output sees every map; the code's convolution is depthwise"
            findings.differs("primary.convolution", text, "primary", steps)
        if convolved:
            check_plain_convolution(call, "primary", findings)
        elif not call.has("primary.bias"):
            text = "the convolution has no bias; the code's has one"
            findings.differs("primary", text, "primary", steps)
        wanted = self._authors.primary_kernel
        if depthwise and window != (side if wanted == "whole-map" else wanted):
            code = "covers the whole map" if wanted == "whole-map" else f"is {wanted}×{wanted}"
            findings.differs(
                "primary.convolution",
                f"the kernel is {window}×{window} on a {side}×{side} map; the code's {code}",
                "capsules",
                steps,
                setting=("model.primary_kernel", "whole-map" if window == side else window),
            )
        if convolved:
            y = call.biased("primary")
            layouts = [y[:, 0, 0], y, y.transpose(0, 3, 1, 2)] if y.shape[1] > 1 else [y]
            return [layout.reshape(BATCH, -1) for layout in layouts]
        if depthwise and (sums := self._written_out(kernel, window)) is not None:
            return [sums]
        if depthwise:
            expected = "a depthwise convolution"
            findings.unexplained("primary.convolution", expected, "primary", self._steps[:3])
        flat = (v.reshape(BATCH, -1) for v in self._data if v.shape[:1] == (BATCH,))
        return [v.astype(float) for v in flat if maps <= v.shape[1] < side * maps]

    def explanations(self, sums: Sequence[Array]) -> Iterator[PrimaryForm]:
        """Those that give the numbers that the routing takes, the fewest departures first."""
        meetings = self._call.flow.meetings(self._call.roles.tensors["routing.weights"])
        taken = np.unique(np.concatenate([piece.ravel() for _, piece in meetings]))
        dimensions = (self._authors.primary_dimension, *_DIMENSIONS)
        activations = (NO_ACTIVATION, *ACTIVATIONS)
        squashes = formulas.SQUASHES, formulas.SQUASH_AXES
        choices = by_departures(dimensions, activations, (False, True), *squashes)
        size = sum(y.size for y in sums) or 1
        for choice, y in itertools.product(affordable(choices, size), sums):
            primary = PrimaryForm(y, *choice)
            if y.shape[1] % primary.dimension == 0:
                u = primary.capsules()
                if np.isclose(u.max(), taken[-1], rtol=1e-3) and same_numbers(u, [taken]):
                    yield primary

    def seen_capsules(self) -> Iterator[Array]:
        """Where nothing explains them: what may be the port's own capsules, latest first."""
        seen = (squeezed(value).astype(float) for value in reversed(self._data))
        for u in itertools.islice((v for v in seen if v.ndim == 3 and len(v) == BATCH), 3):
            yield from (u, u.swapaxes(1, 2))

    def name_departures(self, primary: PrimaryForm | None, findings: PortFindings) -> None:
        steps = self._steps[1:]
        if primary is None:
            expected = f"no activation, capsules of 8 and the squash to length {EXPONENTIAL}"
            findings.unexplained("primary.capsules", expected, "squash", steps)
            return
        if primary.activation != NO_ACTIVATION:
            text = f"the convolution is followed by {primary.activation}; the code has none"
            findings.differs("primary.convolution", text, "primary", self._steps[:1])
        if primary.dimension != (wanted := self._authors.primary_dimension):
            text = f"capsules have {primary.dimension} dimensions; the code's have {wanted}"
            setting = ("model.primary_dimension", primary.dimension)
            findings.differs("primary.capsules", text, "capsules", setting=setting)
        if primary.sums.shape[1] != (maps := self._maps.shape[3]):
            text = f"capsules hold {primary.sums.shape[1]} values in all; the code's hold {maps}"
            findings.differs("primary.capsules", f"{text}, one for each map", "capsules")
        if primary.strided:
            text = (
                "a capsule takes channels that lie apart; the code takes neighbouring ones, "
                "which matters only when weights are exchanged"
            )
            findings.differs("primary.capsules", text, "grouping", steps)
        name_squash("primary.capsules", primary.length, primary.over, steps, findings)

    def _written_out(self, kernel: Array, window: int) -> Array | None:
        """The depthwise convolution as a product and a sum, in either order of the axes."""
        x = self._maps[:, :window, :window].astype(float)
        if kernel.size != x[0].size:
            return None
        bias, maps = self._call.bias("primary"), x.shape[3]
        for layout in (kernel.reshape(-1, maps), kernel.reshape(maps, -1).T):
            sums: Array = (x.reshape(BATCH, -1, maps) * layout).sum(axis=1) + bias
            if among(sums, self._data):
                return sums
        return None


def name_squash(
    stage: str, length: str, over: str, steps: Sequence[TracedStep], findings: PortFindings
) -> None:
    if length == formulas.UNSQUASHED:
        text = f"there is no squash; the code squashes to length {EXPONENTIAL}"
        findings.differs(stage, text, "squash")
    elif length != EXPONENTIAL:
        text = f"the squash gives the length {length}; the code's gives {EXPONENTIAL}"
        setting = ("model.squash", "sabour") if length == formulas.SABOUR else None
        findings.differs(stage, text, "squash", steps, setting=setting)
    if over != EACH_CAPSULE:
        text = f"the squash takes its norm over {over}; the code takes it over {EACH_CAPSULE}"
        findings.differs(stage, text, "squash", steps)
