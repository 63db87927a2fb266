"""The convolutional blocks, each from the port's own input to it."""

import itertools
import re
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from audit.capsnet.port.citations import topic_of
from audit.capsnet.port.findings import PortFindings, Setting, number
from audit.capsnet.port.formulas import ACTIVATIONS, NO_ACTIVATION, leaky_name
from audit.capsnet.port.prepared import Call, PreparedPort
from audit.capsnet.port.roles import NORM_ROLES
from audit.capsnet.port.search import among, by_departures, close
from implementations.interface import Array

EPSILON = 1e-3
MOMENTUM = 0.99

_ACTIVATIONS = {"relu": "ReLU", "leaky-relu": leaky_name(0.3)}
_NORM_AXES = {"batch": (0, 1, 2), "instance": (1, 2), "layer": (1, 2, 3)}
# Enough of each map to fit ε to.
_ROWS = 2
_FAR = 1000


@dataclass(frozen=True)
class BlockForm:
    """What follows a convolution."""

    activation: str
    norm: str | None
    norm_first: bool
    epsilon: float = EPSILON


class TracedBlock:
    def __init__(self, call: Call, n: int) -> None:
        self.stage, self.training = f"stem.block{n}", call.training
        following = f"stem.conv{n + 1}.kernel" if n < call.roles.blocks else "primary.kernel"
        first, last = call.entry(f"stem.conv{n}.kernel"), call.entry(following)
        self.steps = call.flow.steps[first:last]
        self.convolved = call.flow.convolution(call.roles.name(f"stem.conv{n}.kernel"))
        self.input = call.biased(f"stem.conv{n}")
        roles = {role: f"stem.norm{n}.{role}" for role in NORM_ROLES}
        self.norm = {role: call.tensor(name) for role, name in roles.items() if call.has(name)}
        order = (0, 2, 3, 1) if self.convolved.channels_first else (0, 1, 2, 3)
        self.maps = [
            value.transpose(order)
            for value in call.flow.data(first, last)
            if value.shape == tuple(self.input.shape[order.index(axis)] for axis in range(4))
        ]
        taken = call.convolved(following)
        self.output = taken.maps if taken else self.maps[-1]

    def explain(self, authors: BlockForm) -> BlockForm | None:
        """The form with the fewest departures from the authors' that gives the port's output."""
        norms = sorted(self._norms(), key=lambda norm: norm != authors.norm)
        choices = by_departures((authors.activation, *ACTIVATIONS), norms, (False, True))
        forms = (BlockForm(*choice) for choice in choices)
        fitted = (self._fit(form, self.input, self.output) for form in forms)
        return next(filter(None, fitted), None)

    def explain_norm(self) -> BlockForm | None:
        """The normalisation alone, between any two of the block's maps."""
        for source, target in itertools.combinations([self.input, *self.maps], 2):
            for norm in filter(None, self._norms()):
                form = BlockForm(NO_ACTIVATION, norm, close(source, self.input))
                if fitted := self._fit(form, source.astype(float), target):
                    return fitted
        return None

    def follows(self, form: BlockForm) -> bool:
        return close(self._apply(form, self.input, self.statistics(form, self.input)), self.output)

    def _norms(self) -> list[str | None]:
        return ["batch"] if "moving_mean" in self.norm else [*_NORM_AXES, None]

    def statistics(self, form: BlockForm, x: Array) -> tuple[Array, Array]:
        if form.norm is None:
            return np.zeros(1), np.ones(1)
        if not self.training and {"moving_mean", "moving_variance"} <= self.norm.keys():
            return self.norm["moving_mean"], self.norm["moving_variance"]
        x = x if form.norm_first else ACTIVATIONS[form.activation](x)
        axes = _NORM_AXES[form.norm]
        return x.mean(axes, keepdims=True), x.var(axes, keepdims=True)

    def _apply(self, form: BlockForm, x: Array, statistics: tuple[Array, Array]) -> Array:
        activate = ACTIVATIONS[form.activation]
        if form.norm is None:
            return activate(x)
        mean, variance = statistics
        x = ((x if form.norm_first else activate(x)) - mean) / np.sqrt(variance + form.epsilon)
        x = x * self.norm.get("gamma", 1) + self.norm.get("beta", 0)
        return activate(x) if form.norm_first else x

    def _fit(self, form: BlockForm, source: Array, target: Array) -> BlockForm | None:
        """The form with the ε under which it gives the target, if there is one."""
        if source.shape != target.shape or not np.isfinite(target).all():
            return None
        statistics = self.statistics(form, source)

        def error(exponent: float) -> float:
            ours = self._apply(replace(form, epsilon=10**exponent), source[:, :_ROWS], statistics)
            return float(np.square(ours - target[:, :_ROWS]).sum())

        if close(self._apply(form, source, statistics), target):
            return form
        best = optimize.minimize_scalar(error, bounds=(-9, 0), method="bounded").x
        fitted = replace(form, epsilon=10**best)
        if not close(self._apply(fitted, source[:, :_ROWS], statistics), target[:, :_ROWS]):
            return None
        rounded = (replace(form, epsilon=float(f"{10**best:.{n}g}")) for n in (1, 2, 4))
        return next((f for f in rounded if close(self._apply(f, source, statistics), target)), None)


