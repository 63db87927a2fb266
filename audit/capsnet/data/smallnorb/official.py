"""The names and hashes of the official smallNORB files that are needed."""

from typing import NamedTuple

URL = "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/"
EXAMPLES = 24_300
"""In each split: five toys of each class."""
TOYS = 5

_TRAINING = "smallnorb-5x46789x9x18x6x2x96x96-training"
_TESTING = "smallnorb-5x01235x9x18x6x2x96x96-testing"
TRAIN_LABELS = f"{_TRAINING}-cat.mat"
TRAIN_INFO = f"{_TRAINING}-info.mat"
TRAIN_IMAGES = f"{_TRAINING}-dat.mat"
TEST_LABELS = f"{_TESTING}-cat.mat"
TEST_IMAGES = f"{_TESTING}-dat.mat"


class Hashes(NamedTuple):
    plain: str
    gzipped: str


# Small files first, so that a bad connection shows early.
HASHES = {
    TRAIN_LABELS: Hashes(
        "591ed90c090cb6724593e8de28180bd602095ee8ec82bd1a5ca30b488cd1d06e",
        "2784e542c1922060691090952b6cd6278879a216c90f81476f0f00256d42cdaa",
    ),
    TRAIN_INFO: Hashes(
        "6b4075d3800ba0c6fa8c46a02f672572abe7b93f7ed82fb7668354a99ef03306",
        "de7eb932ebe7a4ee16217fead60660d0eb3d23632c2f4d1c51f88c501c17bf32",
    ),
    TRAIN_IMAGES: Hashes(
        "4813bf104d229583fea8ed57fdc3e9258c927b8dfb43d75412e854a7a9588067",
        "5ffd6272a07d32695ee1082a26a41a93a37aab8c28da047f8c34ed348d214873",
    ),
    TEST_LABELS: Hashes(
        "591ed90c090cb6724593e8de28180bd602095ee8ec82bd1a5ca30b488cd1d06e",
        "ecaf6d5bb8c3bc5eab9cf0258f6d2198dd474e016e374836fc097f2e5ff509ff",
    ),
    TEST_IMAGES: Hashes(
        "2b1de646c57ffdc259b8fb973a6453e90915248a8fdb4d9df948786bdae72b34",
        "cf7104eed3e51174d2f65b66d1e5878b9da233b886f161b0d88f4510ba2c7474",
    ),
}
