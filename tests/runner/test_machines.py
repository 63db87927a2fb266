"""Other people's machines: their GPUs, limits, systems and pipes. The GPUs are make-believe."""

import os
import platform
import shutil
import subprocess
import sys

import pytest

from audit import api
from audit.checks.bench.saved import save_benchmark
from audit.runner.scheduling import capacity
from audit.runner.trial import provenance
from audit.runner.workers import cgroups, hardware
from audit.runner.workers.remote_backend import RemoteBackend
from audit.store.benchmark import BackendSpeed, Benchmark
from tests.runner import fake_backend
from tests.runner.harness import REPOSITORY, SLOWLY, TINY
from tests.words import says

pytestmark = pytest.mark.slow

GB = 10**9


@pytest.fixture
def here(work, monkeypatch):
    """The API in this process, on what seems to be a machine with 64 cores and 100 GB."""
    monkeypatch.chdir(work.folder)
    monkeypatch.syspath_prepend(work.folder / "site")
    monkeypatch.setenv("PYTHONPATH", work.environment["PYTHONPATH"])
    monkeypatch.setenv("AUDIT_CACHE_DIR", str(work.folder / "cache"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(capacity, "usable_cores", lambda: 64)
    monkeypatch.setattr(capacity, "usable_memory", lambda: 100 * GB)
    return work


def put_on_path(monkeypatch, folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def list_two_gpus(monkeypatch, folder, mode="Default", memory="[N/A]"):
    answers = {"*uuid": ("a", "b"), "*memory.total": ("143771 MiB", memory), "*": (mode, mode)}
    cases = "".join(f'{key}) printf "{a}\\n{b}\\n";; ' for key, (a, b) in answers.items())
    script = f"case $1 in {cases}esac"
    put_on_path(monkeypatch, folder, "nvidia-smi", script)


def plan(**options):
    return api.plan("tiny.toml", backend="fake", **options)


def run(capfd, **options):
    return api.run("tiny.toml", backend="fake", **options), capfd.readouterr().err


def gpus_used(work):
    return {record.provenance.environments[0].get("gpu") for record in work.records()}


def test_a_gpu_that_the_framework_cannot_use_is_named_and_not_counted(here, monkeypatch, capfd):
    list_two_gpus(monkeypatch, here.folder)
    summary = plan()
    assert (summary.jobs, summary.estimated_seconds > 0) == (64, True)
    line = "cpu for fake … cannot use the GPU … no CUDA"
    assert says(summary.notes[-1], line)
    assert says(run(capfd, jobs=1)[1], line)
    with pytest.raises(api.InputError, match="no CUDA device"):
        run(capfd, device="cuda", store="other")


def test_without_a_listed_gpu_the_framework_still_decides(here, monkeypatch, capfd):
    put_on_path(monkeypatch, here.folder, "nvidia-smi", "exit 9")
    one = {"trials": 1, "arms": ["code"]}
    assert says(run(capfd, **one)[1], "cpu for fake … no GPU")
    monkeypatch.setenv("FAKE_GPUS", "a")
    assert says(run(capfd, store="b", **one)[1], "cuda (Fake a) for fake … finds")
    assert says(run(capfd, store="c", device="cpu", **one)[1], "cpu for fake … --device cpu")


@pytest.mark.parametrize(("mode", "workers"), [("Default", 8), ("Exclusive_Process", 2)])
def test_usable_gpus_set_the_worker_count(here, monkeypatch, mode, workers):
    list_two_gpus(monkeypatch, here.folder, mode)
    monkeypatch.setenv("FAKE_GPUS", "a b")
    assert (plan().jobs, plan(device="cpu").jobs) == (workers, 64)


@pytest.mark.parametrize(
    ("mode", "memory", "kernels", "workers"),
    [
        ("Default", "143771 MiB", "auto", 32),
        ("Default", "8192 MiB", "auto", 10),
        ("Default", "2048 MiB", "auto", 8),
        ("Default", "143771 MiB", "stock", 8),
        ("Exclusive_Process", "143771 MiB", "auto", 2),
    ],
)
def test_a_host_takes_as_many_workers_as_fit(here, monkeypatch, mode, memory, kernels, workers):
    list_two_gpus(monkeypatch, here.folder, mode, memory)
    monkeypatch.setenv("FAKE_GPUS", "a b")
    monkeypatch.setenv("FAKE_MANY_STEPS", "1")
    assert plan(kernels=kernels).jobs == workers


def test_workers_are_dealt_out_over_the_visible_gpus(here, monkeypatch, capfd):
    put_on_path(monkeypatch, here.folder, "nvidia-smi", "seq 6")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5,-1,0")
    monkeypatch.setenv("FAKE_GPUS", "0 2 5")
    run(capfd, trials=1)
    assert gpus_used(here) == {"Fake 2", "Fake 5"}


@pytest.mark.parametrize(
    ("chosen", "gpus"),
    [
        ("", []),
        ("-1,0", []),
        ("NoDevFiles", []),
        ("0,2,-1,1", ["0", "2"]),
        ("1, 0,,2", ["1", "0"]),
        ("0,3,1", ["0"]),
        ("1gpu2,2ampere", ["1", "2"]),
        ("0,1,0", []),
        ("GPU-a,GPU-b,-1,GPU-c", ["GPU-a", "GPU-b"]),
        ("MIG-a", ["MIG-a"]),
    ],
)
def test_the_visible_gpus_are_those_that_cuda_sees(tmp_path, monkeypatch, chosen, gpus):
    put_on_path(monkeypatch, tmp_path, "nvidia-smi", "seq 3")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    assert hardware.listed_gpus() == gpus


def test_an_old_card_spoils_no_other(here, monkeypatch, capfd):
    list_two_gpus(monkeypatch, here.folder)
    monkeypatch.setenv("FAKE_GPUS", "a b")
    monkeypatch.setenv("FAKE_OLD_GPU", "a")
    assert plan().jobs == 4
    assert "1 of 2 GPUs: a is too old" in run(capfd, trials=1)[1]
    assert gpus_used(here) == {"Fake b"}
    with RemoteBackend("fake", "cuda") as backend:
        assert backend.environment()["gpu"] == "Fake b"


@pytest.mark.parametrize("listing", ["echo a", "exit 9"])
def test_an_old_card_gives_way_to_the_cpu_listed_or_not(here, monkeypatch, capfd, listing):
    put_on_path(monkeypatch, here.folder, "nvidia-smi", listing)
    monkeypatch.setenv("FAKE_GPUS", "a")
    monkeypatch.setenv("FAKE_OLD_GPU", "a")
    summary, log = run(capfd, trials=1, arms=["code"])
    assert (summary.finished, gpus_used(here), log.count("a is too old")) == (1, {None}, 1)
    with pytest.raises(api.InputError, match="a is too old"):
        run(capfd, device="cuda", store="other")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"FAKE_BUSY_GPU": "a"}, "busy or unavailable"), ({"FAKE_GPUS": "b"}, "no CUDA device")],
)
def test_a_broken_gpu_is_set_aside_and_its_only_trial_goes_elsewhere(
    here, monkeypatch, capfd, fault, cause
):
    list_two_gpus(monkeypatch, here.folder)
    for name, value in ({"FAKE_GPUS": "a b"} | fault).items():
        monkeypatch.setenv(name, value)
    summary, log = run(capfd, trials=1, arms=["code"])
    assert (summary.finished, summary.failed, gpus_used(here)) == (1, 0, {"Fake b"})
    (line,) = (line for line in log.splitlines() if "set aside" in line)
    assert "fake worker 1 on GPU a" in line
    assert cause in line


