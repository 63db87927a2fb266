"""Self-attention routing and the usual departures from it, and the search for a port's.

In shapes, j counts the classes and i the lower capsules, of dimensions e and d.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy import optimize, special

from audit.capsnet.port.formulas import Formula, directions
from audit.capsnet.port.search import by_departures
from implementations.interface import Array

_total = partial(np.sum, axis=2, keepdims=True)
# From the predictions (batch, j, i, e). In each table the authors' comes first.
AGREEMENTS: dict[str, Formula] = {
    "its products with all predictions for the class": lambda u: (u * _total(u)).sum(3),
    "its products with the other predictions only": lambda u: (u * (_total(u) - u)).sum(3),
    "its product with itself only": lambda u: (u * u).sum(3),
}
COUPLINGS: dict[str, Formula] = {
    "a softmax over the classes": lambda a: special.softmax(a, axis=1),
    "a softmax over the lower capsules": lambda a: special.softmax(a, axis=2),
    "a softmax over the batch": lambda a: special.softmax(a, axis=0),
    "a sigmoid of the agreement": special.expit,
    "the agreement itself, with no softmax": lambda a: a,
    "1 / classes, whatever the agreement": lambda a: np.full_like(a, 1 / a.shape[1]),
    "1 / lower capsules, whatever the agreement": lambda a: np.full_like(a, 1 / a.shape[2]),
    "1 throughout, as from a softmax over an axis of length 1": np.ones_like,
}
PRIORS = ("after the softmax", "before the softmax", "to the class capsules, as a bias")
AFTER, BEFORE, AS_BIAS = PRIORS
AGREEMENT, COUPLING = next(iter(AGREEMENTS)), next(iter(COUPLINGS))
SOFTMAXES, CONSTANT = tuple(COUPLINGS)[:3], tuple(COUPLINGS)[5:]


@dataclass(frozen=True)
class Layout:
    """How a flat tensor lies in the port: the sizes of our axes, and their order there."""

    sizes: tuple[int, ...]
    order: tuple[int, ...]

    def read(self, flat: Array) -> Array:
        return flat.reshape([self.sizes[n] for n in self.order]).transpose(np.argsort(self.order))


def layouts(*sizes: int) -> list[Layout]:
    return [Layout(sizes, order) for order in itertools.permutations(range(len(sizes)))]


def predict(u: Array, weights: Array) -> Array:
    u_hat: Array = np.einsum("bid,jide->bjie", u, weights)
    return u_hat


@dataclass(frozen=True)
class RoutingForm:
    divisor: float
    agreement: str = AGREEMENT
    coupling: str = COUPLING
    priors: str = AFTER
    averaged: bool = False
    prior_layout: Layout | None = None

    def scores(self, u_hat: Array) -> Array:
        return AGREEMENTS[self.agreement](u_hat) / self.divisor

    def couple(self, scores: Array, flat_priors: Array) -> Array:
        early = self.prior_layout and self.priors == BEFORE
        return COUPLINGS[self.coupling](scores + self._priors(flat_priors) if early else scores)

    def sums(self, u_hat: Array, flat_priors: Array, scores: Array | None = None) -> Array:
        """The class capsules before their squash. Given `scores` are held constant."""
        c = self.couple(self.scores(u_hat) if scores is None else scores, flat_priors)
        if self.priors == AFTER:
            c = c + self._priors(flat_priors)
        s: Array = np.einsum("bji,bjie->bje", c, u_hat) / (u_hat.shape[2] if self.averaged else 1)
        return s + self._priors(flat_priors) if self.priors == AS_BIAS else s

    def _priors(self, flat: Array) -> Array | float:
        return self.prior_layout.read(flat) if self.prior_layout else 0


@cache
def routings(shape: tuple[int, ...], lower_dimension: int, priors: int) -> tuple[RoutingForm, ...]:
    """For predictions of this shape and so many priors, the fewest departures first."""
    _, j, i, e = shape
    d, forms = lower_dimension, []
    divisors = (math.sqrt(e), math.sqrt(d), 1, e, d, math.sqrt(j), math.sqrt(i), i * math.sqrt(e))
    for choice in by_departures(divisors, AGREEMENTS, COUPLINGS, PRIORS, (False, True)):
        routing = RoutingForm(*choice)
        plain = (routing.divisor, routing.agreement) == (divisors[0], AGREEMENT)
        if routing.coupling in CONSTANT and not plain:
            continue
        if not priors and routing.priors == AFTER:
            forms.append(routing)
        columns = e if routing.priors == AS_BIAS else i
        for sizes in ((j, columns), (j, 1)):
            if math.prod(sizes) == priors:
                forms += (replace(routing, prior_layout=x) for x in layouts(*sizes))
    return tuple(forms)


def with_fitted_divisor(routing: RoutingForm, u_hat: Array, priors: Array, v: Array) -> RoutingForm:
    """The one under which the sums point most nearly along the capsules `v`."""

    def error(exponent: float) -> float:
        s = replace(routing, divisor=2**exponent).sums(u_hat, priors)
        return float(np.square(directions(s) - directions(v)).sum())

    start = min(range(-6, 12), key=error)
    fit = optimize.minimize_scalar(error, bounds=(start - 1, start + 1), options={"xatol": 1e-7})
    return replace(routing, divisor=float(2**fit.x))
