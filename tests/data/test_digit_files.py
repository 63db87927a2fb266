import gzip
import io
import struct
import zipfile

import numpy as np
import pytest

from audit.data.registry import DATASETS
from audit.errors import InputError
from tests.data.synthetic import IDX_NAMES, idx_bytes, write_idx

identify = DATASETS["mnist"].identify
IMAGES = np.ones((60, 28, 28), np.uint8)
VALID = idx_bytes(IMAGES)


def refusal(directory):
    with pytest.raises(InputError) as caught:
        identify(directory)
    return str(caught.value)


@pytest.mark.parametrize("folder", ["", "MNIST/raw", "FashionMNIST/raw"])
@pytest.mark.parametrize("spelling", ["-idx", ".idx"])
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_idx_layout_has_one_identity(folder, spelling, suffix, pack, tmp_path):
    arrays = write_idx(tmp_path / "plain", 10, 10)
    place = tmp_path / "other" / folder
    place.mkdir(parents=True)
    for key, name in IDX_NAMES.items():
        path = place / (name.replace("-idx", spelling) + suffix)
        path.write_bytes(pack(idx_bytes(arrays[key])))
    assert identify(tmp_path / "other") == identify(tmp_path / "plain")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_keras_archives_have_the_same_identity(save, tmp_path):
    arrays = write_idx(tmp_path / "plain")
    arrays["y_train"] = arrays["y_train"].astype(">i8")
    arrays["x_test"] = np.asfortranarray(arrays["x_test"])
    save(tmp_path / "mnist.npz", **arrays)
    assert identify(tmp_path) == identify(tmp_path / "plain")


def test_other_data_is_not_canonical_and_one_pixel_changes_its_hash(tmp_path):
    arrays = write_idx(tmp_path)
    before = identify(tmp_path)
    arrays["x_test"][-1, -1, -1] += 1
    (tmp_path / IDX_NAMES["x_test"]).write_bytes(gzip.compress(idx_bytes(arrays["x_test"])))
    assert (before.canonical, before.train_size, before.test_size) == (False, 60, 30)
    assert identify(tmp_path).sha256 != before.sha256


def test_missing_files_are_named(tmp_path):
    assert "is not a directory" in refusal(tmp_path / "absent")
    assert all(name in refusal(tmp_path) for name in [*IDX_NAMES.values(), "mnist.npz", "raw"])
    write_idx(tmp_path)
    (tmp_path / IDX_NAMES["y_test"]).unlink()
    assert [name for name in IDX_NAMES.values() if name in refusal(tmp_path)] == [
        IDX_NAMES["y_test"]
    ]


BAD_IDX = {
    "empty": ("x_train", b"", "not an IDX file"),
    "web page": ("x_train", b"<html>Not found</html>", "not an IDX file"),
    "short header": ("x_train", VALID[:9], "truncated"),
    "short": ("x_train", VALID[:-1], "truncated"),
    "short gzip": ("x_train", gzip.compress(VALID)[:-9], "cannot be read"),
    "long": ("x_train", VALID + b"\0", "more data than its header"),
    # The damaged end is never reached, which shows that the surplus is not unzipped.
    "bomb": ("x_train", gzip.compress(VALID + bytes(1 << 22))[:-9], "more data than its header"),
    "absurd": ("x_train", struct.pack(">4I", 0x803, 2**32 - 1, 28, 28), "1 to 500,000"),
    "no examples": ("y_train", struct.pack(">2I", 0x801, 0), "declares 0 examples"),
    "shape": ("x_train", idx_bytes(IMAGES[:, 1:]), "60 × 27 × 28; expected N × 28 × 28"),
    "swapped": ("y_train", VALID, "expected N"),
    "count": ("x_train", idx_bytes(IMAGES[1:]), "59 examples, but there are 60 labels"),
    "label": ("y_test", idx_bytes(np.arange(30, dtype="u1")), "example 10 has the label 10"),
}


@pytest.mark.parametrize("case", BAD_IDX)
def test_a_bad_idx_file_is_named_with_its_fault(case, tmp_path):
    key, content, fault = BAD_IDX[case]
    write_idx(tmp_path)
    (tmp_path / IDX_NAMES[key]).write_bytes(content)
    assert refusal(tmp_path).startswith(f"{tmp_path / IDX_NAMES[key]}: ")
    assert fault in refusal(tmp_path)


@pytest.mark.parametrize(
    ("key", "array", "fault"),
    [
        ("x_train", IMAGES / 255, "pixels must be uint8"),
        ("y_train", np.array([{}] * 60), "has the type object"),
        ("y_train", np.full(60, -1), "has the label -1"),
        ("x_test", None, "is missing"),
    ],
)
def test_a_bad_array_is_named_with_its_fault(key, array, fault, tmp_path):
    arrays = write_idx(tmp_path / "plain") | {key: array}
    np.savez(tmp_path / "mnist.npz", **{k: v for k, v in arrays.items() if v is not None})
    assert f"mnist.npz, array {key}: " in refusal(tmp_path)
    assert fault in refusal(tmp_path)


def test_an_absurd_array_header_allocates_nothing(tmp_path):
    header = io.BytesIO()
    description = {"descr": "|u1", "fortran_order": False, "shape": (10**15,)}
    np.lib.format.write_array_header_1_0(header, description)
    with zipfile.ZipFile(tmp_path / "mnist.npz", "w") as archive:
        archive.writestr("y_train.npy", header.getvalue())
    assert "1 to 500,000" in refusal(tmp_path)
