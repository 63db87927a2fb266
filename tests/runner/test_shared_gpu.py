"""Trials that share a make-believe GPU. Each run must end as one on the CPU does."""

import signal

import pytest

from tests.runner import fake_backend
from tests.runner.harness import SLOWLY, TINY, finish, has_ended, wait_until, workers_of

pytestmark = pytest.mark.slow

ONE_GPU = {"CUDA_VISIBLE_DEVICES": "0", "FAKE_GPUS": "0", "FAKE_MANY_STEPS": "1"}
TWO_GPUS = ONE_GPU | {"CUDA_VISIBLE_DEVICES": "0,1", "FAKE_GPUS": "0 1"}


def places(work):
    environments = (e for record in work.records() for e in record.provenance.environments)
    return {(e["gpu"], e["kernels"]) for e in environments}


def start_training(work):
    often = ("--checkpoint-every", "0.2s")
    process = work.start_run("--jobs", 2, *often, slow=True, environment=ONE_GPU)
    work.wait_for_checkpoint()
    (host,) = workers_of(process.pid, "gpu_host")
    return process, host


def test_each_gpus_trials_train_in_one_process(work, undisturbed):
    work.run("--jobs", 4, environment=TWO_GPUS | SLOWLY)
    assert sorted(gpu for gpu, _ in places(work)) == ["Fake 0", "Fake 1"]
    assert work.results() == undisturbed.results()


def test_the_stock_kernels_are_not_hosted(work, undisturbed):
    work.run("--jobs", 2, "--kernels", "stock", environment=ONE_GPU)
    assert places(work) == {("Fake 0", "stock")}
    assert work.results() == undisturbed.results()


def test_a_killed_host_is_replaced(work, undisturbed):
    process, host = start_training(work)
    host.kill()
    assert "the GPU's host process has ended); trying again" in finish(process).stderr
    assert len(places(work)) == 2
    assert work.results() == undisturbed.results()


def test_the_host_outlasts_the_sigterm_that_a_batch_scheduler_sends_to_all(work):
    process, host = start_training(work)
    host.terminate()
    assert "trying again" not in finish(process).stderr
    assert len(places(work)) == 1
    assert has_ended(host)


def test_a_host_that_dies_as_the_run_stops_fails_no_trial(work, undisturbed):
    process, host = start_training(work)
    host.suspend()
    process.send_signal(signal.SIGINT)
    assert any("saving checkpoints" in line for line in process.stderr)
    host.kill()
    finish(process, 130)
    assert not work.files("failures/*")
    assert "resuming at step" in work.run().stderr
    assert work.results() == undisturbed.results()


def test_a_second_interrupt_ends_a_run_whose_host_is_stuck(work):
    # The host's check of the GPU takes this long.
    process = work.start_run(environment=ONE_GPU | {"FAKE_STEP_SECONDS": "1000"})
    (host,) = wait_until(lambda: workers_of(process.pid, "gpu_host"))
    process.send_signal(signal.SIGINT)
    assert any("saving checkpoints" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    assert has_ended(host)
    assert not work.files("failures/*")


def test_a_killed_driver_leaves_no_host(work):
    process, host = start_training(work)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert wait_until(lambda: has_ended(host))


def test_a_trial_that_raises_fails_alone(work):
    work.protocol(f"{TINY}\n[arms.bad]\nmodel.reconstruction_weight = {fake_backend.RAISES}")
    log = work.run("--jobs", 3, "--trials", 1, environment=ONE_GPU, expect=1).stderr
    assert "bad seed 0: FAILED: RuntimeError: a planted fault" in log
    assert (len(work.records()), len(places(work))) == (2, 1)


def test_a_trial_that_spoils_the_gpu_costs_the_others_nothing(work, undisturbed):
    work.protocol(f"{TINY}\n[arms.bad]\nmodel.reconstruction_weight = {fake_backend.POISONS}")
    log = work.run("--jobs", 3, "--trials", 1, environment=ONE_GPU | SLOWLY, expect=1).stderr
    assert "bad seed 0: FAILED" in log
    assert len(work.results()) == 2
    assert all(undisturbed.results()[key] == found for key, found in work.results().items())


def test_a_trial_diverges_at_the_same_step_among_many(work):
    work.protocol(f"{TINY}\n[arms.bad]\nmodel.reconstruction_weight = {fake_backend.NAN}")
    work.run("--arm", "bad", "--store", "cpu")
    work.run("--arm", "bad", "--jobs", 2, environment=ONE_GPU)
    diverged = [record.steps_done for record in work.records() if record.status == "diverged"]
    assert diverged == [fake_backend.FAULT_STEP] * 2
    assert work.results() == work.results("cpu")
