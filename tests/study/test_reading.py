"""Protocol files as people bring them."""

import os
import re
import subprocess
import sys
import time
from importlib.resources import files

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from audit.errors import InputError
from audit.study import limits
from audit.study.loading import load_protocol
from audit.study.resolution import resolve_study

CLEAN = """name = "mine"
dataset = "mnist"
vary = ["norm_order", "width"]

[axes.width]
code = "wide"
levels.wide = {}
levels.narrow.model.conv1.maps = 8

[arms.code]

[arms.slow]
levels = { augmentation = "none" }
training.learning_rate = 1e-4
model.squash = "sabour"

[budgets.quick]
trials = 2
steps = 10
"""
FILE_PER_EXAMPLE = settings(
    max_examples=150, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "mine.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return resolve_study(load_protocol(path))

    return read


def test_adding_an_arm_or_an_axis_takes_no_code(read):
    arms = read(CLEAN).arms
    assert list(arms) == ["code", "slow", "norm_order=before-activation", "width=narrow"]
    assert arms["slow"].trial.rates == (1e-4,)
    assert arms["width=narrow"].trial.model.conv1.maps == 8


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"\ufeff{CLEAN}".encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.upper(),
        CLEAN.title(),
    ],
    ids=["bom", "utf-16", "utf-16-be", "crlf", "cr", "upper", "title"],
)
def test_other_spellings_read_as_the_clean_file(read, content):
    assert read(content) == read(CLEAN)


def test_prose_keeps_its_case_and_stays_out_of_the_identity(read):
    study = read(f'title = "My <b>Title</b>"\n{CLEAN}')
    assert (study.title, study.id) == ("My <b>Title</b>", read(CLEAN).id)
    assert read(f"{CLEAN}margin = 0.5").id != study.id
    assert read(CLEAN.replace("1e-4", "1e-4\ntraining.lr_decay = 0.5")).id != study.id


def test_only_an_unchanged_copy_counts_as_a_shipped_protocol(read):
    text = (files("protocols") / "mnist-ablations.toml").read_text(encoding="utf-8")
    assert read(text.replace("\n", "\r\n")).shipped
    assert read(text.replace("MNIST: ablations", "Reworded")).shipped
    assert not read(text.replace("margin = 0.2", "margin = 2")).shipped


def test_extending_a_shipped_protocol_shares_its_trials(read):
    mine = read('extends = "mnist-ablations"\narms.wide.model.conv1.maps = 64')
    theirs = resolve_study(load_protocol("mnist-ablations"))
    assert (mine.protocol, mine.shipped) == ("mine", False)
    assert read('extends = "mnist-ablations"\nbudgets.quick.epochs = 1').budget.steps is None
    assert mine.arms == theirs.arms | {"wide": mine.arms["wide"]}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dataset =", "datset =", "datset: unknown key 'datset'; did you mean 'dataset'?"),
        ('"mnist"', '"minst"', "dataset: unknown data set 'minst'; did you mean 'mnist'?"),
        (
            '"norm_order"',
            '"norm-order"',
            "vary: unknown axis 'norm-order'; did you mean 'norm_order'?",
        ),
        ("augmentation =", "augment =", "arms.slow.levels: unknown axis 'augment'; did you mean"),
        (
            '"none"',
            '"non"',
            "arms.slow.levels.augmentation: unknown level 'non'; did you mean 'none'?",
        ),
        (
            "[arms.slow]",
            '[arms.slow]\nbase = "cod"',
            "arms.slow.base: unknown earlier arm 'cod'; did",
        ),
        ("[arms.slow]", '[arms.slow]\nagainst = "slow"', "arms.slow.against: unknown arm 'slow'"),
        ("[arms.code]", "[arms.cod]", "reference: unknown arm 'code'; did you mean 'cod'?"),
        ("[arms.code]", "[arms.code]\n[arms.Code]", "arms.Code: given twice"),
        ("[arms.slow]", '[arms."a\\nb"]', "printable characters on one line"),
        ("trials = 2", 'trials = "2"', 'budgets.quick.trials: expected a whole number, not "2"'),
        ("trials = 2", "trials = true", "budgets.quick.trials: expected a whole number, not true"),
        (
            "trials = 2",
            "trials = 99999",
            "budgets.quick.trials: must be less than or equal to 10000",
        ),
        ("trials = 2", "", "budgets.quick.trials: this key is required"),
        ("steps = 10", "steps = 10\nepochs = 1", "budgets.quick: give steps or epochs, not both"),
        ("steps = 10", "steps =\xa010", "(at line 19, column 8): 'steps =\\xa010'"),
        (
            "steps = 10",
            "[budgets.big]\ntrials = 1\ndata.test_exmples = 1",
            "budgets.big.data.test_exmples",
        ),
        ("1e-4", "nan", "arms.slow.training.learning_rate: must be a finite number"),
        ("learning_rate", "learning_rat", "arms.slow.training.learning_rat: unknown key"),
        ("learning_rate = 1e-4", "plateau = true", "arms.slow.training.plateau: needs validation"),
        (
            '"sabour"',
            '"sabor"',
            "arms.slow.model.squash: unknown value 'sabor'; did you mean 'sabour'?",
        ),
        ('squash = "sabour"', "classes = 5", "arms.slow.model.classes: mnist needs 10, not 5"),
        (
            'squash = "sabour"',
            "conv3.kernel = 30",
            "arms.slow.model: conv3: a 30×30 kernel does not fit",
        ),
        ('squash = "sabour"', "conv4.maps = 100", "do not divide into capsules of 8"),
        ('squash = "sabour"', "conv2.maps = 9999999", "parameters are more than the limit"),
        ('squash = "sabour"', 'decoder = "convolutional"', "use the dense decoder"),
        ('model.squash = "sabour"', 'network = "capsnt"', "arms.slow.network: unknown network"),
        ('model.squash = "sabour"', 'analysis.view = "x"', "arms.slow.analysis.view: unknown view"),
        (
            "conv1.maps",
            "conv1.map",
            "axes.width.levels.narrow.model.conv1.map: unknown key 'map'; did",
        ),
        ("conv1.maps = 8", "conv1.maps = 0", "narrow.model.conv1: maps, kernel and stride must be"),
        ("wide = {}", "wide.model.conv1.maps = 9", "axes.width.levels.wide: the code's level"),
        ("model.squash", 'data.augmentation = "byerly"\nmodel.squash', "undoes augmentation=none"),
        (
            "[arms.code]",
            "[arms.code]\nmodel.conv1.maps = 9",
            "arms.code sets model.conv1.maps, which",
        ),
        ('"none" }', '"code" }\ndata.augmentation = "none"', "undoes augmentation=code"),
        ('name = "mine"', "format = 2", "format 2 is newer than this release reads"),
    ],
)
def test_a_slip_gets_one_message_with_its_place(read, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)) as error:
        read(CLEAN.replace(old, new))
    assert "mine.toml: " in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "#" * limits.PROTOCOL_BYTES, "at most 1,000,000 bytes"),
        (CLEAN + "".join(f"[arms.a{n}]\n" for n in range(limits.ARMS)), "limit of 500 arms"),
        ("x = " + "[" * 100_000, "not valid TOML"),
        ("x" + ".x" * 50 + " = 1", "nested more deeply"),
        ("x = 1\nx" + ".x" * 100_000 + " = 1", "line 2: nested more deeply"),
        ("x = {" + "'=,'." * 100_000 + "x = 1}", "line 1: nested more deeply"),
        ('x = "' + '\\"' * 400_000, "not valid TOML"),
        ("x = [" + "1," * 100_000 + "]", "x: more than the limit of 2,000 items"),
        (b"title = 'caf\xe9'", "line 1 is not UTF-8"),
    ],
    ids=["size", "arms", "brackets", "depth", "key", "inline key", "quotes", "list", "encoding"],
)
def test_limits(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    "text", ['"\\" {}"', "'{}'", '"""\n"" \\"""\n{}""""', "'''\n''{}\n'''", '"{0}" # it\'s {0}']
)
def test_dots_in_prose_are_not_taken_for_a_key(read, text):
    dots = "a." * 50
    assert dots in read(f"title = {text.format(dots)}\n{CLEAN}").title


