"""The values that a port starts from, against the authors' distributions."""

import math
from collections.abc import Iterator

import numpy as np

from audit.capsnet.port.citations import topic_of
from audit.capsnet.port.findings import PortFindings, joined, number
from audit.capsnet.port.prepared import PreparedPort
from implementations.interface import Array
from implementations.parameters import Initialiser, glorot_normal, glorot_uniform, he_normal

# A faithful tensor is this many standard errors off about once in a hundred million.
_ERRORS = 6
# Fewer values than this do not show a distribution's shape.
_SHAPELY = 500
# In standard deviations, a uniform reaches 1.73 and the truncated normal 2.27.
_REACHES = {"uniform": 2.0, "truncated normal": 2.65, "normal": math.inf}
_PARTS = ("stem", "primary", "routing", "decoder")


def check_initial_values(subject: PreparedPort, findings: PortFindings) -> None:
    uncut = []
    for role, initialiser in _expected(subject):
        pieces = (subject.held[name].initial.ravel() for name in subject.roles.tensors[role])
        values = np.concatenate(list(pieces)).astype(float)
        if text := _difference(values, initialiser):
            findings.differs(role, text, topic_of(role), part="initial values")
        elif initialiser.distribution == "truncated" and _shape(values) == "normal":
            uncut.append(role)
    if uncut:
        findings.notes.append(
            f"{joined(uncut)}: the initial values have the code's standard deviation, from a "
            "whole normal distribution; the code's is cut at two standard deviations"
        )
    findings.checked.append("the initial distributions")


def _expected(subject: PreparedPort) -> Iterator[tuple[str, Initialiser]]:
    """By the authors' rule for a layer of the port's size, so that a size is named only once."""
    table = {p.name: p for p in subject.authors.parameters()}
    call = subject.training
    decoder = [r for r in subject.roles.tensors if r.startswith("decoder") and "kernel" in r]
    dense = all(subject.held[subject.roles.name(role)].initial.ndim == 2 for role in decoder)
    last = call.convolved(f"stem.conv{blocks}.kernel") if (blocks := call.roles.blocks) else None
    maps = last.kernel.shape[3] if last else subject.authors.conv4.maps
    for role in sorted(subject.roles.tensors, key=lambda r: _PARTS.index(r.partition(".")[0])):
        convolved = call.convolved(role) if call.has(role) and "kernel" in role else None
        size = sum(subject.held[name].initial.size for name in subject.roles.tensors[role])
        if convolved:
            rule = he_normal if role.startswith("stem") else glorot_uniform
            yield role, rule(convolved.kernel.shape)
        elif role in decoder and dense and call.has(role):
            _, x = next(call.flow.meetings(subject.roles.tensors[role]))
            rule = glorot_normal if role == decoder[-1] else he_normal
            yield role, rule((x.shape[-1], size // x.shape[-1]))
        elif role == "primary.kernel":
            yield role, glorot_uniform((size // maps, 1, maps))
        elif role == "routing.weights":
            yield role, he_normal((subject.classes, maps, 1))
        elif role in table:
            yield role, table[role].initialiser


def _difference(values: Array, expected: Initialiser) -> str | None:
    if expected.distribution == "constant":
        code = f"the code's are {expected.scale:g}"
        if (values == expected.scale).all():
            return None
        if np.isfinite(values).all() and np.ptp(values) > 0:
            return f"the initial values are random; {code}"
        return f"the initial values are {number(values[0])}; {code}"
    uniform = expected.distribution == "uniform"
    shape = "uniform" if uniform else "truncated normal"
    deviation = expected.scale / math.sqrt(3) if uniform else math.sqrt(expected.scale)
    code = f"the code's are {shape} with standard deviation {number(deviation)}"
    if not np.isfinite(values).all():
        return f"the initial values are not all finite, as if never set; {code}"
    if np.ptp(values) == 0:
        return f"the initial values are all {number(values[0])}; {code}"
    ratio, found = values.std() / deviation, _shape(values)
    wider = abs(math.log(ratio)) > _ERRORS / math.sqrt(2 * values.size) + 0.01
    moved = abs(values.mean()) > _ERRORS * values.std() / math.sqrt(values.size)
    if not (wider or moved or (found and (found == "uniform") != uniform)):
        return None
    ours = f"{found} " if found else ""
    ours += f"with standard deviation {number(values.std(), 2)}"
    ours += f" and mean {number(values.mean(), 2)}" if moved else ""
    width = f"{number(ratio, 2)} times as wide: " if wider else ""
    return f"the initial values are {width}{ours}; {code}"


def _shape(values: Array) -> str | None:
    """By the tails, which is where the three differ."""
    if values.size < _SHAPELY:
        return None
    reach = np.abs(values - values.mean()).max() / values.std()
    return next(name for name, limit in _REACHES.items() if reach < limit)
