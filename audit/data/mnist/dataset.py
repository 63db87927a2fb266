"""MNIST: one digit an image."""

from pathlib import Path

import numpy as np

from audit.data.interface import DataIdentity, Dataset, Pipeline
from audit.data.mnist.source import (
    DigitSettings,
    digit_paths,
    identify_digits,
    load_digits,
    qmnist_parts,
)
from audit.data.names import Names
from audit.data.sampling import Indices, scored_sample
from audit.data.single_images import SingleImagePipeline, SingleImageSettings


class MnistSettings(DigitSettings, SingleImageSettings):
    pass


class Mnist(Dataset[MnistSettings]):
    name = "mnist"
    official = Names("MNIST", tuple("0123456789"))
    settings_type = MnistSettings

    def identify(self, directory: Path | None) -> DataIdentity:
        return identify_digits(directory)

    def files(self, directory: Path | None) -> tuple[Path, ...]:
        return digit_paths(directory)

    def test_parts(self, directory: Path | None, settings: MnistSettings) -> dict[str, Indices]:
        everything = np.arange(self.identify(directory).test_size)
        tested = scored_sample(everything, settings.test_examples, "test")
        parts = qmnist_parts(directory).items()
        return {title: np.flatnonzero(np.isin(tested, part)) for title, part in parts}

    def pipeline(self, directory: Path | None, settings: MnistSettings) -> Pipeline:
        return SingleImagePipeline(load_digits(directory), settings)
