"""What every release must keep: stored files open, and a seed computes what it did."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from audit import api
from audit.checks.verify.integrity import check_integrity
from audit.data.registry import DATASETS, OFFICIAL
from audit.store.archives import unpack
from audit.store.evidence import Evidence
from audit.store.side_files import WEIGHTS
from audit.store.store import Store
from audit.study.loading import load_protocol
from audit.study.resolution import resolve_study
from audit.version import NUMERICS_VERSION
from implementations.models import NETWORKS
from tests.data.synthetic import write_smallnorb
from tests.store import names

# Written by a real, interrupted run of the first release. Never regenerate it.
FORMAT_1 = Path(__file__).with_name("format_1")
FINISHED, UNFINISHED = "909be36ff91cf0fc6255", "ff5f06e69d2a72c2f7d5"

# When one of these fails, undo the change, or raise NUMERICS_VERSION and pin the new values.
PINNED = {
    1: {
        "study": "fa0f44b15495",
        "weights": {
            "mnist": -32.23388,
            "smallnorb": -6.73107,
            "multimnist": -30.83664,
            "capsnet": 40.65616,
        },
        "data": {"mnist": 12.1648, "smallnorb": 40.7909, "multimnist": -9.9377},
    }
}[NUMERICS_VERSION]


def fingerprint(*arrays):
    """Depends on every value and on its place."""
    return sum(np.ravel(array) @ np.cos(np.arange(np.size(array))) for array in arrays)


def test_released_names_are_all_still_there():
    released = json.loads(Path(__file__).with_name("released_names.json").read_text())
    assert not set(released["stored keys"]) - set(names.stored_keys())
    assert not set(released["flags"]) - set(names.flags())
    assert not set(released["python"]) - set(names.python_names())
    columns = list(names.columns(FORMAT_1 / "store"))
    assert columns[: len(released["columns"])] == released["columns"]


def test_a_format_1_store_opens_whole():
    integrity = check_integrity([Store(FORMAT_1 / "store")])
    assert (integrity.files, integrity.problems) == (7, [])
    table = api.load_results(FORMAT_1 / "store")
    rows = table[table.arm == "code"]
    assert dict(zip(rows.selection, rows.test_errors, strict=True)) == {
        "best-test": 76,
        "best-validation": 80,
        "last": 76,
    }
    path = FORMAT_1 / "store" / "records" / f"{FINISHED}.weights-300.npz"
    saved, weights = unpack(WEIGHTS, path, path)
    assert {p.name: p.shape for p in saved.trial.model.parameters()} == {
        name: array.shape for name, array in weights.items()
    }


@pytest.mark.slow
def test_a_format_1_protocol_resumes_its_format_1_checkpoint(tmp_path):
    store = shutil.copytree(FORMAT_1 / "store", tmp_path / "store")
    before = Evidence([store]).unfinished(UNFINISHED)
    summary = api.run(FORMAT_1 / "tiny.toml", store=store, backend="torch", quiet=True)
    assert (summary.already_stored, summary.finished) == (1, 1)
    after = Evidence([store]).record(UNFINISHED).value
    assert after.evaluations[:2] == before.evaluations[:2]
    assert after.provenance.environments[0] == before.provenance.environments[0]
    # Another processor rounds differently over the remaining steps.
    assert after.mean_train_loss == pytest.approx(0.740344, rel=5e-3)


def test_trials_keep_their_identity():
    assert resolve_study(load_protocol("mnist-discrepancies"), "standard").id == PINNED["study"]


@pytest.mark.parametrize("network", NETWORKS)
def test_a_seed_gives_the_same_initial_weights(network):
    weights = NETWORKS[network].initial_weights(3).values()
    assert fingerprint(*weights) == pytest.approx(PINNED["weights"][network], abs=1e-4)


@pytest.mark.parametrize("name", OFFICIAL)
def test_a_seed_gives_the_same_batches_and_views(name, tmp_path):
    dataset, folder = DATASETS[name], tmp_path if name == "smallnorb" else None
    write_smallnorb(tmp_path)
    dataset.prepare(folder)
    settings = dataset.settings_type(holdout=True, test_examples=10, validation_examples=5)
    pipeline = dataset.pipeline(folder, settings)
    views = (view.chunk(0)[0] for view in pipeline.views.values())
    assert fingerprint(next(pipeline.batches(3, 1, 16)).images, *views) == pytest.approx(
        PINNED["data"][name], abs=1e-2
    )


@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_initial_weights_have_their_stated_spread(network):
    weights = network.initial_weights(0)
    for parameter in network.parameters():
        values, start = weights[parameter.name], parameter.initialiser
        if start.distribution == "constant":
            assert (values == start.scale).all()
            continue
        deviation = start.scale / 3**0.5 if start.distribution == "uniform" else start.scale**0.5
        assert values.std() == pytest.approx(deviation, rel=3 / values.size**0.5)
        bound = start.scale if start.distribution == "uniform" else 2 * deviation / 0.87962566
        assert np.abs(values).max() <= np.float32(bound)


def test_fans_are_counted_as_keras_counts_them():
    scales = {p.name: p.initialiser.scale for p in NETWORKS["mnist"].parameters()}
    assert scales["stem.conv2.kernel"] == 2 / (3 * 3 * 32)
    assert scales["primary.kernel"] == pytest.approx((6 / (81 * 129)) ** 0.5)
    assert scales["routing.weights"] == 2 / (10 * 16 * 8)
    assert scales["decoder.layer3.kernel"] == 2 / (1024 + 784)
    scales = {p.name: p.initialiser.scale for p in NETWORKS["capsnet"].parameters()}
    assert scales["routing.weights"] == pytest.approx((6 / (9_216 + 184_320)) ** 0.5)
