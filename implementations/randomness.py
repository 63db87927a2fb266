"""Named random streams, so that changing one draw leaves every other alone."""

import hashlib

import numpy as np


def random_stream(seed: int, *name: str | int) -> np.random.Generator:
    """The generator that belongs to this seed and name, and to no other."""
    digest = hashlib.sha256("/".join(map(str, (seed, *name))).encode()).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(digest, "little")))
