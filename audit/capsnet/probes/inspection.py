"""Gathers all that the page "Inside the capsules" shows, so that drawing it needs no framework."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audit.capsnet.probes.capsule_statistics import class_statistics
from audit.capsnet.probes.live_decoder import masked, round_decoder
from audit.capsnet.probes.probe import Probe, Prober, Progress
from audit.capsnet.probes.routing import routing_views
from audit.capsnet.stored import (
    COLOUR_CHANNELS,
    DECODER,
    INSPECTION,
    VIEWS,
    CapsuleViews,
    Inspection,
)
from audit.capsnet.weights.reading import Weights
from audit.data.interface import View
from audit.data.sampling import Indices
from audit.errors import InputError
from audit.runner.trial.scoring import outcome_of
from audit.stats.ranking import top_classes
from audit.store.archives import Arrays, pack_arrays
from audit.store.store import Store
from implementations.interface import Array, Labels, capsule_lengths

SAMPLES_PER_CLASS = 2
COUPLING_EXAMPLES_PER_CLASS, MOST_COUPLING_EXAMPLES = 100, 2_000
SHOWN_MISTAKES = 24
PERTURBED_SAMPLES = 2
# As in Figure 4 of Sabour et al.
OFFSETS = np.linspace(-0.25, 0.25, 11)

# The perturbations are most of the pictures. Fewer greys make them a third smaller.
_GREY_STEP = 5


@dataclass(frozen=True)
class Inspected:
    inspection: Inspection
    views: CapsuleViews
    decoder: Arrays | None

    def save(self, store: Store) -> str:
        views = {name: values for name, values in vars(self.views).items() if values is not None}
        files = {VIEWS: pack_arrays(views, compress=True)}
        if self.decoder:
            files[DECODER] = pack_arrays(self.decoder, compress=True)
        key = self.inspection.subject.key()
        store.write(INSPECTION, key, self.inspection, files)
        if not self.decoder:
            # The result that this one replaces may have had one.
            store.attachment_path(INSPECTION, key, DECODER).unlink(missing_ok=True)
        return key


def inspect(weights: Weights, prober: Prober, progress: Progress, live_decoder: bool) -> Inspected:
    probe = prober.probe(weights, view="test")
    probe.need_capsules("to look inside")
    model, network = probe.subject.model, probe.network
    lengths, labels, true, longest = _capsules(probe, progress)
    for absent in np.setdiff1d(range(model.classes), labels):
        remedy = "give the test set one" if probe.subject.whole_test else "raise --examples"
        name = probe.subject.data.class_name(absent)
        raise InputError(f"each class needs a test image, but {name!r} has none; {remedy}")
    statistics = class_statistics(true, labels)
    outcome = outcome_of(lengths, labels)
    predicted = top_classes(lengths, model.objects)

    samples = _first_of_each_class(labels, SAMPLES_PER_CLASS)
    each = min(COUPLING_EXAMPLES_PER_CLASS, MOST_COUPLING_EXAMPLES // model.classes)
    coupled = _first_of_each_class(labels, max(SAMPLES_PER_CLASS, each))
    mistakes = np.unique(np.array(outcome.wrong, np.int64))[:SHOWN_MISTAKES]
    images = _images_at(probe.view, np.union1d(coupled, mistakes))
    inputs, input_range = _input_pictures(np.array([images[n] for n in (*samples, *mistakes)]))
    routing = routing_views(
        probe,
        (images[samples[0]][None], labels[samples[:1]]),
        (np.array([images[n] for n in coupled]), labels[coupled]),
    )
    has_decoder = model.decoder != "none"
    views = CapsuleViews(
        input_range=input_range,
        inputs=inputs[: len(samples)],
        positions=samples,
        labels=labels[samples],
        predicted=predicted[samples],
        mistake_inputs=inputs[len(samples) :],
        mistake_positions=mistakes,
        mistake_labels=labels[mistakes],
        mistake_lengths=lengths[mistakes],
        **statistics,
        **routing,
        **(_drawings(probe, longest[samples], predicted[samples]) if has_decoder else {}),
    )
    live = has_decoder and live_decoder
    decoder, error = round_decoder(probe, network, views) if live else (None, None)
    inspection = Inspection(subject=probe.subject, outcome=outcome, decoder_error=error)
    return Inspected(inspection, views, decoder)


def _capsules(probe: Probe, progress: Progress) -> list[NDArray[Any]]:
    """Lengths, labels, and the capsules of the labels and of the predictions.

    Not every class's, which for a thousand classes would fill the memory.
    """
    parts, done = [], 0
    for index in range(probe.view.chunks):
        images, labels = probe.view.chunk(index)
        capsules = probe.finite(probe.network.predict(images[:, 0]))
        lengths = capsule_lengths(capsules)
        chosen = (labels, top_classes(lengths, labels.shape[1]))
        kept = (np.take_along_axis(capsules, classes[:, :, None], axis=1) for classes in chosen)
        parts.append((lengths, labels, *kept))
        progress(done := done + len(labels), probe.view.examples)
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


def _first_of_each_class(labels: Labels, count: int) -> Indices:
    """Class by class. An image of two objects is taken once."""
    firsts = (np.flatnonzero((labels == label).any(axis=1))[:count] for label in np.unique(labels))
    return np.array(list(dict.fromkeys(np.concatenate(list(firsts)))))


def _images_at(view: View, positions: Indices) -> dict[int, Array]:
    found: dict[int, Array] = {}
    start = 0
    for index in range(view.chunks):
        if len(found) == len(positions):
            break
        images = view.chunk(index)[0][:, 0]
        here = positions[(start <= positions) & (positions < start + len(images))]
        found |= zip(here, images[here - start], strict=True)
        start += len(images)
    return found


def _input_pictures(images: Array) -> tuple[NDArray[np.uint8], Array]:
    """On the decoder's scale of 0 to 1, widened if standardised images leave it."""
    low, high = min(_shown(images).min(), 0), max(_shown(images).max(), 1)
    return _pictures((images - low) / (high - low)), np.array([low, high], np.float32)


def _shown(images: Array) -> Array:
    return images if images.shape[-1] == COLOUR_CHANNELS else images[..., 0]


def _pictures(images: Array) -> NDArray[np.uint8]:
    pictures: NDArray[np.uint8] = np.rint(255 * _shown(images)).astype(np.uint8)
    return pictures


def _drawings(probe: Probe, longest: Array, predicted: Labels) -> dict[str, NDArray[Any]]:
    """The fields of `CapsuleViews` that need a decoder."""

    def draw(vectors: Array, labels: Labels) -> NDArray[np.uint8]:
        classes = np.broadcast_to(labels, vectors.shape[:-1]).ravel()
        images = probe.network.decode(masked(vectors.reshape(len(classes), -1), classes, total))
        pictures = _pictures(images)
        return pictures.reshape(*vectors.shape[:-1], *pictures.shape[1:])

    total, dimension = probe.subject.model.classes, longest.shape[2]
    chosen = (np.arange(PERTURBED_SAMPLES) * 2 + 1) * len(longest) // (2 * PERTURBED_SAMPLES)
    steps = np.eye(dimension)[:, None, :] * OFFSETS[:, None]  # (dimension, offsets, dimension)
    perturbed = draw(longest[chosen, :1, None] + steps, predicted[chosen, :1, None])
    return {
        "reconstructions": draw(longest, predicted),
        "perturbed_samples": chosen,
        "offsets": OFFSETS,
        "perturbed": (np.rint(perturbed / _GREY_STEP) * _GREY_STEP).astype(np.uint8),
    }
