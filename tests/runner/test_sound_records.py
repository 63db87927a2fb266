"""What happens to sound records when the files around them are wrong."""

import json
import shutil

import pytest

from audit.schema import content_hash
from audit.store.evidence import Evidence
from audit.store.locations import PUBLISHED_STORE
from audit.store.manifest import MANIFEST
from audit.store.record import RECORD
from audit.store.saving import save_record
from audit.store.store import Store
from tests.runner.harness import TINY
from tests.words import says

pytestmark = pytest.mark.slow


def contents(work, pattern):
    return [path.read_bytes() for path in work.files(pattern)]


def report(work, *stores):
    """Its warnings, and its results."""
    result = work.audit("report", "--out", "out", *stores)
    return result.stderr, json.loads((work.folder / "out" / "results.json").read_text())


@pytest.mark.parametrize(("name", "content"), [("scores", None), ("weights-40", b"another's")])
def test_a_bad_side_file_replaces_no_record_until_asked(stored, undisturbed, name, content):
    path = stored.files(f"records/*.{name}.npz")[0]
    path.write_bytes(content) if content else path.unlink()
    before = contents(stored, "records/*.json")
    result = stored.run()
    assert "4 already stored" in result.stdout
    assert path.name in result.stderr
    assert "--repair" in result.stderr
    assert contents(stored, "records/*.json") == before

    assert "1 finished, 3 already stored" in stored.run("--repair").stdout
    (kept,) = contents(stored, "replaced/*/records/*.json")
    assert kept in before
    assert contents(stored, "replaced/*/records/*.weights-*") == [content] or not content
    assert stored.results() == undisturbed.results()
    stored.audit("verify", "--sample", 0)


def test_a_protocol_that_comes_to_want_scores_replaces_no_record(work):
    work.protocol(TINY.replace('keep = ["scores"]', ""))
    work.run("--trials", 1)
    work.protocol(TINY)
    result = work.run("--trials", 1)
    assert "2 already stored" in result.stdout
    assert says(result.stderr, "holdout seed 0: … without … scores")


def test_a_record_that_arrives_during_training_stands(stored):
    store, record = Store(stored.folder / "runs"), stored.records()[0]
    later = record.model_copy(update={"mean_train_loss": 0.5})
    aside = save_record(store, later, {}, replace=False)
    assert store.read(RECORD, record.trial.id).value == record
    assert Evidence([aside]).record(record.trial.id).value == later


def test_a_manifest_that_counts_one_record_many_times_is_refused(stored):
    store = Store(stored.folder / "runs")
    (key,) = store.keys(MANIFEST)
    manifest = store.read(MANIFEST, key).value
    trials = {"code": dict.fromkeys(range(30), manifest.trials["code"][0])}
    store.write(MANIFEST, key, manifest.model_copy(update={"trials": trials}))
    warnings, results = report(stored)
    assert says(warnings, f"{key}.json: … changed")
    assert results["studies"] == []
    assert key in stored.audit("verify", "--sample", 0, expect=1).stdout
    assert "4 already stored" in stored.run().stdout
    stored.audit("verify", "--sample", 0)


def retrain(stored, record, loss, environment):
    """Publishes the store, and then gives it another record of that trial."""
    shutil.copytree(stored.folder / "runs", stored.folder / PUBLISHED_STORE)
    environments = (record.provenance.environments[0] | environment,)
    provenance = record.provenance.model_copy(update={"environments": environments})
    other = record.model_copy(update={"mean_train_loss": loss, "provenance": provenance})
    Store(stored.folder / "runs").write(RECORD, record.trial.id, other)


@pytest.mark.parametrize(("environment", "status"), [({}, 1), ({"fake": "2"}, 0)])
def test_verify_allows_rounding_only_between_environments(stored, environment, status):
    record = stored.records()[0]
    retrain(stored, record, 1.001 * record.mean_train_loss, environment)
    said = stored.audit("verify", "--sample", 0, expect=status).stdout
    assert (record.trial.id in said) == bool(status)


def test_two_records_that_disagree_are_named_and_the_published_stands(stored):
    record, published = stored.records()[0], stored.folder / PUBLISHED_STORE
    retrain(stored, record, 0.987654, {"fake": "2"})
    name = f"records/{record.trial.id}.json"
    said = f"runs/{name} has other mean_train_loss than {PUBLISHED_STORE}/{name}, which stands"
    (conflict,) = json.loads(stored.audit("status", "--json").stdout)["conflicts"]
    assert conflict.startswith(said)
    assert said in stored.audit("verify", "--sample", 0, expect=1).stdout
    warnings, results = report(stored)
    assert said in warnings
    assert [m["trial"] for m in results["provenance"]["conflicts"]] == [record.trial.id]
    assert "two records that disagree" in (stored.folder / "out" / "appendix.md").read_text()
    assert "0.987654" not in (stored.folder / "out" / "trials.csv").read_text()
    assert not Evidence([published, published]).conflicts()


def test_records_without_a_manifest_are_named_with_a_remedy_that_works(stored):
    shutil.rmtree(stored.folder / "runs" / "manifests")
    outputs = stored.audit("status").stdout, stored.audit("verify", "--sample", 0).stdout
    for output in (*outputs, report(stored)[0]):
        assert all(trial in output for trial in stored.results())
        assert "repeat the run" in output
        assert "No runs are stored" not in output
    assert "4 already stored" in stored.run().stdout
    assert "4/4" in stored.audit("status").stdout


def test_a_file_of_a_newer_format_is_named_and_the_rest_is_shown(stored):
    path = stored.files("records/*.json")[0]
    body = json.loads(path.read_text()) | {"format": 99}
    del body["sha256"]
    path.write_text(json.dumps({"sha256": content_hash(body), **body}))
    status = stored.audit("status").stdout
    assert "3/4" in status
    assert f"too new: runs/records/{path.name}" in status
    verdict = stored.audit("verify", "--sample", 9, expect=1).stdout
    assert (path.name in verdict, verdict.count("identical")) == (True, 3)
    warnings, results = report(stored)
    assert (path.name in warnings, results["provenance"]["trials"]) == (True, 3)
