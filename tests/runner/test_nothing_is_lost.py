"""Real signals, real kills and real damage. Each run must end as an undisturbed one does."""

import json
import os
import resource
import shutil
import signal
import subprocess
from functools import partial

import pytest

from audit.store.activity import HEARTBEAT
from audit.store.evidence import Evidence
from tests.runner.harness import SLOWLY, finish, has_ended, wait_until, workers_of

pytestmark = pytest.mark.slow

OFTEN = ("--checkpoint-every", "0.2s")


def start_training(work, on_hang_up=signal.SIG_DFL):
    """A run whose first trial has been stored, and whose second is under way."""
    # The tests themselves may be running under nohup.
    process = work.start_run(slow=True, preexec_fn=lambda: signal.signal(signal.SIGHUP, on_hang_up))
    wait_until(lambda: len(work.files("locks/*")) == 2)
    # The lock is taken before the worker has the trial, and until then there is nothing to save.
    evidence = partial(Evidence, [work.folder / "runs"])
    wait_until(lambda: any(beat.value.steps_done for beat in evidence().all(HEARTBEAT)))
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_saves_a_checkpoint(work, undisturbed, number):
    process = start_training(work)
    workers = workers_of(process.pid)
    os.killpg(process.pid, number)
    assert "Traceback" not in finish(process, 130).stderr
    assert all(map(has_ended, workers))
    (study,) = json.loads(work.audit("status", "--json").stdout)["studies"]
    assert (study["finished"], len(study["unfinished"]), study["not_started"]) == (1, 1, 2)
    assert "resuming at step" in work.run().stderr
    assert work.results() == undisturbed.results()
    assert not work.files("checkpoints/*")


def test_an_interrupt_that_also_ends_the_reader_of_the_log(work):
    process = start_training(work)
    process.stderr.close()
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=120) == 130
    process.stdout.close()
    assert work.files("checkpoints/*")


def test_a_hang_up_is_ignored_under_nohup(work, undisturbed):
    process = start_training(work, on_hang_up=signal.SIG_IGN)
    for target in (*workers_of(process.pid), process):
        target.send_signal(signal.SIGHUP)
    assert "trying again" not in finish(process).stderr
    assert work.results() == undisturbed.results()


