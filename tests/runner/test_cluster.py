"""A real Dask cluster, on loopback."""

import importlib
import os
import signal
import socket
import sys

import psutil
import pytest

from audit import api
from audit.runner.scheduling import dask_workers as dask_workers
from implementations.registry import is_installed
from tests.runner.harness import TINY, Workspace, finish, has_ended, wait_until, workers_of

pytestmark = pytest.mark.slow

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
    # The nanny's own value would have glibc return each step's memory to the kernel.
    assert trainers(cluster)[0].environ()["MALLOC_TRIM_THRESHOLD_"] == str(2**32)
    assert "device: cpu for fake" in finish(process).stderr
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


@pytest.fixture
def on_each(cluster):
    """Runs a function on the first Dask worker, or on all. What it changes is then put back."""

    def remember():
        sys.before_test = dict(os.environ)

    def restore():
        os.environ.clear()
        os.environ.update(sys.before_test)
        if sys.modules.get("audit.runner.workers", sys) is None:
            sys.modules["audit.runner.workers"] = sys.hidden_package

    with distributed.Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        addresses = sorted(client.nthreads())
        client.run(remember)
        yield lambda function, count: list(client.run(function, workers=addresses[:count]))
        client.run(restore)


def faults():
    def busy_gpu():
        os.environ.update(FAKE_BUSY_GPU="0", CUDA_VISIBLE_DEVICES="0")

    def no_package():
        sys.hidden_package = importlib.import_module("audit.runner.workers")
        sys.modules["audit.runner.workers"] = None

    return {"busy or unavailable": busy_gpu, "install capsnet-audit": no_package}


@pytest.mark.parametrize("cause", faults())
def test_a_broken_dask_worker_is_named_and_fails_no_trial(
    work, undisturbed, cluster, on_each, cause
):
    (address,) = on_each(faults()[cause], 1)
    (line,) = (x for x in finish(start(work, cluster)).stderr.splitlines() if "set aside" in x)
    assert address in line
    assert cause in line
    assert work.results() == undisturbed.results()


def test_a_cluster_without_the_package_is_told_to_install_it(work, cluster, on_each, monkeypatch):
    on_each(faults()["install capsnet-audit"], 2)
    monkeypatch.setattr(dask_workers, "_GRACE_SECONDS", 0.2)
    with pytest.raises(api.InputError, match="install capsnet-audit on every Dask worker"):
        api.run("mnist-ablations", store=work.folder / "runs", scheduler=cluster.scheduler_address)


def test_a_run_waits_aloud_and_threads_take_turns_on_an_exclusive_gpu(work, undisturbed):
    exclusive = {"FAKE_EXCLUSIVE": str(work.folder / "gpu"), "FAKE_STEP_SECONDS": "0.03"}
    with distributed.LocalCluster(
        n_workers=0,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=work.folder,
        env=work.environment | exclusive,
    ) as empty:
        process = start(work, empty)
        assert any("the scheduler has no workers" in line for line in process.stderr)
        empty.scale(1)
        assert "set aside" not in finish(process).stderr
    assert work.results() == undisturbed.results()


def test_the_pool_waits_for_sound_workers_once_it_has_seen_one(monkeypatch):
    monkeypatch.setattr(dask_workers, "_POLL_SECONDS", 0)
    monkeypatch.setattr(dask_workers, "_GRACE_SECONDS", 0)
    present, said = {"sound": 1, "broken": 1}, []
    workers = dask_workers.DaskWorkers(lambda: present, said.append)
    workers.threads()
    assert [workers.set_aside("torch", "broken") for _ in range(2)] == [True, False]
    assert (workers.allowed("torch"), workers.allowed("tensorflow")) == ({"sound"}, None)
    del present["sound"]
    workers.threads()
    assert workers.is_hopeless("torch")
    workers.served("torch")
    assert (workers.allowed("torch"), workers.is_hopeless("torch")) == (set(), False)
    present.clear()
    assert [workers.threads(), workers.threads(), len(said)] == [0, 0, 1]


def test_an_unreachable_scheduler_is_bad_input(work, monkeypatch):
    monkeypatch.setattr("audit.runner.scheduling.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(api.InputError, match="--scheduler: cannot reach"):
            api.run("mnist-ablations", store=work.folder / "runs", scheduler=address)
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
