"""Weights that are named by protocol and arm, among made-up runs."""

import json
import shlex
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from audit.analysis.selection import RULES, select
from audit.capsnet.cli.run import evaluate_command
from audit.capsnet.weights.by_name import ArmQuery, find_weights
from audit.capsnet.weights.reading import load_weights
from audit.errors import InputError
from audit.runner.scheduling.planning import RunOptions
from audit.store.manifest import Manifest
from audit.store.store import Store
from audit.study.loading import load_protocol
from audit.study.resolution import Stop, resolve_study
from tests.capsnet.commands import command, worker
from tests.capsnet.stored import keep
from tests.report.made_up import World, fill, on_other_data
from tests.runner.harness import TINY

RUNS, EVIDENCE, FILE = Path("runs"), Path("reports/evidence"), Path("my idea.toml")
NAMED = ("--protocol", "tiny", "--arm", "code")
PROTOCOL = (
    TINY
    + """
[budgets.long]
trials = 3
steps = 80
data = { train_examples = 200, test_examples = 100, validation_examples = 100 }

[arms.last]
levels = { selection = "last", holdout = "on" }
"""
)
EDITED = PROTOCOL.replace("decoder_widths = [16]", "decoder_widths = [8]")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def study(budget="quick", text=PROTOCOL, stop=None, data_dir=None):
    FILE.write_text(text)
    file = load_protocol(FILE, data_dir and "images")
    return resolve_study(file, budget, stop, data_dir=data_dir)


def run(made, kept=(0,), root=RUNS, arm="code", world=None, **keeping):
    fill(root, made, range(3), [arm], world)
    keep(root, made, arm, kept, **keeping)
    return made


def found(protocol="tiny", arm="code", **query):
    return find_weights(ArmQuery(protocol, arm, **query), every_seed=True)


def trial_of(**query):
    return found(**query).stored.arm.trial


def images(name, seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (40, 28, 28), np.uint8)
    labels = np.arange(40) % 2
    np.savez(name, x_train=pixels, y_train=labels, x_test=~pixels[:20], y_test=labels[:20])
    return Path(name)


def test_the_longest_trial_with_weights_is_taken_unless_a_budget_is_named():
    run(study())
    long = run(study("long"), kept=())
    assert trial_of().steps == 40
    assert sum("80 steps" in note for note in found().notes) == 1
    keep(RUNS, long, "code", [1, 2])
    assert (trial_of().steps, trial_of(budget="Quick").steps) == (80, 40)
    assert (list(found().seeds), found().left_out) == ([1, 2], {0: "weights not kept"})
    assert any("--save-weights" in note for note in found().notes)
    assert list(find_weights(ArmQuery("tiny", "code")).seeds) == [1]
    assert (trial_of(seed=0).steps, list(found(seed=2).seeds)) == (40, [2])


def test_a_budget_stands_for_its_own_stop():
    run(study())
    run(study(stop=Stop(steps=60)))
    assert (trial_of().steps, trial_of(budget="quick").steps) == (60, 40)


@pytest.mark.parametrize(("arm", "rule"), [("holdout", "best-validation"), ("last", "last")])
def test_the_checkpoint_is_the_one_that_the_rule_selects(arm, rule):
    fill(RUNS, study(), range(8), [arm], World(trial_noise=15, error=20))
    keep(RUNS, study(), arm, range(8))
    seeds = found(arm=arm).seeds.values()

    def picked_by(rule):
        return [f"weights-{select(kept.record.value.evaluations, rule).step}" for kept in seeds]

    assert [each for each in RULES if picked_by(each) == [kept.name for kept in seeds]] == [rule]


def test_seeds_without_a_checkpoint_are_left_out_with_their_reason():
    world = World(diverged_late=(("last", 0), ("holdout", 0)), unfinished=(("last", 2),))
    run(study(), (0, 1), arm="last", world=world)
    assert found(arm="last").left_out == {0: "diverged", 2: "not finished"}
    fill(RUNS, study(), range(1), ["holdout"], world)
    keep(RUNS, study(), "holdout", [0])
    assert list(found(arm="holdout").seeds) == [0]
    assert sum("diverged" in note for note in found(arm="holdout").notes) == 1


