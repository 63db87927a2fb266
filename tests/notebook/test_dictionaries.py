"""A protocol as a dictionary is the same protocol as in a file."""

import json
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from audit import api
from audit.store.evidence import Evidence
from tests.runner.harness import TINY, git

pytestmark = pytest.mark.usefixtures("here")

FILE = """
name = "Idea"
extends = "parts/base.toml"

[arms."lr-0.5"]
model.squash = "parts/Idea.py:Squash"
model.decoder_widths = [8, 16]
training.learning_rate = [1e-3, 3e-3]
training.epochs = 7
data.holdout = true
"""
AS_TYPED = {
    "name": np.str_("Idea"),
    "extends": Path("parts/base.toml"),
    "arms": {
        "lr-0.5": {
            "model.squash": Path("parts") / "Idea.py:Squash",
            "model": {"decoder_widths": (8, np.int64(16))},
            "training.learning_rate": np.array([1e-3, 3e-3], np.float32),
            "training.epochs": np.array(7),
            "data": {"holdout": np.True_},
        }
    },
}
LOOP = {}
LOOP["arms"] = LOOP


@pytest.fixture
def parts(here):
    Path("parts").mkdir()
    Path("parts/base.toml").write_text(TINY)
    Path("parts/Idea.py").write_text("def Squash(s):\n    return s\n")


def refusal(protocol):
    with pytest.raises(api.InputError) as raised:
        api.plan(protocol)
    return str(raised.value)


def test_a_notebooks_values_give_the_files_study_and_trials(parts):
    Path("idea.toml").write_text(FILE)
    plan = api.plan("idea.toml", trials=1)
    assert len(plan.arms) == 4
    assert api.plan(AS_TYPED, trials=np.int64(1)) == plan
    assert api.plan(AS_TYPED, arms=pd.Series(["code"]).unique()).trainings == 2
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "slip",
    [
        "[arms.a]\ntraining.learnig_rate = 0.1",
        "[arms.a]\ntraining.epochs = 1.5",
        "[arms.a]\ntraining.learning_rate = nan",
        "[arms.a]\nmodel.squash = 'absent.py:squash'",
        "[arms.Code]",
        "[claims.error]\nvalue = 1",
    ],
)
def test_a_slip_gets_the_files_message(here, slip):
    here.protocol(TINY + slip)
    in_a_file = refusal("tiny.toml")
    assert refusal(tomllib.loads(TINY + slip)) == in_a_file.replace("tiny.toml", "protocol")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"arms.a.model.squash": lambda s: s}, "arms.a.model.squash: workers read code from files"),
        ({"title": None}, "title: None is no value"),
        ({"vary": {"a", "b"}}, "vary: expected .* not a set"),
        ({"budgets.quick.trials": 3}, "budgets.quick.trials: given twice"),
        ({"vary": range(10**12)}, "vary: more than the limit"),
        ({"title": "a" * 10**6}, "at most 1,000,000 bytes"),
        (LOOP, "nested more deeply"),
    ],
)
def test_what_no_file_could_hold_is_refused_by_its_place(changes, cause):
    with pytest.raises(api.InputError, match=f"^protocol: .*{cause}"):
        api.plan(tomllib.loads(TINY) | changes)


@pytest.mark.slow
def test_the_reports_command_repeats_it_and_a_paper_is_never_registered(here, parts):
    Path("parts/shift.py").write_text("def shift(batch, generator):\n    return batch\n")
    Path("parts/base.toml").write_text(TINY.replace('levels.holdout = "on"', "data.holdout = true"))
    git("init")
    git("add", "parts")
    git("commit", "-m", "All that it reads")
    protocol = {
        "extends": "parts/base.toml",
        "paper.title": "A paper",
        "settings.data.augmentation": "parts/shift.py:shift",
    }
    options = {"backend": "fake", "arms": ["code"], "trials": 1, "quiet": True}
    assert api.run(protocol, **options).finished == 1
    api.report("out", protocol=protocol)
    results = json.loads(Path("out/results.json").read_text())
    assert results["registration"]["commit"] is None

    (study,) = (manifest.study for manifest in Evidence([Path("runs")]).manifests())
    (command,) = results["studies"][0]["commands"]
    plan = json.loads(here.audit("plan", *shlex.split(command)[2:], "--json").stdout)
    assert (plan["protocol"], plan["study"], plan["to_run"]) == ("notebook", study.id, 0)
