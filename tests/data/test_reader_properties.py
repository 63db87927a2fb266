"""Valid files come back as written; damaged ones are read, or refused by name."""

import gzip
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from audit.capsnet.data.smallnorb import mat
from audit.data.mnist.folders import locate
from audit.data.mnist.formats import read_splits
from audit.data.registry import DATASETS
from audit.errors import InputError
from tests.data.synthetic import (
    IDX_NAMES,
    idx_bytes,
    mat_bytes,
    write_csv,
    write_idx,
    write_smallnorb,
)

pytestmark = pytest.mark.slow

repeatable = settings(deadline=None, derandomize=True, database=None, max_examples=60)
packings = st.sampled_from([bytes, gzip.compress])


@st.composite
def damaged(draw, content):
    """Mostly near either end, where the headers and indexes are."""
    size = len(content)
    near = st.integers(0, min(size, 160))
    start = draw(near | near.map(lambda back: size - back) | st.integers(0, size))
    patch = draw(st.binary(max_size=8))
    end = draw(st.sampled_from([start, start + len(patch), size]))
    return content[:start] + patch + content[end:]


def write_npz(directory):
    np.savez_compressed(directory / "mnist.npz", **write_idx(directory / "plain", 2, 2))


WRITERS = {
    "idx": ("mnist", lambda directory: write_idx(directory, 2, 2)),
    "gzipped idx": ("mnist", lambda directory: write_idx(directory, 2, 2, compress=True)),
    "npz": ("mnist", write_npz),
    "csv": ("mnist", lambda directory: write_csv(directory, write_idx(directory / "plain", 2, 2))),
    "mat": ("smallnorb", lambda directory: write_smallnorb(directory, 1, 1)),
    "gzipped mat": ("smallnorb", lambda directory: write_smallnorb(directory, 1, 1, compress=True)),
}


@pytest.mark.parametrize("kind", WRITERS)
@repeatable
@given(data=st.data())
def test_damage_gives_an_identity_or_one_line_that_names_the_file(kind, data):
    name, write = WRITERS[kind]
    with tempfile.TemporaryDirectory() as place:
        write(directory := Path(place))
        names = sorted(path.name for path in directory.iterdir() if path.is_file())
        path = directory / data.draw(st.sampled_from(names))
        path.write_bytes(data.draw(damaged(path.read_bytes())))
        try:
            outcome = DATASETS[name].identify(directory)
        except InputError as error:
            outcome = str(error)
    if isinstance(outcome, str):
        assert outcome.startswith(str(path))
        assert "\n" not in outcome
    elif kind != "csv":  # which does not say how many lines it has
        assert outcome.train_size == outcome.test_size == {"mnist": 2, "smallnorb": 1}[name]


@repeatable
@given(data=st.data(), count=st.integers(1, 5), pack=packings)
def test_idx_files_come_back_as_written(data, count, pack):
    images = data.draw(arrays(np.uint8, (count, 28, 28)))
    labels = data.draw(arrays(np.uint8, count, elements=st.integers(0, 9)))
    with tempfile.TemporaryDirectory() as place:
        for key, name in IDX_NAMES.items():
            Path(place, name).write_bytes(pack(idx_bytes(images if "x" in key else labels)))
        for split in read_splits(locate(Path(place))[0]):
            assert np.array_equal(split.images, images)
            assert np.array_equal(split.labels, labels)


@repeatable
@given(info=arrays("<i4", st.tuples(st.integers(1, 9), st.just(4))), pack=packings)
def test_matrices_come_back_as_written(info, pack):
    with tempfile.TemporaryDirectory() as place:
        Path(place, "info").write_bytes(pack(mat_bytes(info)))
        assert np.array_equal(mat.INFO.read(Path(place, "info")), info)
