"""`FILE.py:NAME`, grids and `extends` in a protocol. Nothing here may run the code."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from audit import api
from audit.errors import InputError
from audit.runner.scheduling.planning import RunOptions, make_plan
from audit.study.loading import load_protocol
from audit.study.resolution import resolve_study
from audit.study.settings import Settings
from audit.study.trial import Trial
from implementations.models import EfficientCapsNetDescription
from implementations.user_code import UserCodeError
from implementations.user_code.snapshot import MAX_BYTES, UserCode

BASE = 'extends = "mnist-ablations"\nvary = []\n'
IDEA = "raise SystemExit('it was run')\n# größer\ndef Soft(s): return s\ndef soft(s): return s\n"
SQUASH = '[arms.Mine]\nmodel.squash = "Idea.py:Soft"\n'


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("own/Idea.py", IDEA)


def study(text=SQUASH, base=BASE):
    write("own/idea.toml", base + text)
    return resolve_study(load_protocol("own/idea.toml"))


def trial(text=SQUASH):
    return study(text).arms["mine"].trial


def test_the_record_keeps_the_code_and_no_folder():
    stored = Trial.model_validate_json(trial().model_dump_json())
    code = stored.model.squash
    assert (code.file, code.name, code.source) == ("Idea.py", "Soft", IDEA)
    assert stored.id == trial().id
    assert "own" not in stored.model_dump_json()


def test_the_content_and_the_name_make_the_identity():
    first, baseline = trial().id, study().arms["code"].trial.id
    assert trial(SQUASH.replace(":Soft", ":soft")).id != first
    write("elsewhere/copy.py", "\ufeff" + IDEA.rstrip().replace("\n", "\r\n"))
    assert trial(SQUASH.replace("Idea.py", "../elsewhere/copy.py")).id == first
    write("own/Idea.py", IDEA.replace("return s", "return -s"))
    assert trial().id != first
    assert study().arms["code"].trial.id == baseline


def test_the_files_that_it_imports_are_kept_and_count():
    write("own/Idea.py", "import json\ndef Soft(s):\n    from parts.gain import gain")
    write("own/parts/gain.py", "from . import constants\nfrom ..shared import x")
    for name in ("parts/constants.py", "shared.py", "unused.py", "json.py"):
        write(f"own/{name}", "x = 1")
    first = trial()
    kept = [path for path, _ in first.model.squash.modules]
    assert kept == ["parts/constants.py", "parts/gain.py", "shared.py"]
    write("own/unused.py", "x = 2")
    assert trial().id == first.id
    write("own/parts/constants.py", "x = 2")
    assert trial().id != first.id


def test_a_copy_runs_without_its_files_and_apart_from_another(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    main = "from own_parts.gain import x\nfrom .own_parts import gain\ndef f(): return gain.y() + x"
    copies = [
        UserCode("idea.py", "f", main, (("own_parts/gain.py", f"x = {x}\ndef y(): return 6 / x"),))
        for x in (1, 2, 0)
    ]
    assert [copy.load()() for copy in copies[:2]] == [7, 5]
    with pytest.raises(UserCodeError) as caught, copies[2].explained():
        copies[2].load()()
    assert str(caught.value).splitlines() == [
        "own_parts/gain.py, line 2: ZeroDivisionError: division by zero",
        "    def y(): return 6 / x",
        "  called from idea.py, line 3: def f(): return gain.y() + x",
    ]


def test_a_network_takes_the_task_and_leaves_the_settings_of_ours():
    text = "[settings.model]\nconv1.maps = 4\ndecoder_widths = [9]\n"
    text += '[arms.mine]\nnetwork = "Idea.py:Soft"'
    model = study(text, 'extends = "multimnist-discrepancies"\n').arms["mine"].trial.model
    assert (model.image_side, model.objects, model.decoder_widths) == (36, 2, (9,))


def test_a_level_can_be_a_users_code():
    text = '[axes.squash.levels.mine]\nmodel.squash = "Idea.py:Soft"'
    arms = study(text, 'extends = "mnist-ablations"\n').arms
    assert arms["squash=mine"].trial.id == trial().id


def test_lists_make_a_grid():
    arms = study(
        '[arms.g]\nmodel.squash = ["Idea.py:Soft", "Sabour"]\nmodel.decoder_widths = [8, 4]\n'
        "training.learning_rate = [1e-3, 2e-3]\n"
        '[arms.h]\nbase = "g"\nlevels.coupling = ["uniform"]\n'
        "[arms.w]\nmodel.decoder_widths = [[8, 4], []]\n"
        '[arms.n]\nnetwork = ["Idea.py:Soft", "Idea.py:soft"]'
    ).arms
    pairs = [
        f"squash={s},learning_rate={r}" for s in ("idea.py:soft", "sabour") for r in (0.001, 0.002)
    ]
    assert list(arms) == [
        *("code", *(f"g,{pair}" for pair in pairs), *(f"h,{p},coupling=uniform" for p in pairs)),
        *("w,decoder_widths=8-4", "w,decoder_widths=none", "n,1", "n,2"),
    ]
    assert len({arm.trial.id for arm in arms.values()}) == len(arms)
    last = arms[f"h,{pairs[1]},coupling=uniform"].trial
    assert (last.model.squash.name, last.model.coupling) == ("Soft", "uniform")
    assert (last.rates, last.model.decoder_widths) == ((0.002,), (8, 4))
    plan = api.plan("own/idea.toml", arms=["W"])
    assert [arm.name for arm in plan.arms] == ["w,decoder_widths=8-4", "w,decoder_widths=none"]


def test_a_file_extends_a_users_file_whose_paths_stay_its_own():
    write("own/Base.toml", BASE + 'name = "base"\n' + SQUASH + "[budgets.quick]\nepochs = 2")
    write("mid/mid.toml", 'extends = "../own/Base.toml"\n[budgets.quick]\nsteps = 7')
    write(
        "top.toml", 'extends = "mid/mid.toml"\n[arms.more]\nbase = "mine"\nmodel.log_priors = false'
    )
    found = resolve_study(load_protocol("top.toml"))
    assert (found.protocol, list(found.arms)) == ("top", ["code", "mine", "more"])
    assert (found.arms["more"].trial.steps, found.arms["more"].trial.model.squash.source) == (
        7,
        IDEA,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('model.squash = "idea.py:Soft"', r"model.squash: cannot read own/idea.py: No such file"),
        ('model.squash = "Idea.py"', "'Idea.py' is not FILE.py:NAME"),
        ('model.squash = "a\\u0000.py:f"', "cannot read .*null"),
        ('model.squash = "mine"', "choose from: exponential, sabour, FILE.py:NAME"),
        ('model.squash = "sabor"', "did you mean 'sabour'"),
        ('model.squash = { source = "x" }', 'expected a name or "FILE.py:NAME"'),
        ('model.normalisation = "Idea.py:Soft"', "choose from: batch, instance$"),
        ('model.squash = "broken.py:f"', "own/broken.py, line 2: SyntaxError"),
        ('model.squash = "latin.py:f"', "own/latin.py is not UTF-8 text"),
        ('model.squash = "huge.py:f"', "at most 250,000 bytes"),
        ('network = "Idea.py:Soft"\nlevels.squash = "sabour"', "does not act on Idea.py:Soft"),
        ('network = "capsnet"\nmodel.squash = "Idea.py:Soft"', "unknown key 'squash'"),
        ("training.epochs = []", "arms.mine.training.epochs: the list is empty"),
        ("training.epochs = [1, 1]", "1 is listed twice"),
        ("training.epochs = [1, 0]", "arms.mine,epochs=0.training.epochs: must be greater"),
        ("\n".join(f"model.k{n} = [1, 2]" for n in range(60)), "passes the limit of 500 arms"),
    ],
)
def test_a_slip_names_its_place(text, message):
    write("own/broken.py", "\ndef f(:")
    write("own/latin.py", "\n\n# größer".encode("latin-1"))
    write("own/huge.py", "#" * (MAX_BYTES + 1))
    with pytest.raises(InputError, match=message):
        study(f"[arms.mine]\n{text}")


@pytest.mark.parametrize(
    ("parent", "message"),
    [("other.toml", "extends itself"), ("absent.toml", r"there is no file own/absent\.toml")],
)
def test_a_bad_parent_is_named(parent, message):
    write("own/other.toml", 'extends = "idea.toml"')
    with pytest.raises(InputError, match=message):
        study("", f'extends = "{parent}"')


def test_code_for_the_other_framework_is_refused_or_left_out():
    write("own/Idea.py", "import torch")
    write("own/idea.toml", 'extends = "mnist-discrepancies"\nsettings.model.squash = "Idea.py:f"')
    assert any("leaving out the arm other-backend" in n for n in api.plan("own/idea.toml").notes)
    with pytest.raises(InputError, match=r"Idea\.py:f is written for torch; choose that with"):
        api.plan("own/idea.toml", backend="tensorflow")


def test_a_descriptions_subclass_is_not_taken_for_its_parent():
    @dataclass(frozen=True, kw_only=True)
    class Mine(EfficientCapsNetDescription):
        gain: float = 2

    with pytest.raises(ValueError, match="Mine would be taken for Efficient-CapsNet"):
        Settings(model=Mine(), data={})
    with pytest.raises(ValueError, match="Mine would be taken for Efficient-CapsNet"):
        _ = trial().model_copy(update={"model": Mine()}).id


def test_an_idea_follows_a_users_images():
    images, labels = np.zeros((8, 48, 48, 3), "u1"), np.arange(8) % 4
    images[..., 0] = np.arange(8)[:, None, None] * 30
    np.savez("set.npz", x_train=images, y_train=labels, x_test=~images, y_test=labels)
    write("own/idea.toml", BASE + SQUASH + '[arms.net]\nnetwork = "Idea.py:Soft"')
    plan = make_plan(RunOptions("own/idea.toml", dataset="set.npz", trials=1))
    ours, mine, net = (job.trial.model for job in plan.jobs)
    assert mine.without_user_code() == ours
    assert (net.image_shape, net.classes) == ((48, 48, 3), 4)
    assert net.decoder_widths == ours.decoder_widths
    assert not plan.reused
