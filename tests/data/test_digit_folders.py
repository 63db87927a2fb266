"""Folders as downloads and tools leave them."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from audit.cli import main
from audit.data.mnist.folders import BUNDLED
from audit.data.registry import DATASETS
from tests.data.synthetic import IDX_NAMES, write_csv, write_idx, write_qmnist, write_smallnorb
from tests.data.test_digit_files import identify, refusal
from tests.words import says

MNIST = DATASETS["mnist"]


@pytest.fixture
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return write_idx(folder), identify(folder)


def nest(folder, rename=str):
    for path in list(folder.iterdir()):
        content = path.read_bytes()
        path.unlink()
        path.mkdir()
        (path / rename(path.name)).write_bytes(content)


@pytest.mark.parametrize("rename", [str, str.upper, lambda name: name.replace("-idx", ".idx")])
def test_files_in_folders_of_their_own_name_are_read(tmp_path, clean, rename):
    write_idx(tmp_path)
    nest(tmp_path, rename)
    assert identify(tmp_path) == identify(MNIST.files(tmp_path)[2]) == clean[1]


def test_smallnorb_is_found_in_such_folders_too(tmp_path):
    write_smallnorb(folder := tmp_path / "norb", 2, 2)
    expected = DATASETS["smallnorb"].identify(folder)
    nest(folder)
    assert DATASETS["smallnorb"].identify(folder) == expected
    assert set(DATASETS["smallnorb"].files(folder)) == set(folder.glob("*/*"))


def test_an_archive_may_be_named_itself(tmp_path, clean):
    write_idx(tmp_path, seed=1)
    for name in ("mnist.npz", "mine.npz"):
        np.savez(tmp_path / name, **clean[0])
        assert identify(tmp_path / name) == clean[1]


@pytest.mark.parametrize("half", ["MNIST/raw", "raw", ""])
def test_half_a_download_is_refused_though_other_data_is_there(tmp_path, half):
    write_idx(tmp_path / "FashionMNIST/raw", seed=1)
    write_idx(tmp_path / half)
    (tmp_path / half / IDX_NAMES["x_test"]).unlink()
    assert says(refusal(tmp_path), f"{tmp_path / half} … lacks t10k-im")


def test_a_download_that_has_only_begun_is_not_passed_over(tmp_path):
    write_idx(tmp_path / "FashionMNIST/raw")
    (tmp_path / "mnist.npz.crdownload").touch()
    assert "it lacks mnist.npz" in refusal(tmp_path)
    (tmp_path / "mnist.npz.crdownload").unlink()
    (tmp_path / "MNIST/raw").mkdir(parents=True)
    assert "holds no MNIST data" in refusal(tmp_path)


@pytest.mark.parametrize(("folder", "compress"), [("FashionMNIST/raw", True), ("", False)])
def test_two_data_sets_are_refused_until_one_is_chosen(tmp_path, clean, folder, compress):
    np.savez(tmp_path / "mnist.npz", **clean[0])
    write_idx(tmp_path / folder, seed=1, compress=compress)
    other = next((tmp_path / folder).glob("train-images*"))
    assert all(word in refusal(tmp_path) for word in ("ambiguous", "mnist.npz", str(other)))
    assert identify(tmp_path / "mnist.npz") == clean[1] != identify(other)


def test_copies_may_lie_side_by_side_only_while_they_agree(tmp_path, clean):
    write_idx(tmp_path)
    write_idx(tmp_path, compress=True)
    write_csv(tmp_path, clean[0])
    (tmp_path / "._mnist_train.csv").touch()
    (tmp_path / "train.csv").touch()
    assert identify(tmp_path) == clean[1]
    write_idx(tmp_path, compress=True, seed=1)
    assert "ambiguous" in refusal(tmp_path)


def test_in_torchvisions_root_mnist_is_meant(tmp_path, clean):
    write_idx(tmp_path / "MNIST/raw")
    write_idx(tmp_path / "FashionMNIST/raw", seed=1)
    assert identify(tmp_path) == clean[1]


def test_qmnist_is_read_and_its_test_files_are_enough(tmp_path, clean):
    write_qmnist(tmp_path, clean[0], ["test"])
    assert [path.parent for path in MNIST.files(tmp_path)] == [BUNDLED, BUNDLED, tmp_path, tmp_path]
    write_qmnist(tmp_path, clean[0], ["train"])
    assert identify(tmp_path) == clean[1]
    assert MNIST.test_parts(tmp_path, MNIST.settings_type()) == {}
    (tmp_path / "qmnist-train-labels-idx2-int.gz").unlink()
    assert "it lacks qmnist-train-labels-idx2-int" in refusal(tmp_path)


def test_plan_and_run_name_the_files(tmp_path, clean):
    np.savez(archive := tmp_path / "mine.npz", **clean[0])
    options = ["--protocol", "mnist-discrepancies", "--store", str(tmp_path / "runs")]

    def output(verb, *more):
        return CliRunner().invoke(main, [verb, *options, *more], catch_exceptions=False).output

    assert "data: the official MNIST files in the package\n" in output("plan")
    options += ["--data-dir", str(archive)]
    assert f"data: {archive}\n" in output("plan")
    assert json.loads(output("plan", "--json"))["data_files"] == [str(archive)]
    assert f"data: {archive}\n" in output("run", "--time-limit", "0.001s")
