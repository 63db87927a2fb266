"""Pipelines' streams, gathered into whole arrays."""

from itertools import islice

import numpy as np

from audit.data.registry import DATASETS
from implementations.interface import Batch


def pipeline(name, directory=None, **settings):
    dataset = DATASETS[name]
    return dataset.pipeline(directory, dataset.settings_type(**settings))


def trained_on(pipeline, seed=0, epoch=0, batch_size=16, first=0, batches=None):
    taken = list(islice(pipeline.batches(seed, epoch, batch_size, first), batches))
    fields = ("images", "labels", "targets")
    return Batch(*(np.concatenate([getattr(batch, name) for batch in taken]) for name in fields))


def scored(view):
    images, labels = zip(*map(view.chunk, range(view.chunks)), strict=True)
    return np.concatenate(images), np.concatenate(labels)


def same_batch(one, other):
    return all(map(np.array_equal, vars(one).values(), vars(other).values()))


def same_view(one, other):
    return all(map(np.array_equal, scored(one), scored(other)))


def rows(images):
    """Hashable stand-ins, to follow examples from one stream to another."""
    return [image.tobytes() for image in images]