def check_stem(subject: PreparedPort, findings: PortFindings) -> None:
    call, authors = subject.inference, subject.authors
    expected = BlockForm(_ACTIVATIONS[str(authors.activation)], authors.normalisation, False)
    count = subject.roles.blocks
    if count != len(authors.stem):
        text = f"the number of convolutions before the primary capsules is {count}; the code has 4"
        findings.differs("stem", text, "stem")
    _check_images(subject, findings)
    # Large values show an activation that is clipped, as ReLU6 is.
    scaled = (r for r in subject.roles.tensors if re.fullmatch(r"stem.*(kernel|gamma)", r))
    names = map(subject.roles.name, scaled)
    large = subject.call(call.labels, changes={name: 8 * call.values[name] for name in names})
    forms = {}
    for n in range(1, count + 1):
        block = TracedBlock(call, n)
        _check_convolution(subject, n, block, findings)
        whole = block.explain(expected)
        wanted = f"{expected.activation} and then {expected.norm} norm"
        if whole is None:
            findings.unexplained(block.stage, wanted, "stem", block.steps[1:])
        if form := whole or block.explain_norm():
            _name_departures(
                form if whole else replace(form, activation=""), expected, block, findings
            )
        else:
            findings.not_checked.append(f"{block.stage}: the normalisation's place and ε")
        if whole:
            forms[n] = whole
            for when, other in (("in training", subject.training), ("for large values", large)):
                if not (again := TracedBlock(other, n)).follows(whole):
                    findings.unexplained(f"{block.stage}, {when}", wanted, "stem", again.steps[1:])
    findings.checked.append("the stem: convolutions, activations, the normalisation's place and ε")
    _check_moving_statistics(subject, forms, findings)


def _check_images(subject: PreparedPort, findings: PortFindings) -> None:
    call = subject.inference
    role = "stem.conv1.kernel" if subject.roles.blocks else "primary.kernel"
    convolved, steps = call.convolved(role), call.flow.steps[: call.entry(role)]
    if convolved is None or close(convolved.maps, subject.images):
        return
    if convolved.maps.shape == subject.images.shape:
        scale, offset = np.polyfit(subject.images.ravel(), convolved.maps.ravel().astype(float), 1)
        if close(scale * subject.images + offset, convolved.maps):
            moved = f" and moved by {number(offset)}" if abs(offset) > 1e-4 * abs(scale) else ""
            how = "divided" if abs(scale) < 1 else "multiplied"
            factor = number(max(scale, 1 / scale, key=abs))
            text = f"they are {how} by {factor}{moved}; the code's model takes them as they are"
            findings.differs("images", text, "conv1", steps)
            return
    findings.unexplained("images", "nothing before the first convolution", "conv1", steps)


def _check_convolution(
    subject: PreparedPort, n: int, block: TracedBlock, findings: PortFindings
) -> None:
    stage, convolved, steps = f"stem.conv{n}", block.convolved, block.steps[:1]
    if n <= len(subject.authors.stem):
        for field, label, found in (
            ("maps", "the number of maps", convolved.kernel.shape[3:]),
            ("kernel", "the kernel's side", convolved.kernel.shape[:2]),
            ("stride", "the stride", convolved.stride),
        ):
            if set(found) != {wanted := getattr(subject.authors.stem[n - 1], field)}:
                setting = (f"model.conv{n}.{field}", found[0]) if len(set(found)) == 1 else None
                value = found[0] if setting else "×".join(map(str, found))
                text = f"{label} in convolution {n} is {value}; the code has {wanted}"
                findings.differs(stage, text, f"conv{n}", steps, setting=setting)
    if convolved.kernel.shape[2] != convolved.maps.shape[3]:
        findings.differs(stage, "the convolution is grouped; the code's is not", "stem", steps)
    check_plain_convolution(subject.inference, stage, findings)


def check_plain_convolution(call: Call, layer: str, findings: PortFindings) -> None:
    """Each of the authors' convolutions is unpadded and undilated, and has a bias."""
    kernel = call.roles.name(f"{layer}.kernel")
    convolved = call.flow.convolution(kernel)
    reach = convolved.dilation[0] * (convolved.kernel.shape[0] - 1) + 1
    unpadded = (convolved.maps.shape[1] - reach) // convolved.stride[0] + 1
    for wrong, text in (
        (convolved.result.shape[1] != unpadded, "the convolution is padded; the code's is not"),
        (max(convolved.dilation) > 1, "the convolution is dilated; the code's is not"),
        (not call.has(f"{layer}.bias"), "the convolution has no bias; the code's has one"),
        (
            not among(call.tensor(f"{layer}.kernel"), [convolved.kernel]),
            "the kernel is transformed before it is used; the code uses it as it is",
        ),
    ):
        if wrong:
            findings.differs(layer, text, topic_of(layer), [call.flow.entry(kernel)])


