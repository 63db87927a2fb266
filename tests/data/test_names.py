"""Every data set has a name of its own, and what is stored needs no reader to be reported."""

import json

import numpy as np
import pytest

from audit import api
from audit.checks.verify.integrity import check_integrity
from audit.data.mnist import source as digits
from audit.data.names import storable
from audit.data.registry import DATASETS
from audit.schema import content_hash
from audit.store.archives import unpack_arrays
from audit.store.evidence import Evidence
from audit.store.manifest import MANIFEST, Manifest
from audit.store.record import RECORD, Record
from audit.store.side_files import pack_scores, read_scores
from audit.store.store import Store
from audit.study.loading import load_protocol
from audit.study.resolution import resolve_study
from audit.study.study import Study
from tests.data.synthetic import write_idx, write_qmnist, write_smallnorb
from tests.store.test_promises import FINISHED, FORMAT_1

identify = DATASETS["mnist"].identify


@pytest.mark.parametrize(
    ("folder", "given", "title"),
    [
        ("kuzushiji", "kuzushiji", "kuzushiji"),
        ("torch/FashionMNIST/raw", "torch", "FashionMNIST"),
        ("数字/data", "数字/data", "数字"),
    ],
)
def test_other_digits_are_called_after_their_folder(tmp_path, folder, given, title):
    write_idx(tmp_path / folder)
    data = identify(tmp_path / given)
    assert data.label == f"{title} (user's data {data.sha256[:8]})"
    assert DATASETS["multimnist"].identify(tmp_path / given).title == f"pairs from {title}"
    study = resolve_study(load_protocol("mnist-ablations"), data_dir=tmp_path / given)
    assert study.title == f"{data.label}: ablations"


def test_files_that_say_what_they_are_give_the_name(tmp_path):
    np.savez(tmp_path / "Letters.npz", **(arrays := write_idx(tmp_path / "idx")))
    write_qmnist(tmp_path / "downloads", arrays)
    write_smallnorb(tmp_path / "toys", 2, 2)
    assert identify(tmp_path / "Letters.npz").title == "Letters"
    assert identify(tmp_path / "downloads").title == "QMNIST"
    assert DATASETS["smallnorb"].identify(tmp_path / "toys").title == "toys"


def test_two_sets_in_folders_of_one_name_are_told_apart(tmp_path):
    for seed in (0, 1):
        write_idx(tmp_path / str(seed) / "MNIST", seed=seed)
    labels = {identify(place).label for place in (None, *tmp_path.glob("*/MNIST"))}
    assert len(labels) == 3


def test_fashion_mnist_is_known_by_its_labels(tmp_path, monkeypatch):
    arrays = write_idx(tmp_path)
    hashes = tuple(digits._idx_hash(arrays[name]) for name in ("y_train", "y_test"))
    monkeypatch.setattr(digits, "_FASHION_LABELS", hashes)
    data = identify(tmp_path)
    assert (data.title, data.class_name(9), data.canonical) == (
        "Fashion-MNIST",
        "Ankle boot",
        False,
    )


def test_a_name_is_one_line_of_text():
    assert storable("cafe\u0301\n\udcff") == "café\\n\\xff"


def test_a_large_label_is_stored_as_it_is():
    packed = pack_scores({("test", 1): np.zeros((2, 301))}, {"test": np.array([[300], [7]])})
    _, labels = read_scores(unpack_arrays(packed, "scores"), "test", 1)
    assert labels.ravel().tolist() == [300, 7]


def test_a_store_on_a_data_set_that_this_release_lacks_is_read_whole(tmp_path):
    old = Evidence([FORMAT_1 / "store"])

    def elsewhere(value):
        """As a release with one more data set, which has one more setting, would write it."""
        text = value.model_dump_json().replace('"mnist"', '"birds"').replace('"MNIST"', '"Birds"')
        return json.loads(text.replace('"pixel_scale"', '"wingspan"'))

    study = Study.model_validate(elsewhere(old.manifests()[0].study))
    record = Record.model_validate(elsewhere(old.record(FINISHED).value))
    identity = record.trial.model_dump(mode="json", exclude_defaults=True)
    del identity["data_defaults"]
    identity["model"]["kind"] = "efficient-capsnet"
    known = old.record(FINISHED).value.trial.data_settings
    key = content_hash(identity | {"data": known.model_dump(exclude_defaults=True)})[:20]
    manifest = Manifest(study=study, trials={"code": {record.trial.seed: key}})
    store = Store(tmp_path / "store")
    store.write(MANIFEST, manifest.key, manifest)
    store.write(RECORD, key, record)

    assert check_integrity([store]).problems == []
    assert set(api.load_results(store.root).data_name) == {"Birds"}
    api.report(tmp_path / "report", store.root)
    assert "Birds" in (tmp_path / "report" / "index.html").read_text()
