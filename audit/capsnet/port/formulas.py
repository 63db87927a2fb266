"""The authors' formulas and the usual departures from them, in float64.

In each table the authors' comes first.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from audit.capsnet.port.search import close
from implementations.interface import Array

Formula = Callable[[Array], Array]


def leaky_relu(x: Array, slope: float) -> Array:
    return np.where(x > 0, x, slope * x)


def _elu(x: Array, alpha: float = 1) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def leaky_name(slope: float) -> str:
    return f"leaky ReLU of slope {slope:g}"


NO_ACTIVATION = "no activation"
ACTIVATIONS: dict[str, Formula] = {
    "ReLU": partial(leaky_relu, slope=0),
    NO_ACTIVATION: lambda x: x,
    **{leaky_name(a): partial(leaky_relu, slope=a) for a in (0.3, 0.2, 0.01, 0.1, 0.05, 0.25)},
    "ELU": _elu,
    "SELU": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    "GELU": lambda x: x * special.ndtr(x),
    "SiLU": lambda x: x * special.expit(x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "tanh": np.tanh,
    "a sigmoid": special.expit,
}

# The length of a squashed capsule, from its length before.
SQUASHES: dict[str, Formula] = {
    "1 − exp(−‖s‖)": lambda n: -np.expm1(-n),
    "Sabour's ‖s‖² / (1 + ‖s‖²)": lambda n: n**2 / (1 + n**2),
    "‖s‖, unsquashed": lambda n: n,
    "1": np.ones_like,
    "‖s‖ / (1 + ‖s‖)": lambda n: n / (1 + n),
    "tanh ‖s‖": np.tanh,
    "1 − exp(−‖s‖²)": lambda n: -np.expm1(-(n**2)),
    "‖s‖ · (1 − exp(−‖s‖))": lambda n: -n * np.expm1(-n),
}
EXPONENTIAL, SABOUR, UNSQUASHED, *_ = SQUASHES
SQUASH_AXES = {
    "each capsule": (2,),
    "the capsules' axis": (1,),
    "all capsules together": (1, 2),
    "the batch": (0,),
}
EACH_CAPSULE = next(iter(SQUASH_AXES))


def squash(s: Array, length: str, over: str = EACH_CAPSULE) -> Array:
    """Of capsules (batch, capsule, dimension)."""
    norm = np.sqrt(np.square(s).sum(axis=SQUASH_AXES[over], keepdims=True))
    squashed: Array = SQUASHES[length](norm) * s / (norm + 1e-20)
    return squashed


def directions(s: Array) -> Array:
    return squash(s, "1")


def lengths(v: Array) -> Array:
    scores: Array = np.sqrt(np.square(v).sum(axis=-1) + 1e-7)
    return scores


def same_scores(ours: Array, theirs: Array) -> bool:
    # The code's 1e-7 under the root is a length of 3e-4 for an empty capsule.
    return close(ours, theirs) or close(np.sqrt(np.abs(ours**2 - 1e-7)), theirs)


SCORES: dict[str, Formula] = {
    "the capsules' lengths": lengths,
    "the squares of the lengths": lambda v: lengths(v) ** 2,
    "a softmax of the lengths": lambda v: special.softmax(lengths(v), axis=1),
    "a log-softmax of the lengths": lambda v: special.log_softmax(lengths(v), axis=1),
}
LENGTHS = next(iter(SCORES))
