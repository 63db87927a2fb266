"""The pace of trials that ran at once, from the times in their records."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from audit.store.record import Provenance


class Timing(NamedTuple):
    trainings_a_second: float
    scorings_a_second: float
    seconds: float
    """From the first training's start to the last scoring's end. The rest is start-up."""
    scoring_share: float | None = None
    """In a host: the part of those seconds that is charged to scoring. Idle ones are not."""


def side_by_side(spent: Sequence[Provenance]) -> Timing:
    return Timing(
        sum(1 / p.training_seconds for p in spent),
        sum(1 / p.evaluation_seconds for p in spent),
        max(p.training_seconds + p.evaluation_seconds for p in spent),
    )


def in_one_host(spent: Sequence[Provenance]) -> Timing:
    """Hosted trials start apart and speed up as others end, so a sum of their rates overstates.

    Training is timed from the first start to the last end, and scoring over the time in which
    any trial scored. Those two overlap, so the share divides each moment among its trials.
    """
    ended = np.array([datetime.fromisoformat(p.written).timestamp() for p in spent])
    trained = ended - [p.evaluation_seconds for p in spent]
    began = trained - [p.training_seconds for p in spent]
    changes = np.unique([began, trained, ended])
    moments, lengths = changes[:-1, None], np.diff(changes)
    running = ((began <= moments) & (moments < ended)).sum(axis=1)
    scoring = ((trained <= moments) & (moments < ended)).sum(axis=1)
    return Timing(
        len(spent) / float(trained.max() - began.min()),
        len(spent) / float(lengths @ (scoring > 0)),
        float(lengths.sum()),
        float(np.average(scoring / np.maximum(running, 1), weights=lengths)),
    )