def test_a_file_with_the_decoder_is_preferred():
    made = run(study(), range(3), kind="model")
    keep(RUNS, made, "code", (0, 1))
    assert [kept.name for kept in found().seeds.values()] == ["model-40", "weights-40", "model-40"]
    found().seeds[1].path.unlink()
    assert found().seeds[1].name == "model-40"


def test_the_users_copy_of_a_trial_wins_if_it_has_weights():
    run(study(), (0, 1), EVIDENCE)
    run(study(), (1, 2))
    assert [kept.record.store.root for kept in found().seeds.values()] == [EVIDENCE, RUNS, RUNS]
    assert list(found(stores=[EVIDENCE]).seeds) == [0, 1]


def test_only_the_arms_own_records_are_read():
    run(study("long"), arm="holdout")
    long = run(study("long"))
    with mock.patch.object(Store, "read", autospec=True, side_effect=Store.read) as read:
        found()
    keys = [call.args[2] for call in read.call_args_list if call.args[1].name == "record"]
    assert keys == list(long.arms["code"].trial.ids(range(3)).values())


def test_versions_of_an_arm_are_never_pooled():
    old = run(study("long"), range(3), written="2025").arms["code"].trial
    new = run(study(text=EDITED), written="2026").arms["code"].trial
    assert trial_of() == trial_of(protocol=str(FILE)) == new
    assert list(found().seeds) == [0]
    FILE.write_text(PROTOCOL)
    assert (trial_of(), trial_of(protocol=str(FILE))) == (new, old)
    FILE.write_text(PROTOCOL.replace("[16]", "[4]"))
    assert any("has changed" in note for note in found(str(FILE)).notes)
    FILE.unlink()
    assert trial_of(protocol=str(FILE)) == new


def test_editing_another_arm_leaves_an_arms_seeds_together():
    run(study())
    grown = study(text=PROTOCOL + '[arms.more]\nlevels.augmentation = "none"')
    fill(RUNS, grown, [3], ["code"])
    keep(RUNS, grown, "code", [3])
    assert list(found().seeds) == [0, 3]


