"""From a user's folder, zip or .npz, by way of its packed copy, to a pipeline."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from audit.data.interface import DataIdentity, Dataset, Pipeline, official_names
from audit.data.names import title_from
from audit.data.sampling import HELD_OUT_PER_CLASS, choose_holdout
from audit.data.single_images import LabelledImages, SingleImagePipeline, SingleImageSettings
from audit.errors import InputError

_HELD_OUT_ONE_IN = 10


class ImageSettings(SingleImageSettings):
    holdout_needs: ClassVar[str] = "a class with two or more training images"


class UserImages(Dataset[ImageSettings]):
    name = "images"
    settings_type = ImageSettings
    axes_like = "mnist"

    def __init__(self) -> None:
        self._last: tuple[Path, LabelledImages, tuple[str, ...]] | None = None

    def identify(self, directory: Path | None) -> DataIdentity:
        self._last = None
        return self._opened(directory)[0].identity

    def notes(self, directory: Path | None) -> tuple[str, ...]:
        return self._opened(directory)[1]

    def pipeline(self, directory: Path | None, settings: ImageSettings) -> Pipeline:
        return SingleImagePipeline(self._opened(directory)[0], settings)

    def _opened(self, place: Path | None) -> tuple[LabelledImages, tuple[str, ...]]:
        """As it was when it was last identified: looking at every file again takes seconds."""
        if place is None:
            raise InputError("this needs your images: give --dataset their folder or .npz")
        if self._last is None or self._last[0] != place:
            self._last = (place, *self._open(place))
        return self._last[1:]

    def _open(self, place: Path) -> tuple[LabelledImages, tuple[str, ...]]:
        # Only now, because Pillow would cost every other worker time and memory.
        from audit.data.images.packed import open_packed

        if not (place.is_dir() or place.is_file()):
            chosen_by = "; a protocol names its own data set" * bool(
                official_names(place.name.lower())
            )
            raise InputError(f"--dataset: there is no folder or file {place}{chosen_by}")
        copy, train, test = open_packed(place)
        counts = np.bincount(train.labels)
        share = np.clip(counts // _HELD_OUT_ONE_IN, 1, HELD_OUT_PER_CLASS)
        held_out = choose_holdout(train.labels, np.minimum(share, counts - 1))
        identity = DataIdentity(
            name=self.name,
            sha256=copy.contents.sha256,
            canonical=False,
            train_size=len(train.labels),
            train_size_with_holdout=len(train.labels) - len(held_out) if len(held_out) else 0,
            test_size=len(test.labels),
            title=title_from(place),
            class_names=copy.contents.class_names,
            image_shape=copy.contents.image_shape,
            preparation=copy.preparation,
        )
        return LabelledImages(train, test, held_out, identity), copy.notes
