"""Which of a port's tensors is which, from where each first meets the images' data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from audit.capsnet.port.flow import Flow, Outputs
from implementations.port import IMAGES, Held

NORM_ROLES = ("gamma", "beta", "moving_mean", "moving_variance")


@dataclass
class Roles:
    """The port's tensors under our names. The routing's may each be split into several."""

    tensors: dict[str, tuple[str, ...]] = field(default_factory=dict)
    blocks: int = 0
    extra: list[str] = field(default_factory=list)
    """Trainable tensors that act on the output, and have no role."""
    ambiguous: dict[str, list[str]] = field(default_factory=dict)
    convolutions: list[list[str]] = field(default_factory=list)
    """The classifier's kernels, by the number of convolutions that come before them."""
    split: list[str] = field(default_factory=list)
    """The first kernels of one shape that lie side by side, so that none is the layer's."""

    def name(self, role: str) -> str:
        return self.tensors[role][0]

    def __contains__(self, role: str) -> bool:
        return role in self.tensors

    @property
    def taken(self) -> set[str]:
        return {name for names in self.tensors.values() for name in names}


class Matcher:
    def __init__(self, held: Mapping[str, Held], given: Mapping[str, str]) -> None:
        self._held = held
        self.roles = Roles({role: (name,) for role, name in given.items()})

    def match_classifier(self, flow: Flow, outputs: Outputs) -> None:
        behind = flow.outputs[outputs.main].sources
        used = [name for name in flow.entries if name in behind]
        kernels = [name for name in used if self._is_kernel(flow, name)]
        # Such as the lengths of weight normalisation, which are no bias.
        parts = {n for k in kernels for n in flow.entry(k).operands[1].sources} - set(kernels)
        if kernels:
            chain, aside = self._find_chain(flow, kernels, used)
            layers = [name for name in used if name not in parts | aside]
            self._match_layers(flow, layers, chain, outputs.classes)
        self.roles.extra = [name for name in self._free(used) if self._held[name].trainable]

    def match_decoder(self, flow: Flow, outputs: Outputs) -> None:
        behind = flow.outputs[outputs.main].sources
        used = [n for n in flow.entries if n not in behind and not self._held[n].buffer]
        kernels = [name for name in used if self._held[name].initial.squeeze().ndim > 1]
        for n, kernel in enumerate(kernels, start=1):
            # What does not follow from the layer before is another decoder.
            if n > 1 and kernels[n - 2] not in flow.behind(kernel):
                break
            self._assign(f"decoder.layer{n}.kernel", [kernel])
            end = flow.entries[kernels[n]] if n < len(kernels) else len(flow.steps)
            after = [v for v in used if flow.entries[kernel] <= flow.entries[v] < end]
            vectors = [v for v in after if v not in kernels and flow.entry(v).kind != "product"]
            biases = [v for v in vectors if flow.entry(v).kind != "normalisation"]
            self._assign(f"decoder.layer{n}.bias", biases[:1])
        self.roles.extra += [name for name in self._free(used) if self._held[name].trainable]

    def match_by_shape(self, shapes: Mapping[str, tuple[int, ...]], unused: Sequence[str]) -> None:
        """For a decoder that the model holds but does not call."""
        for role, shape in shapes.items():
            fitting = [n for n in unused if _axes(self._held[n].initial.shape) == _axes(shape)]
            rivals = sum(_axes(other) == _axes(shape) for other in shapes.values())
            self._assign(role, fitting, rivals)
            if "decoder.layer1.kernel" not in self.roles:
                return

    def _find_chain(
        self, flow: Flow, kernels: list[str], used: list[str]
    ) -> tuple[list[str], set[str]]:
        """The largest kernel at each depth, and the tensors of the branches beside them."""
        depths: dict[str, int] = {}
        for name in kernels:
            behind = flow.behind(name)
            depths[name] = max((d + 1 for k, d in depths.items() if k in behind), default=0)
        levels = [[k for k in kernels if depths[k] == d] for d in range(max(depths.values()) + 1)]
        self.roles.convolutions = levels
        chain = [max(level, key=self._size) for level in levels]
        aside: set[str] = set()
        for main, level in zip(chain, levels, strict=True):
            if len(twins := [k for k in level if self._shape(k) == self._shape(main)]) > 1:
                self.roles.split = self.roles.split or twins
            for name in used:
                behind = flow.behind(name)
                if main not in behind and behind.intersection(level):
                    aside.add(name)
        # A branch may be longer than the way beside it, and have kernels in the chain.
        return chain, aside - set(chain)

    def _match_layers(self, flow: Flow, used: list[str], kernels: list[str], classes: int) -> None:
        last = flow.convolution(kernels[-1])
        maps = last.result.shape[-1]
        later = [n for n in used if flow.entries[n] > flow.entries[kernels[-1]]]
        depthwise = last.kernel.shape[2] == 1 < last.maps.shape[3]
        if last.result.shape[1] > 1 and not depthwise and kernels[-1] not in self.roles.split:
            # The primary capsules may be a product and a sum, or a dense layer.
            windows = {maps * k * k for k in range(2, last.result.shape[1] + 1)}
            kernels += [
                name
                for name in later
                if self._size(name) in windows or last.result[0].size in self._shape(name)
            ][:1]
        starts = [flow.entries[name] for name in kernels]
        for n, kernel in enumerate(kernels[:-1], start=1):
            inside = [v for v in used if starts[n - 1] <= flow.entries[v] < starts[n]]
            self._assign(f"stem.conv{n}.kernel", [kernel])
            self._match_block(flow, n, inside, flow.convolution(kernel).result.shape[-1])
        self.roles.blocks = len(kernels) - 1
        self._assign("primary.kernel", kernels[-1:])
        later = [n for n in used if flow.entries[n] >= starts[-1] and n != kernels[-1]]
        self._match_routing(flow, later, classes)

    def _match_block(self, flow: Flow, n: int, names: list[str], maps: int) -> None:
        vectors = [name for name in self._free(names) if self._size(name) == maps]
        scales = [name for name in vectors if self._multiplies(flow, name)]
        offsets = [v for v in vectors if v not in scales and flow.entry(v).operation != "prelu"]
        statistics = [name for name in vectors if self._held[name].buffer]
        # Before any normalisation, which is where the first scale or statistic enters.
        normalised = min((flow.entries[v] for v in (*scales, *statistics)), default=math.inf)
        learned = [name for name in offsets if name not in statistics]
        biases = [name for name in learned if flow.entries[name] < normalised]
        means, variances = (
            [name for name in statistics if name in group] for group in (offsets, scales)
        )
        if len(statistics) == 2 and not (means and variances):
            means, variances = ([name] for name in self._held if name in statistics)
        self._assign(f"stem.conv{n}.bias", biases)
        self._assign(f"stem.norm{n}.gamma", [v for v in scales if v not in statistics])
        self._assign(f"stem.norm{n}.beta", [v for v in learned if v not in biases])
        self._assign(f"stem.norm{n}.moving_mean", means)
        self._assign(f"stem.norm{n}.moving_variance", variances)

    def _match_routing(self, flow: Flow, names: list[str], classes: int) -> None:
        primary = flow.entry(self.roles.name("primary.kernel"))
        matrices = [name for name in names if self._held[name].initial.squeeze().ndim > 1]
        groups: dict[tuple[int, ...], list[str]] = {}
        for name in self._free(matrices):
            groups.setdefault(self._shape(name), []).append(name)
        if groups and "routing.weights" not in self.roles:
            largest = max(groups.values(), key=lambda group: sum(map(self._size, group)))
            # One tensor for each class or capsule, or else rivals.
            if len(largest) >= min(classes, 4):
                self.roles.tensors["routing.weights"] = tuple(largest)
            else:
                self._assign("routing.weights", largest)
        start = flow.entries.get(self.roles.tensors.get("routing.weights", ("",))[0], math.inf)
        maps = primary.convolved.result.shape[-1] if primary.convolved else None
        before = [name for name in self._free(names) if flow.entries[name] < start]
        added = [v for v in before if flow.entry(v) is primary or flow.entry(v).kind == "sum"]
        self._assign("primary.bias", [v for v in added if maps in (None, self._size(v))])
        weights = sum(map(self._size, self.roles.tensors.get("routing.weights", ())))
        after = [
            name
            for name in self._free(names)
            if flow.entries[name] > start
            and 1 < self._size(name) < weights
            and not (self._held[name].buffer and self._held[name].initial.any())
        ]
        if len(after) >= min(classes, 4) and len(set(map(self._shape, after))) == 1:
            self.roles.tensors.setdefault("routing.log_priors", tuple(after))
        else:
            self._assign("routing.log_priors", [v for v in after if self._size(v) % classes == 0])

    def _assign(self, role: str, candidates: Sequence[str], expected: int = 1) -> None:
        """The first is taken, so that the check can go on."""
        if role not in self.roles and (free := self._free(candidates)):
            self.roles.tensors[role] = (free[0],)
            if len(free) > expected:
                self.roles.ambiguous[role] = free

    def _is_kernel(self, flow: Flow, name: str) -> bool:
        """Of a convolution over maps: one over single positions is a matrix product."""
        convolved = flow.entry(name).convolved
        return (
            convolved is not None
            and min(convolved.maps.shape[1:3]) > 1
            and convolved.kernel.size == self._size(name)
            and self._held[name].initial.squeeze().ndim > 1
        )

    def _multiplies(self, flow: Flow, name: str) -> bool:
        step = flow.entry(name)
        operands = [v.sources for v in step.operands if v.sources and IMAGES not in v.sources]
        if step.kind == "normalisation":
            buffer = self._held[name].buffer
            alike = [s for s in operands if self._held[min(s)].buffer == buffer]
            return name in alike[-1 if buffer else 0]
        if step.operation == "addcmul":
            return name not in step.operands[0].sources
        return step.kind == "product"

    def _free(self, names: Sequence[str]) -> list[str]:
        taken = self.roles.taken
        return [name for name in names if name not in taken]

    def _shape(self, name: str) -> tuple[int, ...]:
        return self._held[name].initial.shape

    def _size(self, name: str) -> int:
        return self._held[name].initial.size


def _axes(shape: tuple[int, ...]) -> list[int]:
    return sorted(n for n in shape if n > 1)
