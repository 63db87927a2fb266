"""The published report follows from the published records, which every release must open."""

import json
from pathlib import Path

import pytest

from audit import api
from audit.capsnet.weights.packaging import packaged_files
from audit.checks.verify.integrity import check_integrity
from audit.store.agreement import disagreement
from audit.store.evidence import Evidence
from audit.store.publishing import PUBLISHED_BYTES, published_bytes
from audit.store.store import Store
from implementations.model_file import PACKAGED
from tests.capsnet.commands import audit_json
from tests.capsnet.packaged import recorded_outcome
from tests.report.made_up import study
from tests.report.reading import broken_links, linked_numbers, misleading_links, unfit_exports

REPORTS = Path(__file__).parents[1] / "reports"
EVIDENCE, PUBLISHED = REPORTS / "evidence", REPORTS / "published"


def assert_same(found, published, place):
    """Other releases of SciPy and NumPy may differ in the last digits."""
    if isinstance(published, dict):
        assert found.keys() == published.keys(), place
        for key, value in published.items():
            assert_same(found[key], value, f"{place}.{key}")
    elif isinstance(published, list):
        assert len(found) == len(published), place
        for index, value in enumerate(published):
            assert_same(found[index], value, f"{place}[{index}]")
    elif isinstance(published, float):
        assert found == pytest.approx(published, rel=1e-7), place
    else:
        assert found == published, place


@pytest.mark.slow
def test_the_published_numbers_follow_from_the_published_records(tmp_path):
    """After changing the records or the report, run `make publish`."""
    api.report(tmp_path, EVIDENCE)
    found, published = (
        json.loads((f / "results.json").read_bytes()) for f in (tmp_path, PUBLISHED)
    )
    assert published["studies"]
    assert_same(found, published, "results")
    assert linked_numbers(tmp_path)
    assert misleading_links(tmp_path) + broken_links(tmp_path) + unfit_exports(tmp_path) == []
    for name in ("trials.csv", "README.md", "appendix.md"):
        assert (tmp_path / name).read_bytes() == (PUBLISHED / name).read_bytes(), name


def test_the_evidence_is_sound_and_small():
    integrity = check_integrity([Store(EVIDENCE)])
    assert integrity.files
    assert not integrity.problems
    assert 0 < published_bytes(EVIDENCE) <= PUBLISHED_BYTES


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "tensorflow"])
def test_the_packaged_model_is_the_published_trials_and_makes_its_errors(backend, tmp_path):
    for path, content in packaged_files([EVIDENCE]).items():
        assert path.read_bytes() == content, path
    recorded = recorded_outcome().missed
    assert audit_json("evaluate", PACKAGED, tmp_path, "--backend", backend)["errors"] == recorded


@pytest.mark.parametrize(
    ("arm", "agreeing"),
    [("other-backend", 30), ("routing_scale=sqrt8", 0), ("stop_gradient=on", 0)],
)
def test_rounding_passes_for_a_replication_and_a_fault_in_the_network_does_not(arm, agreeing):
    """The other framework differs by rounding alone. The other arms stand for planted faults."""
    arms, evidence = study().arms, Evidence([EVIDENCE])
    pairs = (
        [evidence.record(arms[name].trial.with_seed(seed).id).value for name in ("code", arm)]
        for seed in range(30)
    )
    assert sum(disagreement(*pair) is None for pair in pairs) == agreeing