def test_a_second_interrupt_ends_a_stuck_worker(work):
    process = start_training(work)
    (worker,) = workers_of(process.pid)
    worker.suspend()
    process.send_signal(signal.SIGINT)
    assert any("interrupt again" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    assert has_ended(worker)


def test_sigterm_to_every_process_as_a_batch_scheduler_sends_it(work, undisturbed):
    process = work.start_run(*OFTEN, slow=True)
    work.wait_for_checkpoint()
    for target in (*workers_of(process.pid), process):
        target.terminate()
    finish(process, 130)
    assert not work.files("failures/*")
    work.run()
    assert work.results() == undisturbed.results()


def test_a_killed_worker_is_replaced(work, undisturbed):
    process = work.start_run(*OFTEN, slow=True)
    work.wait_for_checkpoint()
    workers_of(process.pid)[0].kill()
    assert "killed by signal 9; trying again" in finish(process).stderr
    assert work.results() == undisturbed.results()


def test_a_killed_driver_leaves_no_orphan_and_no_lock(work, undisturbed):
    process = work.start_run(*OFTEN, "--jobs", 2, slow=True)
    work.wait_for_checkpoint()
    workers = workers_of(process.pid)
    assert len(workers) == 2
    process.kill()
    finish(process, -signal.SIGKILL)
    wait_until(lambda: all(map(has_ended, workers)))
    assert "resuming at step" in work.run().stderr
    assert work.results() == undisturbed.results()


def test_the_time_limit_stops_cleanly(work, undisturbed):
    result = work.run("--time-limit", "2s", environment=SLOWLY)
    assert "left for the next run" in result.stdout
    work.run()
    assert work.results() == undisturbed.results()


def test_two_runs_on_one_store_train_each_trial_once(work, undisturbed):
    processes = [work.start_run(slow=True) for _ in range(2)]
    logs = "".join(finish(process).stderr for process in processes)
    assert logs.count("% test error") == 4
    assert work.results() == undisturbed.results()


@pytest.mark.parametrize("pattern", ["records/*.json", "manifests/*"])
def test_a_truncated_file_is_named_set_aside_and_redone(work, undisturbed, pattern):
    shutil.copytree(undisturbed.folder / "runs", work.folder / "runs")
    path = work.files(pattern)[0]
    stump = path.read_bytes()[:100]
    path.write_bytes(stump)
    assert path.name in work.run().stderr
    assert [aside.read_bytes() for aside in work.files("damaged/*")] == [stump]
    assert work.results() == undisturbed.results()
    work.audit("verify", "--sample", 0)


def paused(work, after):
    """Stops the first trial once it is past a step. Gives its checkpoints, the furthest last."""

    def steps(path):
        return tuple(map(int, path.suffixes[0][1:].split("-")))

    def checkpoints():
        found = sorted(work.files("checkpoints/[!.]*"), key=steps)
        return found if found and steps(found[-1])[0] > after else None

    process = work.start_run("--checkpoint-every", "0.05s", slow=True)
    wait_until(checkpoints)
    process.terminate()
    finish(process, 130)
    return [(path, steps(path)[0]) for path in checkpoints()]


def test_a_half_copied_checkpoint_is_set_aside_and_the_one_before_is_used(work, undisturbed):
    (_, before), (path, _) = paused(work, after=8)
    path.write_bytes(path.read_bytes()[:-200])
    assert f"damaged: runs/checkpoints/{path.name}" in work.audit("status").stdout
    log = work.run().stderr
    assert f"{path.name}: cut short" in log
    assert f"resuming at step {before}\n" in log
    assert len(work.files("damaged/*")) == 1
    assert work.results() == undisturbed.results()


def test_an_older_copy_of_the_store_takes_no_trial_back(work, undisturbed):
    runs, older = work.folder / "runs", work.folder / "older"
    first, step = paused(work, after=2)[-1]
    shutil.copytree(runs, older)
    # The first release's name for it.
    shutil.copy(first, older / "checkpoints" / f"{first.name.partition('.')[0]}.npz")
    _, furthest = paused(work, after=step + 4)[-1]
    status = work.audit("status", "--store", older, "--store", runs).stdout
    assert f"at step {furthest} of 40: paused" in status
    shutil.copytree(older, runs, dirs_exist_ok=True)
    assert f"resuming at step {furthest}\n" in work.run().stderr
    assert work.results() == undisturbed.results()
    assert not work.files("checkpoints/*")


def test_a_failed_write_of_optional_weights_leaves_the_record(work, undisturbed):
    first = Evidence([undisturbed.folder / "runs"]).manifests()[0].trials["code"][0]
    (weights,) = undisturbed.files(f"records/{first}.weights-*")
    (work.folder / "runs" / "records" / weights.name / "in the way").mkdir(parents=True)
    assert weights.name in work.run(expect=1).stderr
    assert work.results().items() < undisturbed.results().items()
    assert len(work.results()) == 1


@pytest.fixture
def small_disk(work):
    folder = work.folder / "runs"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=140k", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("filling a real disk needs the right to mount a tmpfs")
    yield folder
    subprocess.run(["umount", folder], check=True)


def test_a_full_disk_stops_the_run_and_spoils_nothing(work, undisturbed, small_disk):
    result = work.run(expect=1)
    assert "No space left on device" in result.stderr
    assert "Traceback" not in result.stderr
    assert 0 < len(work.results()) < 4
    assert not work.files("*/.*")
    work.audit("verify", "--sample", 0)
    subprocess.run(["mount", "-o", "remount,size=10m", small_disk], check=True)
    work.run()
    assert work.results() == undisturbed.results()


def test_a_write_that_fails_half_way_leaves_no_file(work, undisturbed):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    # Python would leave its own compiled files cut short.
    no_bytecode = {"PYTHONDONTWRITEBYTECODE": "1"}
    result = finish(work.start_run(environment=no_bytecode, preexec_fn=limit_file_size), 1)
    assert "File too large" in result.stderr
    assert not work.files("*/.*")
    work.run()
    assert work.results() == undisturbed.results()
