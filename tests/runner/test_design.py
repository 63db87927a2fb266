"""A design's whole path: the campaign, killed and resumed, the Slurm array, publishing, verify."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runner.harness import FULL_LENGTH, REPOSITORY, SLOWLY, finish, wait_until
from tests.runner.test_campaign import CAMPAIGN, campaign, trained

pytestmark = pytest.mark.slow

PROTOCOL = (
    FULL_LENGTH.replace('[arms.holdout]\nlevels.holdout = "on"', "").replace(
        "trials = 2", "trials = 1"
    )
    + """
[axes.length]
code = "4"
levels = { 4 = {}, 6.training.epochs = 6 }

[design]
factors = { length = "6", pixel_scale = "255" }
first_seed = 100
"""
)


@pytest.fixture
def work(work):
    work.protocol(PROTOCOL)
    (work.folder / "reports" / "evidence").mkdir(parents=True)
    (work.folder / "order.toml").write_text('backend = "fake"\n[[steps]]\nprotocol = "tiny.toml"')
    return work


def published_study(work):
    campaign(work, "--publish")
    return json.loads((work.folder / "reports/published/results.json").read_text())["studies"][0]


def test_a_killed_campaign_ends_as_an_unbroken_run_does_and_is_published(work):
    assert campaign(work, "--dry-run").stdout.endswith(
        f"design: seeds {', '.join(map(str, range(100, 108)))}\n"
    )
    process = work.start(*CAMPAIGN, "--checkpoint-every", "0.1s", environment=SLOWLY)
    wait_until(lambda: work.files("records/*.json", "campaign"))
    work.wait_for_checkpoint("campaign")
    process.kill()
    finish(process, -signal.SIGKILL)
    part = published_study(work)
    assert not any(effect["difference"] for effect in part["effects"].values())
    assert "missing" in {row["status"] for row in part["design"]["rows"]}

    assert "nothing more" in campaign(work).stdout
    whole = published_study(work)
    assert [e["difference"]["n"] for e in whole["effects"].values()] == [8, 8]
    assert len(work.files("manifests/*", "reports/evidence")) == 1
    work.audit("verify", "--store", "reports/evidence", "--run-code")

    order = [int(label.split()[-1]) for label in trained(work.run("--no-reuse"))]
    lengths = {row["seed"]: row["levels"]["length"] for row in whole["design"]["rows"]}
    assert [lengths[seed] for seed in order] == ["6"] * 4 + ["4"] * 4
    assert work.results() == work.results("campaign")


def test_a_task_of_the_array_trains_one_row_and_the_campaign_does_the_rest(work):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    task = {"SLURM_ARRAY_TASK_ID": "105", "DESIGN": "tiny.toml", "PATH": path}
    script = ["bash", REPOSITORY / "examples/your_seeds.sbatch", "--backend", "fake"]
    environment = os.environ | work.environment | task
    subprocess.run(script, cwd=work.folder, env=environment, check=True, timeout=300)
    assert [record.trial.seed for record in work.records("campaign")] == [105]
    assert "row-06 seed 105" not in (labels := trained(campaign(work)))
    assert (len(labels), len(work.files("manifests/*", "campaign"))) == (7, 1)


@pytest.mark.parametrize(
    ("step", "protocol", "cause"),
    [
        ('arm = "code"\nseeds = 2', PROTOCOL, "a design is trained whole"),
        ("seeds = 2", PROTOCOL, "name the arm"),
        ("", FULL_LENGTH, "it has no [design]"),
    ],
    ids=["a row", "seeds", "no design"],
)
def test_an_order_takes_a_design_whole(work, step, protocol, cause):
    work.protocol(protocol)
    (work.folder / "order.toml").write_text(f'[[steps]]\nprotocol = "tiny.toml"\n{step}')
    assert cause in campaign(work, "--dry-run", expect=2).stderr
