"""The data sets that a protocol can name."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from audit import registry
from audit.data.images import UserImages
from audit.data.interface import Dataset
from audit.data.mnist.dataset import Mnist
from audit.data.names import Names

DATASETS: Mapping[str, Dataset[Any]] = {
    dataset.name: dataset for dataset in (Mnist(), *registry.datasets(), UserImages())
}
OFFICIAL: Mapping[str, Names] = {name: d.official for name, d in DATASETS.items() if d.official}
"""Those that are published data, and not a reader of the user's own."""


@cache
def default_settings(dataset: str) -> dict[str, Any]:
    return dict(DATASETS[dataset].settings_type().model_dump(mode="json"))
