"""A port's loss, measured on made-up outputs and fitted to the margin loss's constants."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from audit.capsnet.port.findings import PortFindings, number, some_of
from audit.capsnet.port.flow import BATCH
from audit.capsnet.port.prepared import CallFailedError, PreparedPort
from audit.errors import InputError
from implementations.interface import Array
from implementations.port import Labels, Penalty, required_arguments
from implementations.randomness import random_stream

# The overall factor, m⁺, m⁻, λ and a constant term.
_AUTHORS = (1.0, 0.9, 0.1, 0.5, 0.0)
_SAMPLES = 16
_LABEL_FORMS = ("one_hot", "labels")


@dataclass(frozen=True)
class Sample:
    capsules: Array
    labels: Labels
    images: Array
    drawn: Array

    @property
    def lengths(self) -> Array:
        lengths: Array = np.linalg.norm(self.capsules, axis=2)
        return lengths

    @property
    def one_hot(self) -> Array:
        return np.eye(self.capsules.shape[1], dtype=np.float32)[self.labels]


@dataclass(frozen=True)
class LossCall:
    """One way to call the loss."""

    measure: Callable[[Sample], float]
    decoders: int


def check_loss(
    subject: PreparedPort, function: Callable[..., Any] | None, findings: PortFindings
) -> None:
    added = _check_penalties(subject, findings)
    calls = list(_calls(subject, function) if function else _compiled(subject, findings))
    if function and subject.port.compiled_loss():
        findings.not_checked.append("the compiled loss and its weights, as --loss takes its place")
    if not calls:
        findings.not_checked.append("the loss: give it with --loss FILE.py:NAME")
        return
    samples = [_sample(subject, n) for n in range(_SAMPLES)]
    failures, measured = [], []
    for call in calls:
        try:
            measured.append((call, np.array([call.measure(sample) for sample in samples])))
        except Exception as error:  # Not this order or form of the arguments.
            failures.append(error)
    if not measured and function:
        hint = "No order of the loss's arguments worked; that is the first failure."
        raise CallFailedError(hint) from failures[0]
    if not measured:
        findings.not_checked.append("the compiled loss, which failed; give it with --loss")
        return
    findings.checked.append("the margin loss")
    fits = [
        (constants, power, call)
        for power, (call, values) in itertools.product((2, 1), measured)
        if (constants := _fit(samples, values, power)) is not None
    ]
    if fits:
        constants, power, call = min(fits, key=lambda fit: np.abs(fit[0] - _AUTHORS)[1:].sum())
        _name_constants(constants, power, subject.classes, findings)
        _check_reconstruction(subject, call, samples[0], added, findings)
        return
    text = "it is not a margin loss with any constants; the code's is eq. 7"
    findings.differs("loss", text, "margin", part="training")
    findings.not_checked.append("the reconstruction's weight in the loss")


def _check_penalties(subject: PreparedPort, findings: PortFindings) -> float:
    """Returns the weight of the reconstruction's error, which a model may add to its own loss."""
    call = subject.training
    subject.port.write(call.values)
    weight = 0.0
    others: list[Penalty] = []
    for penalty in subject.port.penalties(subject.images, call.labels):
        if _is_reconstruction(subject, penalty):
            weight += subject.authors.reconstruction_weight
        else:
            others.append(penalty)
    # One that is zero here may not be at the weights that training reaches.
    if others:
        reached = [name for penalty in others for name in penalty.reaches]
        acting = f", which acts on {some_of(reached)}" if reached else ""
        text = (
            f"the model adds a term of its own, by a regulariser or `add_loss`{acting}; "
            "the code has no such term"
        )
        findings.differs("loss", text, "compile", part="training")
    return weight


def _is_reconstruction(subject: PreparedPort, penalty: Penalty) -> bool:
    """The authors' term, which trains the capsules as well as the decoder."""
    call, images = subject.training, subject.images
    ends = ("routing.weights", "decoder.layer1.kernel")
    if not all(call.has(role) and call.roles.name(role) in penalty.reaches for role in ends):
        return False
    drawn = (x for x in call.flow.data(call.entry(ends[1])) if x.size == images.size)
    errors = (np.square(x.reshape(images.shape) - images).mean() for x in drawn)
    weight = subject.authors.reconstruction_weight
    return any(math.isclose(penalty.value, weight * error, rel_tol=1e-4) for error in errors)


def _sample(subject: PreparedPort, n: int) -> Sample:
    """The images are drawn perfectly, which leaves the margin loss alone."""
    stream = random_stream(n, "port", "loss")
    shape = (BATCH, subject.classes, subject.authors.class_dimension)
    directions = stream.standard_normal(shape)
    lengths = stream.uniform(0.01, 0.99, (*shape[:2], 1)) ** (1 + n % 4)
    capsules = lengths * directions / np.linalg.norm(directions, axis=2, keepdims=True)
    labels = stream.integers(subject.classes, size=BATCH)
    # Other images each time, so that arguments in a wrong order fit nothing.
    images = stream.random(subject.images.shape, np.float32)
    return Sample(capsules.astype(np.float32), labels, images, images)


