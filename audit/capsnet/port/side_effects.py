"""What changes a port's training, and leaves no mark on the output of one call."""

import numpy as np

from audit.capsnet.port.findings import PortFindings, some_of
from audit.capsnet.port.prepared import PreparedPort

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
