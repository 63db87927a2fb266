"""`training.optimiser`, `training.loss` and `data.augmentation` in a protocol."""

from pathlib import Path

import numpy as np
import pytest

from audit.data.registry import DATASETS
from audit.data.user_augmentation import AugmentedPipeline
from audit.errors import InputError
from audit.study.loading import load_protocol
from audit.study.resolution import resolve_study
from audit.study.study import Study
from tests.data.synthetic import write_smallnorb

IDEA = "def Mine(x, generator): return x + generator.random()\ndef other(x): pass\n"
KEYS = ["training.optimiser", "training.loss", "data.augmentation"]
OPTIMISER = 'training.optimiser = "Idea.py:Mine"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Idea.py").write_text(IDEA)


def study(text, dataset="mnist", **options):
    Path("p.toml").write_text(f"dataset = '{dataset}'\n{text}\n[budgets.b]\ntrials = 1\nsteps = 2")
    return resolve_study(load_protocol("p.toml"), **options)


@pytest.mark.parametrize("key", KEYS)
def test_the_name_and_the_content_make_the_identity_and_the_file_does_not(key):
    def ids(reference):
        found = study(f'[settings]\n{key} = "{reference}"')
        stored = Study.model_validate_json(found.model_dump_json())
        assert (stored, stored.id, stored.runs_users_code) == (found, found.id, True)
        return {found.id, stored.arms["code"].trial.id}

    first = ids("Idea.py:Mine")
    Path("copy.py").write_text(IDEA)
    assert ids("copy.py:Mine") == first
    Path("copy.py").write_text(IDEA + "edited = True")
    assert not first & (ids("copy.py:Mine") | ids("Idea.py:other"))


@pytest.mark.parametrize(("key", "ours"), list(zip(KEYS, ["adam", "default", "code"], strict=True)))
def test_levels_lists_and_extended_files_take_them(key, ours):
    Path("sub").mkdir()
    Path("Idea.py").rename("sub/Idea.py")
    Path("sub/base.toml").write_text(
        f'[axes.a]\ncode = "x"\nlevels.x = {{}}\nlevels.y.{key} = "Idea.py:other"\n'
        f'[arms.code]\n[arms.grid]\n{key} = ["{ours}", "Idea.py:Mine"]'
    )
    arms = study('extends = "sub/base.toml"\nvary = ["a"]').arms.values()
    codes = [[code.name for code in arm.trial.user_code.values()] for arm in arms]
    assert codes == [[], [], ["Mine"], ["other"]]
    assert [arm.same_trials_as for arm in arms] == [None, "code", None, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"[settings]\n{OPTIMISER}training.learning_rate = 5e-4", "learning_rate: does not act"),
        (f"[settings]\ntraining.lr_decay = 1\n[arms.code]\n{OPTIMISER}", "settings.training.lr_d"),
        (f"vary = ['lr_floor']\n[settings]\n{OPTIMISER}", "levels.none.training.lr_floor: does"),
        (f"[settings]\n{OPTIMISER}training.plateau = true", "plateau: does not act"),
        ("[settings]\n" + OPTIMISER.replace("iser", "izer"), "did you mean 'optimiser'"),
        ("[settings]\ntraining.optimiser = 'sgd'", "FILE.py:NAME"),
        ("[settings]\ndata.augmentation = 'flip'", "FILE.py:NAME"),
        ("[settings]\ntraining.loss = { name = 'x' }", 'expected a name or "FILE.py:NAME"'),
    ],
)
def test_a_slip_is_named(text, message):
    with pytest.raises(InputError, match=message):
        study(text)


def test_no_rate_is_recorded_beside_an_optimiser():
    arm = study(f"[settings]\n{OPTIMISER}").arms["code"]
    assert arm.trial.rates == ()
    assert set(arm.settings.training.model_dump()) == {"epochs", "batch_size", "optimiser"}


@pytest.mark.parametrize("dataset", ["mnist", "smallnorb", "multimnist"])
def test_every_data_set_takes_an_augmentation(dataset, tmp_path):
    if place := tmp_path if dataset == "smallnorb" else None:
        write_smallnorb(place)
    text = '[settings]\ndata.augmentation = "Idea.py:Mine"'
    trial = study(text, dataset, data_dir=place).arms["code"].trial
    DATASETS[dataset].prepare(place)
    plain = DATASETS[dataset].pipeline(place, trial.data_settings)
    augmented = AugmentedPipeline(plain, trial.user_code["augmentation"], 0)
    added = []
    for seed, epoch, first in [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]:
        before, after = (next(p.batches(seed, epoch, 4, first)) for p in (plain, augmented))
        added.append(round(float((after.images - before.images).mean()), 4))
        expected = before.targets if dataset == "multimnist" else after.images[:, None]
        np.testing.assert_equal(after.targets, expected)
    assert len({0, *added}) == 5
