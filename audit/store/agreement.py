"""Whether two trainings of one trial differ by no more than rounding explains.

docs/statistics.md has the measurements behind these limits.
"""

import math

from audit.store.record import Record

SHORT_STEPS = 2_000
# In time, rounding takes a trial as far from itself as another seed would.
SHORT_LOSS_GAP, LONG_LOSS_GAP = 0.01, 0.05
ERROR_DEVIATIONS = 4
# Late in MNIST's schedule the errors are steady. No other data set has been trained that far.
STEADY_DATASET, STEADY_STEPS, STEADY_DEVIATIONS = "mnist", 100_000, 2


def disagreement(first: Record, repeat: Record) -> str | None:
    """None if they agree. Two that diverged do, wherever each did."""
    if first.status != repeat.status:
        return f"it {repeat.status} where the other {first.status}"
    if first.status == "diverged":
        return None
    ours, theirs = first.mean_train_loss or 0.0, repeat.mean_train_loss or 0.0
    allowed = SHORT_LOSS_GAP if first.trial.steps <= SHORT_STEPS else LONG_LOSS_GAP
    if not math.isclose(ours, theirs, rel_tol=allowed):
        return f"its mean training loss is {theirs:.4g} against {ours:.4g}"
    steady = first.trial.dataset == STEADY_DATASET and first.trial.steps > STEADY_STEPS
    deviations = STEADY_DEVIATIONS if steady else ERROR_DEVIATIONS
    errors = [[each.views["test"].missed for each in r.evaluations] for r in (first, repeat)]
    for checkpoint, (ours, theirs) in {
        "last": [own[-1] for own in errors],
        "best": [min(own) for own in errors],
    }.items():
        if abs(ours - theirs) > deviations * math.sqrt(ours + theirs):
            return f"its {checkpoint} checkpoint has {theirs:,} test errors against {ours:,}"
    return None
