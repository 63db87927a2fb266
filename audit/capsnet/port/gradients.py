"""Whether training would reach each tensor, and by the same paths."""

import numpy as np

from audit.capsnet.port import formulas
from audit.capsnet.port.capsules import CapsuleCheck, Head
from audit.capsnet.port.citations import topic_of
from audit.capsnet.port.findings import PortFindings, some_of
from audit.capsnet.port.flow import as_capsules
from audit.capsnet.port.prepared import Call, PreparedPort
from audit.capsnet.port.routing import CONSTANT, predict
from implementations.interface import Array
from implementations.randomness import random_stream

_STEP = 1e-6
_DIRECTIONS = 6
# Of the typical slope in a random direction.
_TOLERANCE = 3e-3
# For differences of the port itself, in float32. The steps are relative to the kernel.
_COARSE_STEPS = (1e-3, 1e-4, 1e-2)
_COARSE_TOLERANCE = 0.03
# A power of two, which changes no rounding.
_LOUD = 2.0**20


def check_gradients(
    subject: PreparedPort, call: Call, capsules: CapsuleCheck, findings: PortFindings
) -> None:
    weights, gradients = subject.gradients(call, call.outputs.main)
    for role, names in subject.roles.tensors.items():
        topic = topic_of(role)
        if "moving_" in role:
            continue
        if not all(subject.held[name].trainable for name in names):
            text = "frozen, or not registered with the model, so never trained; the code trains it"
            findings.differs(role, text, topic, part="training")
        elif topic != "decoder" and not any(_reaches(role, gradients.get(n)) for n in names):
            text = "no gradient reaches it; in the code one does"
            findings.differs(role, text, topic, part="training")
        elif not all(np.isfinite(gradients[name]).all() for name in names if name in gradients):
            findings.differs(role, "its gradient is not finite", topic, part="training")
    findings.checked.append("that a gradient reaches every tensor of the classifier")
    roles = [
        role
        for role in ("routing.weights", "primary.bias")
        if role in subject.roles and all(name in gradients for name in subject.roles.tensors[role])
    ]
    head = capsules.head
    if head is None or capsules.scoring is None or "routing.weights" not in roles:
        findings.not_checked.append("the gradients' values, and so `stop_gradient`")
        return
    flat = {r: np.concatenate([gradients[n].ravel() for n in call.roles.tensors[r]]) for r in roles}
    if "primary.bias" in flat and flat["primary.bias"].size != head.primary.sums.shape[1]:
        del flat["primary.bias"]
    objective = _Objective(call, head, capsules.scoring, weights)
    findings.checked.append("the gradients through the routing and both squashes")
    if objective.has_gradients(flat, stopped=False):
        _check_stem_gradient(subject, call, weights, gradients, findings)
        return
    if head.routing.coupling not in CONSTANT and objective.has_gradients(flat, stopped=True):
        text = "no gradient flows through the agreement; in the code it does"
        setting = ("model.stop_gradient", True)
        findings.differs("routing.agreement", text, "agreement", setting=setting)
    else:
        text = "the gradient is not that of the output: some path is cut; the code cuts none"
        findings.differs("routing", text, "routing")


def check_proportion(subject: PreparedPort, call: Call, findings: PortFindings) -> None:
    """Backpropagation is linear, and clipping is not, even where it is seldom reached."""
    bent = []
    for output in (call.outputs.main, *subject.reconstructions(call)):
        (_, quiet), (_, loud) = (subject.gradients(call, output, gain) for gain in (1, _LOUD))
        bent += [
            name
            for name, gradient in quiet.items()
            if np.linalg.norm(loud[name] / _LOUD - gradient) > 1e-3 * np.linalg.norm(gradient)
            # Such as a bias before a normalisation, whose gradient is all rounding.
            and np.abs(gradient).max() > 1e-4
        ]
    if bent:
        text = "the gradient is clipped, normalised or disturbed on its way; the code's is not"
        findings.differs(some_of(bent), text, "compile", part="training")
    findings.checked.append("that the model clips no gradient")


def _check_stem_gradient(
    subject: PreparedPort,
    call: Call,
    weights: Array,
    gradients: dict[str, Array],
    findings: PortFindings,
) -> None:
    """The first kernel's gradient has passed through every block."""
    name = call.roles.name("stem.conv1.kernel") if call.has("stem.conv1.kernel") else ""
    if not 0 < (slope := np.linalg.norm(gradients.get(name, 0))) < np.inf:
        return
    kernel = call.values[name]

    def at(shift: float) -> float:
        moved = {**call.values, name: kernel + shift * gradients[name] / slope}
        flow = subject.call(call.labels, call.training, moved).flow
        return float((flow.outputs[call.outputs.main].array * weights).sum())

    steps = (float(step * np.linalg.norm(kernel)) for step in _COARSE_STEPS)
    if not any(abs((at(h) - at(-h)) / (2 * h * slope) - 1) < _COARSE_TOLERANCE for h in steps):
        text = "the gradient is not that of the output: it is scaled or cut; the code's is not"
        findings.differs("stem", text, "stem", part="training")
    findings.checked.append("the gradient through the stem")


def _reaches(role: str, gradient: Array | None) -> bool:
    # A bias just before a normalisation has a gradient of zero.
    return gradient is not None and (role.endswith("bias") or bool(gradient.any()))


class _Objective:
    """The weighted sum of the port's output, by our formulas, to be differentiated numerically."""

    def __init__(self, call: Call, head: Head, scoring: str, weights: Array) -> None:
        self._head, self._scoring = head, scoring
        shaped = as_capsules(weights, call.outputs.classes)
        self._weights = weights.squeeze() if shaped is None else shaped
        self._scores = head.routing.scores(self._predictions({}))

    def has_gradients(self, gradients: dict[str, Array], stopped: bool) -> bool:
        for role, gradient in gradients.items():
            stream = random_stream(0, "port", "directions", role)
            for direction in stream.standard_normal((_DIRECTIONS, gradient.size)):
                above, below = (self._at({role: h * direction}, stopped) for h in (_STEP, -_STEP))
                error = abs((above - below) / (2 * _STEP) - gradient @ direction)
                if not error <= _TOLERANCE * np.linalg.norm(gradient):
                    return False
        return True

    def _predictions(self, shifts: dict[str, Array]) -> Array:
        head = self._head
        u = head.primary.capsules(shifts.get("primary.bias", 0))
        return predict(u, head.layout.read(head.weights + shifts.get("routing.weights", 0)))

    def _at(self, shifts: dict[str, Array], stopped: bool) -> float:
        held = self._scores if stopped else None
        s = self._head.routing.sums(self._predictions(shifts), self._head.priors, held)
        v = formulas.squash(s, *self._head.squash)
        output = v if self._weights.ndim == 3 else formulas.SCORES[self._scoring](v)
        return float((output * self._weights).sum())
