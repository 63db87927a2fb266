"""`--kernels` and `--threads`, through the real command."""

import json
import re
import shutil
from pathlib import Path

import pytest

from audit.checks.verify.comparison import same_environment
from audit.runner.workers.hardware import usable_cores
from audit.store.evidence import Evidence
from implementations.registry import is_installed
from tests.runner.harness import TINY

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not is_installed("torch"), reason="torch is not installed"),
]

SERVED = re.sub(r"maps = 4", "maps = 16", TINY).replace("1500", "200")
ONE_TRIAL = ("--backend", "torch", "--arm", "code", "--trials", "1")


@pytest.fixture
def work(work):
    work.protocol(SERVED)
    return work


def used(record, key):
    return [environment[key].split()[0] for environment in record.provenance.environments]


def test_the_kernels_are_in_the_provenance_and_each_record_verifies_on_its_own(work):
    threads = min(2, usable_cores())
    work.run(*ONE_TRIAL, "--threads", threads)
    assert "1 already stored" in work.run(*ONE_TRIAL, "--kernels", "stock").stdout
    work.run(*ONE_TRIAL, "--kernels", "Stock", "--first-seed", 1)
    first, second = sorted(work.records(), key=lambda record: record.trial.seed)
    assert (used(first, "kernels"), used(first, "threads")) == (["compiled"], [str(threads)])
    assert (used(second, "kernels"), used(second, "threads")) == (["stock"], ["1"])
    replays = json.loads(work.audit("verify", "--store", "runs", "--json").stdout)["replays"]
    assert [replay["comparison"] for replay in replays] == ["exact", "exact"]


def test_a_released_record_counts_as_made_on_stock():
    store = Path(__file__).parents[1] / "store" / "format_1" / "store"
    released = Evidence([store]).record("909be36ff91cf0fc6255").value

    def on(kernels):
        environments = (released.provenance.environments[0] | {"kernels": kernels},)
        provenance = released.provenance.model_copy(update={"environments": environments})
        return released.model_copy(update={"provenance": provenance})

    assert same_environment(released, on("stock"))
    assert not same_environment(released, on("compiled 01234567, 16 lanes, GCC 12.2"))


def test_a_checkpoint_resumes_exactly_on_its_kernels_and_openly_on_others(work):
    long = (*ONE_TRIAL, "--steps", 200)
    work.run(*long, "--store", "straight")
    run = work.start_run(*long, "--checkpoint-every", "0.01s")
    work.wait_for_checkpoint()
    run.terminate()
    run.communicate()
    assert not work.records()
    shutil.copytree(work.folder / "runs", work.folder / "moved")
    work.run(*long)
    assert work.results() == work.results("straight")
    work.run(*long, "--store", "moved", "--kernels", "stock")
    assert used(work.records("moved")[0], "kernels") == ["compiled", "stock"]


def test_without_a_compiler_the_run_goes_on_and_says_so_once(work):
    result = work.run("--backend", "torch", "--jobs", 2, environment={"CC": "no-such-cc"})
    (line,) = [line for line in result.stderr.splitlines() if "kernels" in line]
    assert "using the stock kernels" in line
    assert "no C compiler called no-such-cc" in line
    assert [used(record, "kernels") for record in work.records()] == [["stock"]] * 4


def test_workers_fill_an_empty_cache_together(work):
    cache = {"AUDIT_CACHE_DIR": str(work.folder / "cache")}
    work.run("--backend", "torch", "--arm", "code", "--jobs", 2, environment=cache)
    assert [used(record, "kernels") for record in work.records()] == [["compiled"]] * 2
    assert [path.suffix for path in work.files("kernels/*", "cache")] == [".so"]


def test_more_threads_than_cores_are_refused(work):
    result = work.run("--threads", usable_cores() + 1, expect=2)
    assert f"the {usable_cores()} usable cores" in result.stderr
