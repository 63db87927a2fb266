import hashlib
import struct
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from audit.atomic import replacing
from audit.capsnet.data.smallnorb import mat, resized
from audit.data.cache import remembered_hash
from audit.data.registry import DATASETS
from audit.errors import AuditError, InputError
from tests.data.collect import pipeline, scored
from tests.data.synthetic import mat_bytes, smallnorb_path, write_smallnorb

NORB = DATASETS["smallnorb"]
IMAGES = np.zeros((5, 2, 96, 96), np.uint8)


@pytest.fixture
def folder(tmp_path):
    write_smallnorb(tmp_path / "norb", 5, 5)
    return tmp_path / "norb"


def test_absent_files_stand_for_the_official_ones_and_nothing_is_written(tmp_path):
    identity = NORB.identify(None)
    assert identity == NORB.identify(tmp_path / "new")
    assert identity.canonical
    assert (identity.train_size, identity.train_size_with_holdout) == (24_300, 19_440)
    assert not list(tmp_path.iterdir())


def test_identity_is_of_the_uncompressed_content(folder, tmp_path):
    write_smallnorb(tmp_path / "zipped", 5, 5, compress=True)
    write_smallnorb(tmp_path / "other", 5, 5, seed=1)
    assert NORB.identify(folder) == NORB.identify(tmp_path / "zipped")
    assert NORB.identify(folder).sha256 != NORB.identify(tmp_path / "other").sha256
    assert not NORB.identify(folder).canonical
    path = smallnorb_path(folder, "train_dat")
    assert mat.IMAGES.sha256(path) == hashlib.sha256(path.read_bytes()).hexdigest()


BAD_FILES = {
    "type": ("train_dat", mat_bytes(IMAGES.astype("<i4")), "not a smallNORB matrix of uint8"),
    "short": ("test_dat", mat_bytes(IMAGES)[:-1], "truncated"),
    "long": ("test_dat", mat_bytes(IMAGES) + b"\0", "more data than its header"),
    "shape": ("train_dat", mat_bytes(IMAGES[:, :1]), "expected N × 2 × 96 × 96"),
    "count": ("train_dat", mat_bytes(IMAGES[1:]), "4 examples, but there are 5 labels"),
    "info count": ("train_info", mat_bytes(np.zeros((6, 4), "<i4")), "6 examples"),
    "absurd": ("test_cat", struct.pack("<5i", 0x1E3D4C54, 1, 2**31 - 1, 1, 1), "1 to 250,000"),
    "label": ("test_cat", mat_bytes(np.full(5, 5, "<i4")), "has the label 5; expected 0 to 4"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(case, folder):
    key, content, fault = BAD_FILES[case]
    smallnorb_path(folder, key).write_bytes(content)
    with pytest.raises(InputError, match=fault) as caught:
        NORB.identify(folder)
    assert str(caught.value).startswith(f"{smallnorb_path(folder, key)}: ")


def test_a_file_is_not_a_folder(folder):
    with pytest.raises(InputError, match="is not a directory"):
        NORB.identify(smallnorb_path(folder, "test_cat"))


@pytest.mark.parametrize("action", [NORB.identify, NORB.prepare])
def test_other_data_is_never_completed_with_official_files(action, folder):
    smallnorb_path(folder, "test_dat").unlink()
    with pytest.raises(InputError, match=r"lacks \S+testing-dat.mat .* not the official file"):
        action(folder)


def test_a_hash_is_remembered_until_the_file_changes(tmp_path, cache):
    path, compute = tmp_path / "large", Mock(side_effect=["a" * 64, "b" * 64, "c" * 64])
    path.write_bytes(bytes(1 << 20))
    assert remembered_hash(path, compute) == remembered_hash(path, compute) == "a" * 64
    next((cache / "hashes").iterdir()).write_bytes(b"\xff")
    assert remembered_hash(path, compute) == "b" * 64
    path.write_bytes(bytes(1 << 21))
    assert remembered_hash(path, compute) == "c" * 64


def test_one_copy_of_each_split_serves_all_callers_and_settings(folder, monkeypatch):
    before = sorted(folder.iterdir())
    monkeypatch.setattr(resized, "_build", build := Mock(wraps=resized._build))
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(NORB.prepare, [folder] * 4))
    for level in ("per-split", "per-image", "training-split"):
        pipeline("smallnorb", folder, standardisation=level)
    assert build.call_count == 2
    assert sorted(folder.iterdir()) == before


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("pixels", lambda content: content[:100]),
        ("pixels", lambda content: content[::-1]),
        ("json", lambda content: b"{"),
        ("json", lambda content: content.replace(b'"mean":[', b'"mean":[1')),
    ],
)
def test_a_damaged_copy_is_rebuilt(suffix, damage, folder, cache):
    expected, _ = scored(pipeline("smallnorb", folder).views["test"])
    paths = list(cache.rglob(f"*.{suffix}"))
    assert len(paths) == 2
    for path in paths:
        path.write_bytes(damage(path.read_bytes()))
        path.with_name(f".{path.name}.left-by-a-crash.partial").touch()
    assert np.array_equal(scored(pipeline("smallnorb", folder).views["test"])[0], expected)
    assert not list(cache.rglob("*.partial"))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    with pytest.raises(TypeError), replacing(path) as file:
        file.writelines([b"new", None])
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"old"]


def test_an_unusable_cache_is_explained(folder, cache):
    cache.touch()
    with pytest.raises(AuditError, match="set AUDIT_CACHE_DIR to a writable folder"):
        NORB.prepare(folder)
