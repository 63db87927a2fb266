"""The tiny protocol on PyTorch and on TensorFlow."""

import csv
import json
import signal

import pytest

from implementations.models import NETWORKS
from tests.runner.harness import TINY, finish
from tests.words import says

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("backend", ["torch", "tensorflow"])
def test_results_do_not_depend_on_jobs_checkpoints_or_a_kill(work, backend):
    work.run("--backend", backend)
    disturbed = ("--backend", backend, "--store", "disturbed")
    process = work.start_run(*disturbed, "--checkpoint-every", "0s")
    work.wait_for_checkpoint("disturbed")
    process.kill()
    finish(process, -signal.SIGKILL)
    log = work.run(*disturbed, "--jobs", 2, "--checkpoint-every", "0.05s").stderr
    assert "resuming at step" in log
    assert work.results("disturbed") == work.results()
    assert len({record.mean_train_loss for record in work.records()}) == 4
    for record in work.records():
        assert record.losses[-1] < record.losses[0]
        assert record.provenance.environments[0]["threads"] == "1"


def test_run_report_and_verify_end_to_end(work):
    work.protocol(f'{TINY}\n[arms.other-backend]\nbackend = "other"')
    work.run("--backend", "torch", "--trials", 1)
    work.audit("report", "--out", "out")
    with (work.folder / "out" / "trials.csv").open(newline="", encoding="utf-8") as file:
        last = {row["arm"]: row for row in csv.DictReader(file) if row["selection"] == "last"}
    assert [row["backend"] for row in last.values()] == ["torch", "torch", "tensorflow"]
    losses = [float(last[arm]["mean_train_loss"]) for arm in ("code", "other-backend")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-2)
    assert last["code"]["test_size"] == "1500"
    (holdout,) = (record for record in work.records() if record.trial.data["holdout"])
    verdict = json.loads(work.audit("verify", "--json", "--trial", holdout.trial.id).stdout)
    assert [(r["comparison"], r["problem"]) for r in verdict["replays"]] == [("exact", None)]


def test_with_one_framework_missing_the_other_works(work):
    (work.folder / "site" / "sitecustomize.py").write_text(
        "from importlib.machinery import PathFinder\n"
        "find = PathFinder.find_spec\n"
        "PathFinder.find_spec = lambda name, *rest: None if name == 'torch' else find(name, *rest)"
    )
    work.protocol(f'{TINY}\n[arms.other-backend]\nbackend = "other"')
    short = ("--trials", 1, "--jobs", 1, "--steps", 2)
    result = finish(work.start("run", "--protocol", "tiny.toml", *short))
    assert says(result.stderr, "leaving out … other-backend: torch is not installed")
    assert [record.trial.backend for record in work.records()] == ["tensorflow"] * 2
    assert "[torch] extra" in finish(work.start_run("--backend", "torch"), 2).stderr


def test_asking_for_a_gpu_that_is_not_there_is_bad_input(work):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    result = work.run("--backend", "torch", "--device", "cuda", environment=hidden, expect=2)
    assert "no CUDA device" in result.stderr
    assert "Traceback" not in result.stderr


def test_bench_feeds_the_estimate_of_plan(work):
    cache = {"AUDIT_CACHE_DIR": str(work.folder / "cache")}
    plan = ("plan", "--protocol", "tiny.toml", "--backend", "fake", "--json")
    assert not json.loads(work.audit(*plan, environment=cache).stdout)["estimate_is_measured"]
    bench = ("bench", "--backend", "fake", "--steps", 5, "--jobs", 1, "--json")
    # Each measurement lasts a fixed time, which a fast clock cuts short.
    (work.folder / "site" / "sitecustomize.py").write_text(
        "import time\ntime.perf_counter = lambda: 50 * time.monotonic()"
    )
    measured = json.loads(finish(work.start(*bench, environment=cache)).stdout)
    ratios = {row["measure"]: row for row in measured["ratios"]}
    limit = max(measured["matmul_gflops"].values()) / 0.060260608
    assert ratios["fake inference"]["ratio"] == pytest.approx(
        measured["backends"]["fake"]["inference"] / limit
    )
    assert measured["backends"]["fake"]["networks"].keys() == NETWORKS.keys()
    assert ratios["plain PyTorch loop"]["images_per_second"] == measured["plain_loop"]
    assert json.loads(work.audit(*plan, environment=cache).stdout)["estimate_is_measured"]
