"""Any pipeline, with a user's function applied to each training batch."""

from collections.abc import Iterator

import numpy as np

from audit.data.interface import Pipeline
from implementations.interface import Batch
from implementations.randomness import random_stream, seed_global_generators
from implementations.user_code import UserCode, UserCodeError


class AugmentedPipeline:
    """Runs the code. What it draws depends on the seed, the epoch and the batch's number alone."""

    def __init__(self, pipeline: Pipeline, code: UserCode, seed: int) -> None:
        self.views, self.training_view = pipeline.views, pipeline.training_view
        self._pipeline, self._code = pipeline, code
        seed_global_generators(seed, "loading")
        found = code.load()
        self._augment = found() if isinstance(found, type) else found

    def batches(self, seed: int, epoch: int, batch_size: int, first: int = 0) -> Iterator[Batch]:
        for n, batch in enumerate(self._pipeline.batches(seed, epoch, batch_size, first), first):
            seed_global_generators(seed, "augmentation", epoch, n)
            generator = random_stream(seed, "user augmentation", epoch, n)
            images = np.asarray(returned := self._augment(batch.images.copy(), generator))
            if images.dtype.kind not in "biuf":
                raise UserCodeError(
                    f"{self._code} returns a {type(returned).__name__}, not an array of images"
                )
            self._code.check_shape("augmentation", batch.images.shape, images.shape)
            if not np.isfinite(images := images.astype(np.float32)).all():
                raise UserCodeError(f"{self._code} returns pixels that are NaN or infinite")
            # Overlaid objects have targets of their own, which the function never sees.
            alone = batch.labels.shape[1] == 1
            yield Batch(images, batch.labels, images[:, None] if alone else batch.targets)