def test_a_device_that_admits_one_process_fails_no_trial(work, undisturbed):
    exclusive = {"FAKE_EXCLUSIVE": str(work.folder / "gpu")}
    assert "is set aside" in work.run("--jobs", 3, environment=SLOWLY | exclusive).stderr
    assert work.results() == undisturbed.results()
    assert not work.files("failures/*")


def test_when_every_worker_is_broken_the_trials_fail_with_the_cause(here, monkeypatch, capfd):
    monkeypatch.setenv("FAKE_BUSY_GPU", "")
    summary, log = run(capfd, jobs=2, device="cpu")
    assert summary.failed == 4
    assert (log.count("is set aside"), log.count("FAILED: RuntimeError: CUDA-capable")) == (1, 4)


def test_a_trial_that_breaks_its_process_takes_no_other_with_it(here, capfd):
    bad = f"[arms.bad]\nmodel.reconstruction_weight = {fake_backend.POISONS}\n\n[arms.code]"
    here.protocol(TINY.replace("[arms.code]", bad))
    summary, log = run(capfd, jobs=1, trials=1)
    assert (summary.finished, summary.failed) == (2, 1)
    assert "bad seed 0: FAILED" in log


def test_a_backend_that_gives_no_reason_is_shown_the_place(here, capfd):
    here.protocol(f"{TINY}\n[arms.bad]\nmodel.reconstruction_weight = {fake_backend.UNWRITTEN}")
    log = run(capfd, trials=1, arms=["bad"])[1]
    assert says(log, "fake cannot build … not implemented (fake_backend.py:")