def test_data_sets_are_never_pooled():
    first, second = (images(f"{seed}.npz", seed) for seed in range(2))
    run(study(data_dir=first), written="2025")
    run(study(data_dir=second), written="2026")
    assert found().stored.study.data.title == "1"
    run(on_other_data(study("long")), written="2027")
    run(study())
    assert found().stored.study.data.canonical
    assert found(dataset="images", data_dir=first).stored.study.data.title == "0"


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ({"protocol": "other"}, "tiny"),
        ({"arm": "holdout"}, "it has: code"),
        ({"budget": "long"}, "it has: quick"),
        ({"dataset": "smallnorb"}, "it has: mnist"),
        ({"seed": 7}, "seeds 0–2"),
        ({"seed": 1}, "--save-weights"),
    ],
)
def test_what_is_not_stored_is_refused_by_naming_what_is(query, named):
    run(study())
    with pytest.raises(InputError, match=named):
        found(**query)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("evaluate",), "--protocol"),
        (("evaluate", "--arm", "code"), "needs --protocol"),
        (("inspect", "--weights", "w.npz", "--seed", 0), "--seed"),
        (("evaluate", *NAMED, "--scores", "s.npy"), "--seed"),
        (("evaluate", *NAMED, "--store", "absent"), "absent"),
        (("export", *NAMED), "--out"),
        (("export", "--package", "--seed", 0), "--package"),
        (("predict", "a.png", "--store", RUNS), "--arm"),
    ],
)
def test_contradictory_flags_are_refused(arguments, named):
    run(study(), (0, 1))
    result = command(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert named in result.stderr.splitlines()[-1]


def test_a_file_that_is_not_its_records_is_refused():
    run(study(), (0, 1))
    first, second = (kept.path for kept in found().seeds.values())
    second.write_bytes(first.read_bytes())
    result = command("evaluate", *NAMED)
    assert (result.exit_code, f"{second}: does not match" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("verb", "examples", "value", "summary"),
    [
        ("evaluate", 200, lambda j: j["error_percent"], lambda j: j["error_percent"]),
        (
            "equivariance",
            2,
            lambda j: j["shares"]["rotation"]["first"],
            lambda j: j["shares"]["rotation"],
        ),
    ],
)
def test_every_seed_is_measured_and_stored_as_its_file_would_be(verb, examples, value, summary):
    run(study(), range(3), EVIDENCE)

    def measured(*arguments):
        return json.loads(command(verb, *arguments, "--examples", examples, "--json").stdout)

    singly = [measured("--weights", k.path, "--store", "each") for k in found().seeds.values()]
    with mock.patch("tests.capsnet.commands.worker", wraps=worker) as started:
        whole = measured(*NAMED)
    assert started.call_count == 1
    assert whole["seeds"] == [{"seed": seed, **each} for seed, each in enumerate(singly)]
    values = list(map(value, singly))
    assert len(set(values)) > 1
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert summary(whole)["mean"] == pytest.approx(np.mean(values))
    assert summary(whole)["interval"] == pytest.approx(expected._asdict())

    def stored(root):
        return {p.name: p.read_bytes() for p in Path(root).glob(f"{verb[:4]}*/*.json")}

    assert (len(stored(RUNS)), stored(RUNS), stored(EVIDENCE)) == (3, stored("each"), {})
    assert measured(*NAMED, "--seed", 1, "--store", EVIDENCE) == singly[1]
    assert len(stored(EVIDENCE)) == 1
    lines = command(verb, *NAMED, "--examples", examples).stdout.splitlines()
    assert [line.split()[0] for line in lines if "seed" in line] == [*["seed"] * 3, "mean"]


def test_an_arm_is_scored_by_its_own_metric():
    arm = "metric=both-digits"
    run(resolve_study(load_protocol("multimnist-discrepancies"), "quick"), arm=arm)
    named = ("--protocol", "multimnist-discrepancies", "--arm", arm)
    printed = json.loads(command("evaluate", *named, "--examples", 20, "--json").stdout)
    assert printed["errors"] == printed["failed_examples"] > printed["missed_objects"] / 2


def test_the_other_commands_take_the_lowest_seed():
    run(study(), (1, 2))
    lowest = found().seeds[1].path
    assert command("export", *NAMED, "--out", "m.safetensors").stdout == "m.safetensors\n"
    assert load_weights(Path("m.safetensors")).file.trial.seed == 1
    inspected = command("inspect", *NAMED, "--examples", 200, "--json")
    assert json.loads(inspected.stdout)["weights"]["name"] == lowest.name
    Image.fromarray(np.pad(np.full((14, 3), 255, np.uint8), 12)).save("one.png")
    by_name, by_file, by_default = (
        json.loads(command("predict", "one.png", "--json", *weights).stdout)
        for weights in (NAMED, ("--weights", lowest), ())
    )
    assert by_name == by_file != by_default


def hint(made, **options):
    manifest = Manifest(study=made, trials={"code": made.arms["code"].trial.ids(range(3))})
    text = evaluate_command(RunOptions(FILE, **options), manifest)
    if text is None:
        return None
    words = shlex.split(text)
    scored = json.loads(command(*words[1:], "--examples", 5, "--json").stdout)
    assert scored["weights"]["name"].startswith(made.arms["code"].trial.id)
    return words[2::2]


def test_the_hint_after_a_run_scores_that_runs_weights():
    assert hint(run(study(), kept=())) is None
    assert hint(run(study())) == ["--protocol", "--arm"]
    run(study("long"), root=EVIDENCE)
    assert hint(study()) == ["--protocol", "--arm", "--budget"]
    assert hint(run(study("long", stop=Stop(steps=50)))) == ["--protocol", "--arm", "--store"]
    assert hint(run(study(stop=Stop(steps=10)))) == ["--weights"]
    assert hint(run(study(), root=Path("b")), store="b") == ["--protocol", "--arm", "--store"]
    own = images("own.npz", 0)
    assert hint(run(study(data_dir=own)), dataset=own) == ["--protocol", "--arm", "--dataset"]


def test_the_hint_allows_the_code_that_the_weights_need():
    Path("idea.py").write_text("def squash(capsules):\n    return capsules\n")
    text = PROTOCOL.replace("conv1.maps", 'squash = "idea.py:squash"\nconv1.maps')
    assert hint(run(study(text=text))) == ["--protocol", "--arm"]
    assert hint(run(study(text=text, stop=Stop(steps=10)))) == ["--weights", "--run-code"]
