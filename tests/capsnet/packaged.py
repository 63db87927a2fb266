"""What the packaged model's published record says of it."""

from pathlib import Path

import numpy as np

from audit.analysis.selection import select
from audit.capsnet.weights.packaging import packaged_trial
from audit.data.mnist.source import load_digits
from audit.store.record import RECORD
from audit.store.store import Store

EVIDENCE = Path(__file__).parents[2] / "reports" / "evidence"


def recorded_outcome():
    record = Store(EVIDENCE).read(RECORD, packaged_trial().id).value
    return select(record.evaluations, "best-validation").views["test"]


def mistakes_of(lengths_of):
    """The positions of the test digits that it gets wrong. It is given (batch, 28, 28)."""
    test = load_digits(None).test
    batches = np.split(test.images / np.float32(256), 100)
    predicted = np.concatenate([np.argmax(lengths_of(batch), 1) for batch in batches])
    return tuple(np.flatnonzero(predicted != test.labels))
