"""A port made ready to be measured: its network known, its tensors matched and filled."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from audit.capsnet.port.flow import BATCH, Flow, Outputs, find_outputs
from audit.capsnet.port.roles import Matcher, Roles
from audit.errors import InputError, unknown_name
from implementations.interface import Array
from implementations.models import NETWORKS, EfficientCapsNetDescription
from implementations.port import Convolved, Held, Labels, Port
from implementations.randomness import random_stream

AUTHORS = {
    name: description
    for name, description in NETWORKS.items()
    if isinstance(description, EfficientCapsNetDescription)
}
# The stem's kernels are this much narrower than He's, so that ε is a tenth of each variance.
_GAIN = 0.1


class CallFailedError(Exception):
    """No way of calling the user's code worked. Its cause is the first failure."""


@dataclass(frozen=True)
class Call:
    """One call of the port, with the values that its tensors had."""

    flow: Flow
    outputs: Outputs
    values: Mapping[str, Array]
    roles: Roles
    labels: Labels | None
    training: bool

    @property
    def classifier_end(self) -> int:
        """The first step after the capsules, or else the scores, are made."""
        return self.flow.made_at(self.flow.outputs[self.outputs.main]) + 1

    def tensor(self, role: str) -> Array:
        """Flat, in the port's own order."""
        return np.concatenate([self.values[name].ravel() for name in self.roles.tensors[role]])

    def bias(self, layer: str) -> Array | float:
        return self.tensor(f"{layer}.bias") if self.has(f"{layer}.bias") else 0

    def entry(self, role: str) -> int:
        return self.flow.entries[self.roles.name(role)]

    def has(self, role: str) -> bool:
        return role in self.roles and self.roles.name(role) in self.flow.entries

    def convolved(self, role: str) -> Convolved | None:
        return self.flow.steps[self.entry(role)].convolved

    def biased(self, layer: str) -> Array:
        """A convolution's result with its bias, which only some frameworks add in one step."""
        step = self.flow.steps[self.entry(f"{layer}.kernel")]
        assert step.convolved is not None
        result, bias = step.convolved.result.astype(float), f"{layer}.bias"
        apart = self.has(bias) and self.roles.name(bias) not in step.results[0].sources
        return result + self.tensor(bias) if apart else result


class PreparedPort:
    def __init__(
        self,
        port: Port,
        network: str | None,
        given: Mapping[str, str],
        make_optimiser: Callable[..., Any] | None,
    ) -> None:
        self.port = port
        self.network, self.images, self.labels, self.held = _first_call(port, network)
        # Its maker may freeze, refill or replace parts of the model, so measure what it leaves.
        self.optimiser = port.make_optimiser(make_optimiser) if make_optimiser else None
        if self.optimiser:
            self.held = port.build(self.images, self.labels)
        self.changed_state: set[str] = set()
        self.authors = AUTHORS[self.network]
        _check_given(given, self.authors, self.held)
        matcher = Matcher(self.held, given)
        self.roles = matcher.roles
        # All different, as a tensor may have to be recognised by its value.
        self.values: dict[str, Array] = {
            name: np.nan_to_num(held.initial.astype(float)).clip(-1e3, 1e3)
            + 1e-5 * _noise(name, held.initial.shape) ** 2
            for name, held in self.held.items()
            if held.initial.size > 1 or not held.buffer
        }
        self._scaled: dict[bool, dict[str, Array]] = {}
        first = self.call(self.labels)
        for role, name in given.items():
            if not role.startswith("decoder") and name not in first.flow.entries:
                raise InputError(f"--role {role}={name}: the model does not use that tensor")
        self.classes = first.outputs.classes
        matcher.match_classifier(first.flow, first.outputs)
        self._fill(first)
        self.inference = self._rescaled(self.call(self.labels))
        self.training = self._training_call()
        matcher.match_decoder(self.training.flow, self.training.outputs)
        used = self.training.flow.entries.keys() | self.inference.flow.entries.keys()
        idle = [name for name, held in self.held.items() if name not in used and not held.buffer]
        if self.training.has("decoder.layer1.kernel"):
            self._fill(self.training, "decoder")
            self.inference = self.call(self.labels)
            self.training = self.call(self.training.labels, training=True)
        else:
            layers = self.authors.decoder_layers()
            matcher.match_by_shape({p.name: p.shape for x in layers for p in x.parameters}, idle)
        self.unused = [name for name in idle if name not in self.roles.taken]

    def call(
        self,
        labels: Labels | None,
        training: bool = False,
        changes: Mapping[str, Array] | None = None,
    ) -> Call:
        values = {**self.values, **self._scaled.get(training, {}), **(changes or {})}
        self.port.write(values)
        before = self.port.state() if training else {}
        flow = Flow(self.port.trace(self.images, labels, training))
        after = self.port.state() if training else {}
        self.changed_state |= {n for n in before | after if before.get(n) != after.get(n)}
        outputs = find_outputs(flow, self.authors.classes, self.images[0].size)
        if outputs is None:
            shapes = ", ".join(str(value.array.shape) for value in flow.outputs) or "no tensor"
            raise InputError(
                f"for {BATCH} images the model returned {shapes}; it must return capsules "
                "(batch, classes, dimension) or their lengths (batch, classes), computed from "
                "the images by the framework's own operations"
            )
        return Call(flow, outputs, values, self.roles, labels, training)

    def reconstructions(self, call: Call) -> list[int]:
        """Their positions among the call's outputs."""
        return [n for n, v in enumerate(call.flow.outputs) if v.array.size == self.images.size]

    def gradients(self, call: Call, output: int, gain: float = 1) -> tuple[Array, dict[str, Array]]:
        """Random weights for an output's values, and the gradients of their weighted sum."""
        weights = gain * _noise("gradient", call.flow.outputs[output].array.shape)
        self.port.write(call.values)
        return weights, self.port.gradients(
            self.images, call.labels, call.training, output, weights
        )

    def _training_call(self) -> Call:
        """With labels if it takes them: wrong ones, to tell the true class from the predicted."""
        if self.port.takes_labels() != "no":
            for labels in _label_forms(np.arange(BATCH), self.classes):
                try:
                    call = self.call(labels, training=True)
                except Exception:  # Not this form of labels, or none at all.
                    continue
                wrong = _label_forms(_scores(self._rescaled(call)).argmin(axis=1), self.classes)
                return self.call(next(x for x in wrong if x.ndim == labels.ndim), training=True)
        return self._rescaled(self.call(self.labels, training=True))

    def _fill(self, call: Call, prefix: str = "") -> None:
        """Independent values, which look the same in any layout. Initial ones would hide faults."""
        for role, names in self.roles.tensors.items():
            if role.startswith(prefix) and call.has(role):
                centre, spread = self._range(call, role)
                for name in names:
                    self.values[name] = centre + spread * _noise(name, self.values[name].shape)

    def _range(self, call: Call, role: str) -> tuple[float, float]:
        layer, _, tensor = role.rpartition(".")
        convolved = call.convolved(role)
        normalised = any(r.startswith(layer.replace("conv", "norm")) for r in self.roles.tensors)
        gain = _GAIN if layer.startswith("stem") and normalised else 1
        match tensor:
            case "kernel" if convolved:
                return 0, gain * math.sqrt(6 / math.prod(convolved.kernel.shape[:3]))
            case "kernel":
                return 0, 2 * math.sqrt(6 / max(self.values[self.roles.name(role)].shape))
            case "weights":
                return 0, 0.75
            case "bias" if layer == "primary":
                # Positive, so that a ReLU here leaves no capsule empty, and no squash 0 / 0.
                return 0.3, 0.1
            case "gamma":
                return 1, 0.3
            case "moving_mean":
                return 0.3 * gain, 0.2 * gain
            case "moving_variance":
                return gain**2, 0.3 * gain**2
            case _:
                return 0, 0.3 * gain if layer.startswith("stem.conv") else 0.1

    def _rescaled(self, call: Call) -> Call:
        """The call again, with capsules of middling length, where squashes differ most."""
        if "primary.kernel" not in self.roles:
            return call
        name = self.roles.name("primary.kernel")
        step, maps = next(call.flow.meetings([name]))
        size = self.values[name].size
        terms = math.prod(step.convolved.kernel.shape[:3]) if step.convolved else 64
        terms = maps[0].size if size > maps.size else terms
        spread = np.sqrt(terms * np.mean(np.square(maps, dtype=float))) * self.values[name].std()
        scaled = self._scaled.setdefault(call.training, {})
        if 0 < spread < np.inf:
            scaled[name] = self.values[name] * 0.55 / spread
        for factor in 0.4 ** np.arange(6):
            names = self.roles.tensors.get("routing.weights", ())
            scaled |= {name: factor * self.values[name] for name in names}
            call = self.call(call.labels, call.training)
            if not names or not np.median(_scores(call)) > 0.95:
                break
        return call


