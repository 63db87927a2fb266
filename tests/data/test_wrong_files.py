"""Every reader calls a wrong file what it is."""

import bz2
import gzip
import io
import lzma
import pickle
import tarfile
import zipfile

import numpy as np
import pytest

from audit.capsnet.weights.reading import load_weights
from audit.data.registry import DATASETS
from audit.errors import InputError
from tests.data.synthetic import IDX_NAMES, smallnorb_path, write_idx, write_smallnorb


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "content")
    return content.getvalue()


def saved(save):
    save(content := io.BytesIO(), np.arange(1000))
    return content.getvalue()


FILES = {
    "empty. Download": b"",
    "zeros at its start": bytes(5000),
    "a web page. Download": b"\n<!DOCTYPE html><title>Virus scan warning</title>",
    "inside it is a web page": gzip.compress(b"<html>"),
    "a Git LFS pointer. Run `git lfs pull`": b"version https://git-lfs.github.com/spec/v1\n",
    "gzipped twice. Unzip": gzip.compress(gzip.compress(b"content")),
    "XZ Archive file'. Unpack": lzma.compress(b"content"),
    "bzip2 compressed archive'. Unpack": bz2.compress(b"content"),
    "inside it is a file of the type 'Tape Archive": gzip.compress(tarfile.TarInfo("a").tobuf()),
    "Portable Document Format file'. Check": b"%PDF-1.7",
    "a zip archive. Unpack": zipped("data/train-images-idx3-ubyte"),
    "cut short or damaged. Download": saved(np.savez)[:-100],
    "a single NumPy array": saved(np.save),
    "a Python pickle": pickle.dumps([1]),
    "a TorchScript program": zipped("net/data.pkl", "net/constants.pkl"),
    "a whole Keras model": zipped("config.json", "model.weights.h5"),
    "it begins with b'BM": b"BMI,age",
    "it begins with b'404: Not Found'": b"404: Not Found",
}


def idx(folder):
    write_idx(folder, 2, 2)
    return folder / IDX_NAMES["x_train"], lambda: DATASETS["mnist"].identify(folder)


def npz(folder):
    return folder / "mnist.npz", lambda: DATASETS["mnist"].identify(folder)


def mat(folder):
    write_smallnorb(folder, 1, 1)
    return smallnorb_path(folder, "train_dat"), lambda: DATASETS["smallnorb"].identify(folder)


def weights(folder):
    return folder / "w.h5", lambda: load_weights(folder / "w.h5", "mnist")


@pytest.mark.parametrize("reader", [idx, npz, mat, weights])
@pytest.mark.parametrize("message", FILES)
def test_a_wrong_file_is_called_what_it_is(tmp_path, reader, message):
    path, read = reader(tmp_path)
    path.write_bytes(FILES[message])
    with pytest.raises(InputError) as caught:
        read()
    assert str(caught.value).startswith(f"{path}: not ")
    assert message in str(caught.value).removeprefix(str(path))
