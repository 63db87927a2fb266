"""What the routing layer does with particular images."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audit.capsnet.probes.capsule_statistics import principal_axes
from audit.capsnet.probes.probe import Probe
from audit.capsnet.stored import SATURATED_LENGTH, RoutingSummary
from implementations.interface import Array, Batch, Labels, Network, capsule_lengths
from implementations.models import CapsNetDescription, EfficientCapsNetDescription

SHOWN_ITERATIONS = 5
SUMMARY_EXAMPLES = 500

# Every stage of every image comes back, the large early maps too.
_IMAGES_AT_ONCE = 50


def routing_views(
    probe: Probe, shown: tuple[Array, Labels], examples: tuple[Array, Labels]
) -> dict[str, NDArray[Any]]:
    """The routing fields of `CapsuleViews`. `shown` is one image, with its labels."""
    model = replace(probe.subject.model, decoder="none")
    if isinstance(model, CapsNetDescription):
        network = probe.variant(replace(model, routing_iterations=SHOWN_ITERATIONS))
        return _dynamic(_stages(network, *shown), probe.arrays["routing.bias"])
    if not isinstance(model, EfficientCapsNetDescription):
        return {}  # Only the user's code knows whether it routes.
    network = probe.variant(model)
    views = {"coupling": _stages(network, *shown)["routing.coupling"][0]}
    if model.log_priors:
        views["log_priors"] = probe.arrays["routing.log_priors"][..., 0]
    return views | _attention(network, *examples)


def routing_summary(probe: Probe, network: Network) -> RoutingSummary | None:
    """None for switched weights, and for any routing but self-attention with log priors."""
    model = probe.subject.model
    if probe.subject.switched or not isinstance(model, EfficientCapsNetDescription):
        return None
    if model.coupling != "attention" or not model.log_priors:
        return None
    images, labels = probe.view.chunk(0)
    images, labels = images[:SUMMARY_EXAMPLES], labels[:SUMMARY_EXAMPLES]
    couplings, primary = _in_blocks(
        network, images[:, 0], labels, "routing.coupling", "primary.capsules"
    )
    lengths = capsule_lengths(primary)
    return RoutingSummary(
        examples=len(images),
        log_prior=probe.arrays["routing.log_priors"].mean(),
        true_coupling=np.take_along_axis(couplings, labels[:, :, None], axis=1).mean(),
        primary_length=lengths.mean(),
        saturated=(lengths > SATURATED_LENGTH).mean(),
    )


def _in_blocks(network: Network, images: Array, labels: Labels, *names: str) -> list[Array]:
    """The stages of these names, for any number of images."""
    blocks = (slice(n, n + _IMAGES_AT_ONCE) for n in range(0, len(images), _IMAGES_AT_ONCE))
    stages = (_stages(network, images[block], labels[block]) for block in blocks)
    kept = [[own[name] for name in names] for own in stages]
    return [np.concatenate(parts) for parts in zip(*kept, strict=True)]


def _stages(network: Network, images: Array, labels: Labels) -> dict[str, Array]:
    no_targets = np.zeros((*labels.shape, *images.shape[1:]), np.float32)
    return network.stages(Batch(images, labels, no_targets), training=False)


def _attention(network: Network, images: Array, labels: Labels) -> dict[str, NDArray[Any]]:
    (couplings,) = _in_blocks(network, images, labels, "routing.coupling")
    own = [
        couplings[(labels == label).any(axis=1), label].mean(axis=0)
        for label in range(couplings.shape[1])
    ]
    return {
        "true_coupling": np.array(own),
        "coupling_range": np.array([couplings.min(), couplings.max()]),
        "coupling_examples": np.array(len(images)),
    }


def _dynamic(stages: dict[str, Array], bias: Array) -> dict[str, NDArray[Any]]:
    predictions, couplings = stages["routing.predictions"][0], stages["routing.coupling"][0]
    # Only the last iteration's capsules are a stage; the earlier lengths follow from eq. 1 and 2.
    squared = np.square(np.einsum("tji,jid->tjd", couplings, predictions) + bias).sum(axis=-1)
    classes = np.argsort(-stages["lengths"][0], kind="stable")[:2]
    planes = [_in_plane(predictions[label], stages["capsules"][0, label]) for label in classes]
    return {
        "routed_classes": classes,
        "routed_predictions": np.array(planes, np.float32),
        "routed_couplings": couplings[:, classes],
        "routed_lengths": squared / (1 + squared),
    }


def _in_plane(predictions: Array, capsule: Array) -> Array:
    """Along the capsule, and in the direction at right angles to it in which they spread most."""
    direction = _unit(capsule)
    along = predictions @ direction
    rest = predictions - along[:, None] * direction
    return np.stack([along, rest @ _unit(principal_axes(rest)[0])], axis=1)


def _unit(vector: Array) -> Array:
    unit: Array = vector / (np.linalg.norm(vector) or 1.0)
    return unit
