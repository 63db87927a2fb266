"""What changes a port's training, and leaves no mark on the output of one call."""

import math

import numpy as np

from audit.capsnet.port.findings import PortFindings, some_of
from audit.capsnet.port.subject import PreparedPort
from implementations.port import Penalty

# Far enough to wake any limit on the weights.
_LARGE = 1024


def check_side_effects(subject: PreparedPort, findings: PortFindings) -> None:
    attached = subject.port.attachments()
    for what in dict.fromkeys(a.what for a in attached):
        alike = [a for a in attached if a.what == what]
        owners = some_of([a.owner for a in alike])
        if alike[0].changes_training:
            text = f"training is subject to {what}; the code has none"
            findings.differs(owners, text, "compile", part="training")
        else:
            findings.not_checked.append(f"{what}: {owners}")
    _check_rewriting(subject, findings)
    findings.checked.append("the model's constraints, parametrisations and penalties")


def check_penalties(subject: PreparedPort, findings: PortFindings) -> float:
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


def _check_rewriting(subject: PreparedPort, findings: PortFindings) -> None:
    """A call in training may move only the normalisations' statistics."""
    call = subject.training
    trained = [name for name, held in subject.held.items() if held.trainable]
    moved = []
    for factor in (1, _LARGE):
        before = {**call.values, **{name: factor * call.values[name] for name in trained}}
        subject.port.write(before)
        after = subject.port.after_training_call(subject.images, call.labels)
        moved += [n for n in before if not np.allclose(after[n], before[n], 1e-6, 0)]
    if rewritten := [name for name in moved if name in trained]:
        text = "a call in training rewrites it; in the code only the optimiser does"
        findings.differs(some_of(rewritten), text, "compile", part="training")
    kept = [name for name in moved if name not in {*trained, *subject.roles.taken}]
    if state := [*kept, *sorted(subject.changed_state)]:
        findings.not_checked.append(f"what a call in training keeps in {some_of(state)}")
