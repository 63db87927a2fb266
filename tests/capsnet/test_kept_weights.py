"""The probes, on the files that real full-length trials leave."""

from pathlib import Path

import pytest

from audit import api
from audit.analysis.selection import select
from audit.capsnet.weights.reading import load_weights
from audit.store.archives import unpack, unpack_arrays
from audit.store.evidence import Evidence
from audit.store.record import RECORD
from audit.store.side_files import WEIGHTS, model_name
from tests.capsnet.commands import audit_json, worker
from tests.runner.harness import FULL_LENGTH

pytestmark = pytest.mark.slow

FORMAT_1 = Path(__file__).parents[1] / "store" / "format_1" / "store"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """By seed: the evaluation that the holdout chose, and the model's file."""
    worker()
    folder = tmp_path_factory.mktemp("kept")
    (folder / "full.toml").write_text(FULL_LENGTH)
    api.run(folder / "full.toml", arms=["holdout"], backend="torch", jobs=1, store=folder)
    kept = {}
    for found in Evidence([folder]).all(RECORD):
        chosen = select(found.value.evaluations, "best-validation")
        path = found.store.attachment_path(RECORD, found.key, model_name(chosen.step))
        kept[found.value.trial.seed] = chosen, path
    return kept


@pytest.mark.parametrize("seed", [0, 1])
def test_only_seed_0_has_a_decoder_and_every_probe_takes_either(models, seed, tmp_path):
    chosen, path = models[seed]
    names = unpack(WEIGHTS, path, path)[1]
    assert any(name.startswith("decoder.") for name in names) == (seed == 0)
    scored = audit_json("evaluate", path, tmp_path, "--examples", 300)
    assert (scored["errors"], scored["weights"]["step"]) == (
        chosen.views["test"].missed,
        chosen.step,
    )
    assert audit_json("equivariance", path, tmp_path, "--examples", 3)["examples"] == 3
    inspected = audit_json("inspect", path, tmp_path, "--examples", 200)
    assert (inspected["decoder_error"] is not None) == (seed == 0)
    api.report(tmp_path / "out", tmp_path)
    assert (tmp_path / "out" / "capsules.html").exists()


def test_a_checkpoint_is_scored_even_by_a_name_that_is_gone(tmp_path):
    (path,) = (FORMAT_1 / "checkpoints").iterdir()
    step = Evidence([FORMAT_1]).unfinished(path.stem).steps_done
    scored = audit_json("evaluate", path, tmp_path, "--examples", 200)
    assert scored["weights"]["step"] == step
    state = unpack_arrays(path, path)
    assert all(
        (state[f"weights/{name}"] == a).all() for name, a in load_weights(path).arrays.items()
    )
    gone = path.with_name(f"{path.stem}.1-0.npz")
    assert audit_json("evaluate", gone, tmp_path, "--examples", 200) == scored