def _first_call(
    port: Port, network: str | None
) -> tuple[str, Array, Labels | None, dict[str, Held]]:
    """Each of the authors' networks takes images of its own size, so the size tells which."""
    if network and network not in AUTHORS:
        raise InputError(f"--network, with --module: {unknown_name('network', network, AUTHORS)}")
    names = [network] if network else list(AUTHORS)
    sizes = ", ".join(f"{'×'.join(map(str, AUTHORS[n].image_shape))} ({n})" for n in names)
    if declared := port.image_shape():
        names = [name for name in names if AUTHORS[name].image_shape == declared]
        if not names:
            raise InputError(
                f"the model takes images of {'×'.join(map(str, declared))}, "
                f"but the authors' code takes {sizes}"
            )
    failures = []
    for name in names:
        authors = AUTHORS[name]
        images = np.abs(_noise("images", (BATCH, *authors.image_shape))).astype(np.float32)
        forms: list[Labels | None] = [] if port.takes_labels() == "always" else [None]
        if port.takes_labels() != "no":
            forms += _label_forms(np.arange(BATCH), authors.classes)
        for labels in forms:
            try:
                return name, images, labels, port.build(images, labels)
            except Exception as error:
                failures.append(error)
    hint = f"It was called with {BATCH} images of {sizes}; that is the first failure."
    raise CallFailedError(hint) from failures[0]


def _check_given(
    given: Mapping[str, str], authors: EfficientCapsNetDescription, held: Mapping[str, Held]
) -> None:
    roles = [parameter.name for parameter in authors.parameters()]
    for role, name in given.items():
        if role not in roles:
            raise InputError(f"--role: {unknown_name('role', role, roles)}")
        if name not in held:
            raise InputError(f"--role {role}: {unknown_name('tensor', name, held)}")


def _label_forms(classes: Labels, count: int) -> Iterator[Labels]:
    yield np.eye(count, dtype=np.float32)[classes]
    yield classes.astype(np.int64)


def _scores(call: Call) -> Array:
    output = call.flow.outputs[call.outputs.main].array.squeeze()
    if output.ndim == 2:
        return output
    norms: Array = np.linalg.norm(output, axis=2 if output.shape[1] == call.outputs.classes else 1)
    return norms


def _noise(name: str, shape: tuple[int, ...]) -> Array:
    return np.asarray(random_stream(0, "port", name).uniform(-1, 1, shape))