def _name_departures(
    form: BlockForm, authors: BlockForm, block: TracedBlock, findings: PortFindings
) -> None:
    def differs(text: str, setting: Setting | None = None) -> None:
        findings.differs(block.stage, text, "stem", block.steps[1:], setting=setting)

    if form.activation not in (authors.activation, ""):
        level = next((key for key, name in _ACTIVATIONS.items() if name == form.activation), None)
        differs(
            f"it has {form.activation}; the code has {authors.activation}",
            ("model.activation", level) if level else None,
        )
    if form.norm is None:
        differs(f"it has no normalisation; the code has {authors.norm} norm")
        return
    if form.norm != authors.norm:
        setting = ("model.normalisation", form.norm) if form.norm != "layer" else None
        differs(f"it has {form.norm} norm; the code has {authors.norm} norm", setting)
    if form.norm_first:
        activation = "ReLU" if form.activation == "ReLU" else "the activation"
        differs(
            f"{form.norm} norm comes before {activation}; the code has it after",
            ("model.norm_order", "before-activation"),
        )
    if form.epsilon != EPSILON:
        value = number(form.epsilon) if form.epsilon >= 5e-7 else "below 1e-6"
        whose = "Keras's" if authors.norm == "batch" else "its library's"
        differs(f"{form.norm} norm's ε is {value}; the code has {whose} default, 1e-3")
    for role, what in (("gamma", "scale"), ("beta", "offset")):
        if role not in block.norm:
            differs(f"{form.norm} norm has no learned {what}; the code's has one")
    if form.norm == "batch" and "moving_mean" not in block.norm:
        differs("batch norm uses the batch's statistics in inference; the code uses moving ones")


def _check_moving_statistics(
    subject: PreparedPort, forms: dict[int, BlockForm], findings: PortFindings
) -> None:
    """Two steps on one batch, from different statistics, give the share that is kept."""
    blocks = range(1, subject.roles.blocks + 1)
    pairs = {n: [f"stem.norm{n}.{role}" for role in NORM_ROLES[2:]] for n in blocks}
    roles = {
        n: [subject.roles.name(role) for role in pair]
        for n, pair in pairs.items()
        if all(role in subject.roles for role in pair)
    }
    if not roles:
        return
    base = subject.training

    def stepped(changes: dict[str, Array]) -> dict[str, Array]:
        subject.port.write({**base.values, **changes})
        return subject.port.after_training_call(subject.images, base.labels)

    after = stepped({})
    for n, (mean, variance) in roles.items():
        block = TracedBlock(base, n)
        moved = stepped({mean: base.values[mean] + _FAR})[mean] - after[mean]
        kept = round(float(moved.mean()) / _FAR, 4)
        if kept != MOMENTUM:
            torch = subject.port.framework == "PyTorch"
            text = (
                f"batch norm's momentum keeps {kept:g} of the moving statistics"
                + (f" (PyTorch's momentum={1 - kept:.4g})" if torch else "")
                + f"; the code keeps Keras's default, {MOMENTUM}"
                + (" (momentum=0.01)" if torch else "")
            )
            findings.differs(block.stage, text, "stem", block.steps[1:], part="training")
        if kept < 1 and n in forms and block.follows(forms[n]):
            fed = [
                (after[v] - kept * base.values[v]).ravel() / (1 - kept) for v in (mean, variance)
            ]
            _check_fed_statistics(block, forms[n], fed[0], fed[1], findings)
    findings.checked.append("batch norm's momentum and moving statistics")


def _check_fed_statistics(
    block: TracedBlock, form: BlockForm, mean: Array, variance: Array, findings: PortFindings
) -> None:
    batch_mean, batch_variance = block.statistics(form, block.input)
    count = block.input[..., 0].size
    fed, biased = variance.mean(), batch_variance.mean()
    if not (
        np.allclose(mean, batch_mean.ravel(), atol=1e-3) and np.isclose(fed, biased, 0.01, 1e-5)
    ):
        text = "the moving statistics do not follow the batch's mean and variance; the code's do"
        findings.differs(block.stage, text, "stem", block.steps[1:], part="training")
    elif count < 1000 and abs(fed - biased) < 0.5 * biased / count:
        findings.notes.append(
            "the moving variance follows the biased variance of a batch, as in Keras 3; under "
            "the authors' Keras 2 it follows the unbiased one, at most 0.2 % larger"
        )
