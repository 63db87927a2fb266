import json

import pytest
from click.testing import CliRunner

from audit import api
from audit.checks.bench.saved import save_benchmark
from audit.cli import VERBS, main
from audit.durations import parse_duration
from audit.store.benchmark import BackendSpeed, Benchmark, Efficiency


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUDIT_CACHE_DIR", str(tmp_path / "cache"))


def audit(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_plan_counts_shared_trainings_once_and_writes_nothing(tmp_path):
    result = audit("plan", "--protocol", "MNIST-Discrepancies", "--budget", "Standard", "--json")
    plan = json.loads(result.stdout)
    assert (len(plan["arms"]), plan["trainings"], plan["to_run"]) == (24, 13 * 30, 13 * 30)
    assert not list(tmp_path.iterdir())


def test_plan_sees_what_is_stored(undisturbed):
    options = ("--protocol", "tiny.toml", "--backend", "fake", "--trials", 3)
    assert "6 trainings: 4 stored, 2 to run" in undisturbed.audit("plan", *options).stdout


def test_the_estimate_follows_the_benchmark():
    speed = BackendSpeed(training=100, inference=500, start_up_seconds=3, environment={})
    slow_capsnet = {"networks": {"capsnet": Efficiency(training=0.5, inference=0.5)}}
    benchmark = Benchmark(
        jobs=1,
        rounds=1,
        backends={"torch": speed},
        plain_loop=None,
        matmul_gflops={},
        augmentation=1,
        written="",
    )
    save_benchmark(benchmark, "cpu")
    plan = api.plan("mnist-discrepancies", arms=["code"], jobs=1, device="cpu")
    assert plan.estimated_seconds == pytest.approx(3 + 2 * (300 * 16 / 100 + 2000 / 500))

    def arm_seconds():
        return [
            arm.worker_seconds for arm in api.plan("routing-ablation", jobs=1, device="cpu").arms
        ]

    *capsnets, efficient = arm_seconds()
    slower = {"backends": {"torch": speed.model_copy(update=slow_capsnet)}}
    save_benchmark(benchmark.model_copy(update=slower), "cpu")
    assert arm_seconds() == pytest.approx([*(2 * each for each in capsnets), efficient], abs=0.2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--protocol", "mnist-discrepancy"), "did you mean 'mnist-discrepancies'"),
        (("--protocol", "."), "cannot read the protocol"),
        (("--arm", "holdot"), "did you mean 'holdout'"),
        (("--budget", "standrad"), "did you mean 'standard'"),
        (("--backend", "pytorch"), "did you mean 'torch'"),
        (("--trials", "0"), "--trials must be from 1"),
        (("--trials", "9000"), "more than the limit of 100,000"),
        (("--first-seed", "-1"), "--first-seed must be from 0"),
        (("--jobs", "0"), "--jobs must be from 1"),
        (("--steps", "5", "--epochs", "1"), "not both"),
        (("--time-limit", "2"), "like 90s"),
        (("--data-dir", "nowhere"), "nowhere"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, arguments, message):
    result = audit("run", "--protocol", "mnist-discrepancies", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_has_help(verb):
    assert f" {verb} [OPTIONS]" in audit(verb, "--help").stdout


def test_list_shows_protocols_and_arms():
    assert "routing-ablation" in audit("list").stdout
    assert "stem_stride=1" in audit("list", "--protocol", "mnist-discrepancies").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [({"arm": ["code"]}, "did you mean 'arms'"), ({"time_limit": "2h"}, "time_limit='2h'")],
)
def test_the_api_refuses_bad_options(options, message):
    with pytest.raises(api.InputError, match=message):
        api.plan("mnist-ablations", **options)


def test_durations():
    assert [parse_duration(text) for text in ("90s", "1h30m", " 2 H", "1.5d")] == [
        *(90, 5400, 7200, 129_600)
    ]
