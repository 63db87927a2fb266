"""Model descriptions: plain, hashable values from which any backend builds a network."""

from collections.abc import Iterable
from typing import get_args

from implementations.models.capsnet import CAPSNET, CapsNetDescription
from implementations.models.efficient_capsnet import (
    MNIST,
    MULTIMNIST,
    SMALLNORB,
    Convolution,
    EfficientCapsNetDescription,
)
from implementations.models.user_network import UserNetworkDescription

Description = EfficientCapsNetDescription | CapsNetDescription | UserNetworkDescription

# The four networks of the authors' repository.
NETWORKS: dict[str, Description] = {
    "mnist": MNIST,
    "smallnorb": SMALLNORB,
    "multimnist": MULTIMNIST,
    "capsnet": CAPSNET,
}


def listed(description: Description) -> Description:
    """Refuses a subclass, which would be stored, named and built as its parent."""
    if type(description) not in get_args(Description):
        raise ValueError(
            f"{type(description).__name__} would be taken for {description.title}; give it a "
            "`kind` of its own and add it to `implementations.models.Description`, or write "
            "the change as FILE.py:NAME"
        )
    return description


def closest_network(description: Description, among: Iterable[str] = NETWORKS) -> str:
    """The name of the authors' network that is most like it: in kind first, then in task."""

    def traits(model: Description) -> tuple[object, ...]:
        return model.kind, model.image_shape, model.classes, model.objects, model.decoder

    def likeness(name: str) -> list[bool]:
        return [a == b for a, b in zip(traits(description), traits(NETWORKS[name]), strict=True)]

    return max(among, key=likeness)


def sized_like(description: Description) -> Description:
    """For estimates of time and memory. A user's own network is guessed to be as large as ours."""
    unknown = isinstance(description, UserNetworkDescription)
    return NETWORKS[closest_network(description)] if unknown else description


__all__ = [
    "CAPSNET",
    "MNIST",
    "MULTIMNIST",
    "NETWORKS",
    "SMALLNORB",
    "CapsNetDescription",
    "Convolution",
    "Description",
    "EfficientCapsNetDescription",
    "UserNetworkDescription",
    "closest_network",
    "listed",
    "sized_like",
]