def test_a_gpus_time_is_measured_or_not_given(here):
    def benchmark(used, asked):
        environment = {"device": used}
        speed = BackendSpeed(training=1, inference=1, start_up_seconds=0, environment=environment)
        blank = {"plain_loop": None, "matmul_gflops": {}, "augmentation": 1, "written": ""}
        save_benchmark(Benchmark(jobs=1, rounds=1, backends={"fake": speed}, **blank), asked)

    benchmark("cpu", "auto")
    unmeasured = plan(device="cuda")
    assert (unmeasured.estimated_seconds, unmeasured.arms[0].worker_seconds) == (None, None)
    shown = here.audit("plan", "--protocol", "tiny.toml", "--backend", "fake", "--device", "cuda")
    assert says(shown.stdout, "time: unknown … `audit bench --device cuda`")
    benchmark("cuda", "auto")
    alone, crowded = (plan(device="cuda", arms=["code"], jobs=jobs) for jobs in (1, 2))
    assert alone.estimate_is_measured
    assert crowded.estimated_seconds == pytest.approx(alone.estimated_seconds)


def test_the_worker_count_allows_for_a_large_batch(here, monkeypatch):
    monkeypatch.setattr(capacity, "usable_memory", lambda: 24 * GB)
    assert plan(device="cpu").jobs == 16
    here.protocol('extends = "mnist-ablations"\narms.big.training.batch_size = 4096')
    summary = plan(device="cpu")
    # Such a worker has been seen to take 5.8 GB.
    assert 2 <= summary.jobs <= 24 // 5.8
    assert "big seed 0 may need" in summary.notes[-1]
    assert says(plan(device="cpu", jobs=4).notes[-1], "4 at once … memory")


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        pytest.param(
            "0::/slurm/job_7/step_0/task_0",
            {
                "slurm/job_7/memory.max": "4000",
                "slurm/job_7/step_0/task_0/memory.max": "max",
                "slurm/job_7/step_0/cpu.max": "50000 100000",
                "slurm/job_7/cpu.max": "max 100000",
                "slurm/job_8/memory.max": "1",
            },
            (4000, 1),
            id="Slurm, version 2",
        ),
        pytest.param(
            "4:memory:/slurm/job_7/step_0\n2:cpu,cpuacct:/slurm/job_7\n1:name=systemd:/x\n0::/",
            {
                "memory/slurm/job_7/memory.limit_in_bytes": "3000",
                "memory/slurm/job_7/step_0/memory.limit_in_bytes": "9223372036854771712",
                "cpu,cpuacct/slurm/cpu.cfs_quota_us": "250000",
                "cpu,cpuacct/slurm/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            (3000, 3),
            id="Slurm, version 1",
        ),
        pytest.param("0::/docker/hidden", {"memory.max": "2000"}, (2000, 8), id="a container"),
    ],
)
def test_limits_on_any_group_above_are_seen(tmp_path, monkeypatch, membership, files, limits):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert (hardware.usable_memory(), hardware.usable_cores()) == limits


def test_workers_run_the_clone_that_the_driver_runs_from(work):
    clone = work.folder / "clone"
    for package in ("audit", "implementations", "protocols"):
        shutil.copytree(REPOSITORY / package, clone / package)
    version = clone / "audit" / "version.py"
    version.write_text(f'{version.read_text()}\n__version__ = "the clone"\n')
    command = [sys.executable, "-m", "audit", "run", "--protocol", work.folder / "tiny.toml"]
    command += ["--backend", "fake", "--trials", "1", "--jobs", "1", "--store", "../runs"]
    subprocess.run(command, cwd=clone, env=os.environ | work.environment, check=True)
    assert {r.provenance.environments[0]["release"] for r in work.records()} == {"the clone"}


def test_windows_is_told_of_wsl_before_anything_is_written(here, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        with pytest.raises(api.InputError, match="WSL"):
            api.run("tiny.toml")
    assert not (here.folder / "runs").exists()


def test_apple_and_arm_processors_have_names(tmp_path, monkeypatch):
    name = provenance.processor.__wrapped__
    (tmp_path / "cpuinfo").write_text("CPU implementer\t: 0x41\nCPU part\t: 0xd40\n")
    monkeypatch.setattr(provenance, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    assert name() == "Arm (implementer 0x41, part 0xd40)"
    script = 'test "$*" = "-n machdep.cpu.brand_string" && echo "Apple M3 Pro"'
    put_on_path(monkeypatch, tmp_path, "sysctl", script)
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert name() == "Apple M3 Pro"


def test_a_reader_that_leaves_changes_neither_the_work_nor_the_status(work, undisturbed):
    def status_when_unread(process):
        process.stdout.close()
        process.stderr.close()
        return process.wait(timeout=120)

    assert status_when_unread(work.start_run()) == 0
    assert work.results() == undisturbed.results()
    assert status_when_unread(work.start("status")) == 0
    assert status_when_unread(work.start_run("--trials", 0)) == 2
