"""Named random streams, so that changing one draw leaves every other alone."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def random_stream(seed: int, *name: str | int) -> np.random.Generator:
    """The generator that belongs to this seed and name, and to no other."""
    digest = hashlib.sha256("/".join(map(str, (seed, *name))).encode()).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(digest, "little")))


def seed_global_generators(seed: int, *name: str | int) -> int:
    """Python's and NumPy's, from which only a user's code draws. Returns a framework's seed."""
    number = int(random_stream(seed, "user code", *name).integers(2**31))
    random.seed(number)
    np.random.seed(number)  # noqa: NPY002
    return number


@contextmanager
def global_generators_kept() -> Iterator[None]:
    """For a process that is not ours to seed."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
