"""The decoder: which capsules it sees, and each of its layers from the port's own input."""

from typing import Literal

import numpy as np
from scipy import ndimage

from audit.capsnet.port.findings import PortFindings
from audit.capsnet.port.flow import BATCH
from audit.capsnet.port.formulas import ACTIVATIONS, NO_ACTIVATION, leaky_name, lengths
from audit.capsnet.port.prepared import Call, PreparedPort
from audit.capsnet.port.search import among, by_departures, close
from audit.capsnet.port.stem import check_plain_convolution
from implementations.interface import Array

_FIRST = "decoder.layer1.kernel"
_BILINEAR = "bilinear with half-pixel centres"
# The order of the interpolation, and whether a pixel's centre lies half a pixel in.
_DOUBLINGS: dict[str, tuple[Literal[0, 1], bool]] = {
    _BILINEAR: (1, True),
    "bilinear with aligned corners": (1, False),
    "by the nearest pixel": (0, True),
}


def check_decoder(
    subject: PreparedPort, capsules: Array | None, inferred: Array | None, findings: PortFindings
) -> None:
    """`capsules` are those of the call in training, and `inferred` those in inference."""
    call, authors = subject.training, subject.authors
    if not call.has(_FIRST):
        findings.not_checked.append(
            "the decoder's layers and mask: the model does not call its decoder"
            if _FIRST in subject.roles
            else "the decoder: the model has none (to train without one is `reconstruction` off)"
        )
        return
    _check_mask(subject, call, capsules, findings)
    if subject.inference.has(_FIRST) and subject.inference.labels is None:
        _check_mask(subject, subject.inference, inferred, findings)
    count = sum(role.startswith("decoder") and "kernel" in role for role in call.roles.tensors)
    layers = [f"decoder.layer{n}" for n in range(1, count + 1)]
    kind = "convolutional" if any(call.convolved(f"{x}.kernel") for x in layers) else "dense"
    if kind != authors.decoder:
        text = f"the decoder is {kind}; the code's is {authors.decoder}"
        setting = ("model.decoder", kind) if kind == "dense" else None
        findings.differs("decoder", text, "decoder", setting=setting)
    if kind == "convolutional" != authors.decoder:
        findings.not_checked.append("the layers of a convolutional decoder for this data set")
        return
    hidden = ["ReLU"] * count if kind == "dense" else [NO_ACTIVATION, *[leaky_name(0.2)] * count]
    widths = []
    for n, layer in enumerate(layers):
        following = layers[n + 1] if n + 1 < count else None
        expected = hidden[n] if following else "a sigmoid"
        widths.append(_check_layer(call, layer, following, expected, findings))
    wanted = [layer.output_shape[-1] for layer in authors.decoder_layers()]
    if kind != authors.decoder:
        wanted = [*authors.decoder_widths, subject.images[0].size]
    if widths != wanted:
        settable = kind == "dense" and widths[-1] == wanted[-1]
        findings.differs(
            "decoder",
            f"its layers have {_listed(widths)} outputs; the code's have {_listed(wanted)}",
            "decoder",
            setting=("model.decoder_widths", list(widths[:-1])) if settable else None,
        )
    _check_gradient(subject, f"{layers[-1]}.kernel", findings)
    findings.checked.append("the decoder's layers")


def _input(call: Call, layer: str) -> Array:
    if convolved := call.convolved(f"{layer}.kernel"):
        return convolved.maps
    _, x = next(call.flow.meetings(call.roles.tensors[f"{layer}.kernel"]))
    return x.reshape(-1, x.shape[-1]).astype(float)


