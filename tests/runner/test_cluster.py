"""A real Dask cluster, on loopback."""

import signal
import socket

import psutil
import pytest

from implementations.registry import is_installed
from tests.runner.harness import TINY, Workspace, finish, has_ended, wait_until, workers_of

distributed = pytest.importorskip("distributed", reason="Dask is an optional extra")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    nodes = Workspace(tmp_path_factory.mktemp("nodes"))
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=nodes.folder,
        env=nodes.environment | {"FAKE_STEP_SECONDS": "0.02"},
    ) as local:
        yield local


def trainers(cluster):
    """Only the cluster's: other tests keep workers alive in this process."""
    return [worker for nanny in cluster.workers.values() for worker in workers_of(nanny.pid)]


def start(work, cluster, *arguments):
    fixed = ("run", "--protocol", "tiny.toml", "--backend", "fake")
    return work.start(*fixed, "--scheduler", cluster.scheduler_address, *arguments)


def test_a_cluster_gives_the_same_records_and_leaves_no_process(work, undisturbed, cluster):
    process = start(work, cluster)
    wait_until(lambda: len(trainers(cluster)) == 2)
    assert not workers_of(process.pid)
    finish(process)
    assert work.results() == undisturbed.results()
    assert not trainers(cluster)


def test_an_interrupt_brings_the_checkpoints_home(work, undisturbed, cluster):
    process = start(work, cluster, "--steps", 100_000, "--jobs", 3)
    wait_until(lambda: len(trainers(cluster)) == 2)
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    assert len(work.files("checkpoints/*")) >= 2
    assert not work.results()


def test_a_killed_dask_worker_loses_nothing(work, undisturbed, cluster):
    process = start(work, cluster, "--checkpoint-every", "0.3s")
    work.wait_for_checkpoint()
    trainer = trainers(cluster)[0]
    psutil.Process(trainer.ppid()).kill()
    finish(process)
    assert has_ended(trainer)
    assert work.results() == undisturbed.results()


def test_an_unreachable_scheduler_is_bad_input(work):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = work.run("--scheduler", f"tcp://127.0.0.1:{deaf.getsockname()[1]}", expect=2)
    assert "--scheduler: cannot reach" in result.stderr
    assert not (work.folder / "runs").exists()


@pytest.mark.skipif(not is_installed("torch"), reason="PyTorch is not installed")
def test_a_users_code_travels_with_its_tasks(work, cluster):
    work.protocol(TINY + '[arms.mine]\nmodel.activation = "idea.py:halved"')
    (work.folder / "parts.py").write_text("half = 0.5")
    (work.folder / "idea.py").write_text(
        "import os, parts\n"
        "assert not any(map(os.path.exists, ('idea.py', __file__, parts.__file__)))\n"
        "def halved(x): return parts.half * x"
    )
    options = ("--backend", "torch", "--arm", "mine", "--trials", "1", "--steps", "2")
    assert "1 finished" in finish(start(work, cluster, *options)).stdout