def test_the_longest_schedule_is_not_hashed_again_for_each_seed(read):
    longest = f"settings.training.epochs = {limits.EPOCHS}\n{CLEAN.replace('steps = 10', '')}"
    trial = read(longest).arms["slow"].trial
    began = time.process_time()
    ids = trial.ids(range(limits.TRIALS))
    assert time.process_time() - began < 2
    assert all(ids[seed] == trial.with_seed(seed).id for seed in (0, 7, 10, 9_999))


def test_accents_work_in_an_ascii_locale(tmp_path):
    path = tmp_path / "étude.toml"
    path.write_text(CLEAN.replace('name = "mine"', "").replace("slow", '"réglé"'), "utf-8")
    options = ["--protocol", path, "--arm", "RÉGLÉ", "--store", tmp_path / "runs"]
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output(
        [sys.executable, "-m", "audit", "plan", *options], env=os.environ | ascii_only
    ).decode()
    assert output.startswith("étude, budget quick")
    assert "réglé" in output


def reads_or_refuses(read, content):
    try:
        return bool(read(content).arms)
    except InputError as error:
        return "mine.toml" in str(error)


@FILE_PER_EXAMPLE
@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.binary(max_size=6))
def test_any_damage_is_read_or_refused(read, start, length, inserted):
    clean = CLEAN.encode()
    assert reads_or_refuses(read, clean[:start] + inserted + clean[start + length :])


VALUES = st.recursive(
    st.sampled_from(['"x"', '""', "0", "-1", "2.5", "inf", "true", "2020-01-01", "9" * 30, "{}"]),
    lambda inner: inner.map("[{}]".format) | inner.map("{{ a = {} }}".format),
    max_leaves=3,
)
KEYS = [
    *("name", "format", "extends", "reference", "vary", "axes", "axes.holdout.levels", "arms"),
    *(
        "settings",
        "settings.network",
        "budgets.other",
        "budgets.quick.data",
        "budgets.quick.margin",
    ),
    *(f"arms.code.{key}" for key in ("base", "levels", "keep", "backend", "data.pixel_scale")),
    *(f"settings.model.{key}" for key in ("kind", "conv1", "primary_kernel", "decoder_widths")),
    *("settings.model.class_dimension", "settings.training.epochs", "settings.analysis.view"),
]


@FILE_PER_EXAMPLE
@given(st.sampled_from(KEYS), VALUES)
@example(key="budgets.quick.data", value="{ a = inf }")
def test_any_value_anywhere_is_read_or_refused(read, key, value):
    assert reads_or_refuses(read, f'dataset = "mnist"\nbudgets.quick.trials = 1\n{key} = {value}')