def _check_mask(subject: PreparedPort, call: Call, v: Array | None, findings: PortFindings) -> None:
    x = _input(call, "decoder.layer1")
    if v is None or subject.authors.objects > 1:
        findings.not_checked.append("which capsules the decoder sees")
        return
    one_hot = np.eye(v.shape[1])
    masks = {"predicted": one_hot[lengths(v).argmax(axis=1)], "none": np.ones(v.shape[:2])}
    if (labels := call.labels) is not None:
        masks = {"true": labels if labels.ndim == 2 else one_hot[labels], **masks}
    seen = next((name for name, mask in masks.items() if among(mask[..., None] * v, [x])), None)
    when = "in training" if call.training else "in inference"
    code = "the true class's" if call.training else "the longest"
    steps = call.flow.steps[call.classifier_end : call.entry(_FIRST)]
    if seen is None:
        expected = f"all capsules, flattened, with all but {code} set to zero"
        findings.unexplained(f"the decoder's input, {when}", expected, "mask", steps)
    elif seen == "predicted" and call.training and labels is None:
        findings.not_checked.append(
            "`decoder_mask`: the model took no labels, and decoded the longest capsule; in "
            "training the code decodes the true class's"
        )
    elif seen != ("true" if call.training else "predicted"):
        sees = "every capsule" if seen == "none" else "the longest capsule"
        if call.training or not any("sees every capsule" in text for text, _ in findings.found):
            text = f"{when} the decoder sees {sees}; the code shows it {code}"
            setting = ("model.decoder_mask", seen) if call.training else None
            findings.differs("decoder", text, "mask", steps, setting=setting)
    else:
        findings.checked.append(f"the decoder's mask {when}")
        if call.training and subject.labels is None:
            findings.not_checked.append(
                "that the training loop passes the labels, which the model does not require"
            )


def _check_layer(
    call: Call, layer: str, following: str | None, expected: str, findings: PortFindings
) -> int:
    """Returns its width."""
    kernel = f"{layer}.kernel"
    last = call.entry(f"{following}.kernel") if following else None
    steps = call.flow.steps[call.entry(kernel) : last]
    if convolved := call.convolved(kernel):
        check_plain_convolution(call, layer, findings)
        sums = [call.biased(layer)]
        if (side := convolved.kernel.shape[0]) != 3:
            text = f"the kernel's side is {side}; the code has 3"
            findings.differs(layer, text, "decoder", steps[:1])
    else:
        x, flat = _input(call, layer), call.tensor(kernel)
        if not call.has(f"{layer}.bias"):
            findings.differs(layer, "the layer has no bias; the code's has one", "decoder")
        if flat.size % x.shape[1]:
            findings.unexplained(layer, "a dense layer", "decoder", steps)
            return 0
        matrices = (flat.reshape(x.shape[1], -1), flat.reshape(-1, x.shape[1]).T)
        sums = [x @ matrix + call.bias(layer) for matrix in matrices]
    name = call.roles.name(kernel)
    returned = [value.array for value in call.flow.outputs if name in value.sources]
    targets = [_input(call, following)] if following else returned
    targets = targets or call.flow.data(call.entry(kernel))
    for activation, doubling in by_departures((expected, *ACTIVATIONS), _DOUBLINGS):
        if any(_leads_to(ACTIVATIONS[activation](y), doubling, targets) for y in sums):
            if activation != expected:
                text = f"it has {activation}; the code has {expected}"
                findings.differs(layer, text, "decoder", steps)
            if doubling != _BILINEAR:
                text = f"the upsampling after it is {doubling}; the code's is {_BILINEAR}"
                findings.differs(layer, text, "decoder", steps)
            break
    else:
        findings.unexplained(layer, expected, "decoder", steps)
    return int(sums[0].shape[-1])


def _leads_to(y: Array, doubling: str, targets: list[Array]) -> bool:
    """As it is or, before a convolution, doubled in size."""
    if targets[0].ndim == 4 and targets[0].size == 4 * y.size:
        rows, side, _, maps = targets[0].shape
        small = y.reshape(rows, side // 2, side // 2, maps)
        order, centred = _DOUBLINGS[doubling]
        doubled = np.stack(
            [
                ndimage.zoom(one, (1, 2, 2), order=order, mode="nearest", grid_mode=centred)
                for one in np.moveaxis(small, 3, 0)
            ],
            axis=3,
        )
        return close(doubled, targets[0])
    if len(targets) == 1 and targets[0].size == 2 * y.size and len(y) == BATCH:
        targets = [*targets[0].swapaxes(0, 1), *np.split(targets[0], 2)]
    return among(y, targets)


def _check_gradient(subject: PreparedPort, last: str, findings: PortFindings) -> None:
    call = subject.training
    outputs = enumerate(call.flow.outputs)
    drawn = next((n for n, value in outputs if call.roles.name(last) in value.sources), None)
    if drawn is None or "routing.weights" not in call.roles:
        return
    _, gradients = subject.gradients(call, drawn)
    names = call.roles.tensors["routing.weights"]
    reached = any(gradients[name].any() for name in names if name in gradients)
    if not reached and subject.held[names[0]].trainable:
        text = "no gradient flows from the reconstruction to the capsules; in the code it does"
        findings.differs("decoder", text, "mask", part="training")


def _listed(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers))