def _calls(subject: PreparedPort, function: Callable[..., Any]) -> Iterator[LossCall]:
    made = isinstance(function, type) or not required_arguments(
        getattr(function, "forward", function)
    )
    loss = function() if made else function
    count = len(required_arguments(getattr(loss, "forward", loss)))
    if count not in (2, 4):
        raise InputError(
            f"--loss: it takes {count} arguments; it must take lengths or capsules and labels, "
            "and may also take both reconstructions and images, in any order"
        )

    def measure(order: tuple[str, ...], sample: Sample) -> float:
        return float(subject.port.evaluate(loss, [getattr(sample, name) for name in order]).mean())

    decoders = subject.authors.objects if count == 4 else 0
    for output, labels in itertools.product(("lengths", "capsules"), _LABEL_FORMS):
        for order in itertools.permutations((output, labels, "drawn", "images")[:count]):
            if count == 2 or order.index("drawn") < order.index("images"):
                yield LossCall(partial(measure, order), decoders)


def _compiled(subject: PreparedPort, findings: PortFindings) -> Iterator[LossCall]:
    if (loss := subject.port.compiled_loss()) is None:
        return
    call = subject.call(subject.training.labels, training=True)
    shapes = [value.array.shape for value in call.flow.outputs]
    drawn = subject.reconstructions(call)
    if others := set(range(len(shapes))) - {call.outputs.capsules, call.outputs.scores, *drawn}:
        listed = ", ".join(str(shapes[n]) for n in sorted(others))
        findings.not_checked.append(f"any compiled loss on the outputs of shape {listed}")

    def measure(form: str, sample: Sample) -> float:
        outputs: list[Array] = [np.zeros(shape) for shape in shapes]
        targets = list(outputs)
        for n, output in ((call.outputs.capsules, "capsules"), (call.outputs.scores, "lengths")):
            if n is not None:
                outputs[n], targets[n] = getattr(sample, output), getattr(sample, form)
        for n in drawn:
            outputs[n], targets[n] = (x.reshape(shapes[n]) for x in (sample.drawn, sample.images))
        return loss(targets, outputs)

    yield from (LossCall(partial(measure, form), len(drawn)) for form in _LABEL_FORMS)


def _fit(samples: list[Sample], values: Array, power: int) -> Array | None:
    lengths = np.stack([sample.lengths for sample in samples]).astype(float)
    present = np.stack([sample.one_hot for sample in samples])

    def errors(constants: Array) -> Array:
        factor, upper, lower, weight, constant = constants
        terms = present * np.maximum(upper - lengths, 0) ** power
        terms += weight * (1 - present) * np.maximum(lengths - lower, 0) ** power
        ours = factor * terms.sum(axis=2).mean(axis=1) + constant
        relative: Array = (ours - values) / values.mean()
        return relative

    if not (np.isfinite(values).all() and values.std() > 0):
        return None
    fit = optimize.least_squares(errors, _AUTHORS, xtol=1e-12, ftol=1e-12, gtol=1e-12)
    return fit.x if np.abs(fit.fun).max() < 2e-5 else None


def _name_constants(constants: Array, power: int, classes: int, findings: PortFindings) -> None:
    factor, *margins, constant = (float(c) for c in constants)
    texts = [
        f"{name} is {number(round(found, 3))}; the code has {wanted}"
        for name, found, wanted in zip(("m⁺", "m⁻", "λ"), margins, _AUTHORS[1:4], strict=True)
        if abs(found - wanted) > 5e-4
    ]
    if power != 2:
        texts.append("the margins are not squared; the code squares them")
    if abs(factor - 1) > 1e-3:
        known = {
            BATCH: "it is summed over the batch",
            1 / classes: "it is averaged over the classes",
            BATCH / classes: "it is summed over the batch and averaged over the classes",
        }
        how = (text for value, text in known.items() if abs(factor / value - 1) < 1e-3)
        texts.append(
            f"{next(how, f'it is multiplied by {number(factor)}')}; the code sums over the "
            "classes and averages over the batch"
        )
    if abs(constant) > 1e-4:
        texts.append("it has a further term, such as a penalty on weights; the code has none")
    for text in texts:
        findings.differs("margin loss", text, "margin", part="training")


def _check_reconstruction(
    subject: PreparedPort, call: LossCall, sample: Sample, added: float, findings: PortFindings
) -> None:
    """`added` is the weight with which the model adds the error by itself."""
    if not (call.decoders or added):
        findings.not_checked.append("the reconstruction's weight: the loss takes no images")
        return
    findings.checked.append("the reconstruction's error and weight")
    # Errors far beyond a pixel's range, so that a small weight is not lost in rounding.
    base, weights = call.measure(sample), []
    for error in (8, 16):
        wrong = replace(sample, drawn=sample.images + np.float32(error))
        try:
            weights.append((call.measure(wrong) - base) / error**2 + added)
        except Exception:  # A cross-entropy refuses such pixels.
            weights.append(np.nan)
    wanted = subject.authors.reconstruction_weight
    if not np.isclose(weights[0], weights[1], rtol=1e-2, atol=1e-8):
        text = f"the reconstruction's error is not a squared one; the code adds {wanted} × the MSE"
        findings.differs("loss", text, "compile", part="training")
    elif abs(weights[1] / wanted - 1) > 1e-3:
        weight = float(number(weights[1]))
        findings.differs(
            "loss",
            f"the reconstruction's mean squared error has weight {number(weight)}; "
            f"the code has {wanted}",
            "reconstruction",
            part="training",
            setting=("model.reconstruction_weight", weight),
        )
