"""`[design]` in a protocol: its rows and seeds, what is refused, and what `plan` says."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from audit import api
from audit.cli import main
from audit.errors import InputError
from audit.runner.scheduling.planning import RunOptions, make_plan
from audit.stats.main_effects import detectable_in_design, pairs_to_detect
from audit.study.loading import load_protocol
from audit.study.resolution import resolve_study
from tests.report.made_up import World, fill, study

BUDGET = "\n[budgets.quick]\ntrials = 2\nsteps = 10\n"
TWO = 'design.factors = { routing_scale = "sqrt8", stem_stride = "1" }\n'
REGISTRATION = Path(__file__).parents[2] / "docs" / "preregistration.md"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text, head='dataset = "mnist"\n', budget=BUDGET):
    Path("mine.toml").write_text(head + text + budget)
    return "mine.toml"


def resolved(*arguments, **options):
    return resolve_study(load_protocol(written(*arguments, **options)))


def many(count):
    """That many axes, each of which sets a key of its own."""
    keys = [f"model.conv{n}.{key} = {to}" for n in range(1, 5) for key, to in (("maps", 16),)]
    keys += [f"model.conv{n}.kernel = 2" for n in range(1, 5)]
    return "".join(
        f'axes.a{n} = {{ code = "off", levels.off = {{}}, levels.on = {{ {key} }} }}\n'
        f'design.factors.a{n} = "on"\n'
        for n, key in enumerate((keys + [""] * count)[:count])
    )


def test_the_shipped_design_is_the_registered_one():
    made = study("mnist-factorial", "paper")
    page = REGISTRATION.read_text("utf-8")
    factors = re.findall(r"^\| [A-J] \| `(\w+)` \| `(\S+)` \| `(\S+)` \|", page, re.MULTILINE)
    assert factors == [(axis, f.reference_level, f.level) for axis, f in made.factors.items()]
    rows = {int(seed): signs for seed, signs in re.findall(r"\b(1\d\d) +([-+]{10})", page)}
    assert rows == {
        made.seed(arm, 0): "".join("-+"[switched] for switched in made.row(arm))
        for arm in made.arms
    }
    assert sorted(rows) == list(range(100, 124))
    assert f"`{made.id}`" in page


def test_each_row_trains_the_levels_that_it_is_shown_with():
    made = study("mnist-factorial", "paper")
    assert made.reference == "code"
    assert made.arms["code"].trial.with_seed(0) == study(budget="paper").arms["code"].trial
    for name, arm in made.arms.items():
        levels, trial = made.factor_levels(name), arm.trial
        assert trial.steps == int(levels["epochs"]) * 3750
        assert trial.rates[1] == pytest.approx(5e-4 * float(levels["lr_decay"]))
        assert trial.model.conv4.stride == int(levels["stem_stride"])
        assert trial.data["pixel_scale"] == int(levels["pixel_scale"])
    floored = [name for name, arm in made.arms.items() if arm.trial.rates[-1] == 5e-5]
    assert len(floored) == 9
    acting = {axis: factor.acting_rows for axis, factor in made.factors.items()}
    assert acting == dict.fromkeys(acting, 24) | {"lr_floor": 18}


def test_factors_that_cannot_act_are_named():
    notes = api.plan("mnist-factorial", budget="standard").notes
    epochs = dict(
        re.findall(r"factor (\S+) cannot act before the stop.*epoch (\d+)", "\n".join(notes))
    )
    assert epochs == {"epochs=100": "101", "lr_decay=0.98": "2", "lr_floor=none": "77"}
    notes = api.plan(written('design.factors = { selection = "last", stem_stride = "1" }')).notes
    assert [note for note in notes if "cannot act" in note] == [
        "the factor selection=last cannot act: it changes no training"
    ]


@pytest.mark.parametrize(
    ("text", "rows", "mirrored"),
    [
        (TWO, 8, True),
        (TWO + "design.runs = 16", 16, True),
        (many(4), 8, True),
        (many(5), 16, True),
        (many(5) + "design.runs = 12", 12, False),
        (many(23), 48, True),
    ],
    ids=["2", "2 in 16", "4", "5", "5 in 12", "23"],
)
def test_every_trial_has_a_seed_of_its_own(text, rows, mirrored):
    plan = api.plan(written(text), reuse=False)
    assert [row.seed for row in plan.design.rows] == list(range(2 * rows))
    assert (plan.trainings, len(plan.arms), plan.design.mirrored) == (2 * rows, rows, mirrored)
    assert any("too few to mirror" in note for note in plan.notes) != mirrored


def test_the_order_and_case_in_which_factors_are_typed_change_nothing():
    other = '[Design.Factors]\nStem_Stride = "1"\nrouting_scale = " SQRT8"\n'
    assert resolved(other).id == resolved(TWO).id


def test_a_design_replaces_the_comparisons_of_the_protocol_that_it_extends():
    head = 'extends = "mnist-discrepancies"\nreference = "reported-holdout"\n'
    file = load_protocol(written('design.factors = { epochs = "150", plateau = "on" }', head, ""))
    made = resolve_study(file, "paper")
    assert list(made.arms) == ["reported-holdout", *(f"row-{n:02}" for n in range(2, 9))]
    assert {arm.settings.training.epochs for arm in made.arms.values()} == {100, 150}
    assert all(arm.settings.data["holdout"] for arm in made.arms.values())
    assert made.factors["epochs"].reference_level == "100"
    fewer = resolved(TWO, 'extends = "mnist-factorial"\n')
    assert (list(fewer.factors), len(fewer.arms)) == (["routing_scale", "stem_stride"], 8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('design.factors = { stem_stride = "1" }', "from 2 to 23, not 1"),
        (many(24), "from 2 to 23, not 24"),
        (many(3) + "design.runs = 4", "design.runs: 4 are too few to estimate the error"),
        (TWO + "design.runs = 10", "no design of 10 runs for 2 factors; take one of 4, 8, 12"),
        (TWO.replace("stem_stride", "stride"), "design.factors: unknown axis 'stride'"),
        (TWO.replace('"1"', '"3"'), "design.factors.stem_stride: unknown level '3'"),
        (TWO.replace('"1"', '"2"'), "stem_stride: code has the level 2 already"),
        (
            'design.factors = { plateau = "on", holdout = "on" }',
            "plateau=on needs holdout=on, which half of the rows would lack",
        ),
        ('design.factors = { plateau = "on", squash = "sabour" }', "set levels.holdout in"),
        (
            'design.factors = { mine = "on", stem_stride = "1" }\n'
            'axes.mine = { code = "off", levels.off = {}, levels.on.model.conv4.stride = 3 }',
            "mine and stem_stride both set model.conv4.stride",
        ),
        (TWO + "arms.code.model.conv4.stride = 2", "undoes stem_stride=1"),
        (TWO + 'vary = ["squash"]', "vary: a design's rows take the place of every arm"),
        (TWO + "arms.code = {}\narms.mine = {}", "arms.mine: a design's rows take the place"),
        (TWO + "budgets.more = { trials = 4, looks = [2, 4] }", "looks: a design is examined once"),
    ],
    ids=lambda value: value[:30],
)
def test_a_design_that_cannot_be_read_is_refused_with_the_cause(text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        resolved(text)


def test_the_longest_rows_go_first():
    jobs = make_plan(RunOptions("mnist-factorial", "paper")).jobs
    sizes = [(job.trial.model.conv4.stride, job.trial.steps // 3750) for job in jobs]
    assert (sizes[:6], sizes[-6:]) == ([(1, 150)] * 6, [(2, 100)] * 6)


@pytest.mark.parametrize(
    ("options", "seeds"),
    [
        ({"seed": 129}, {"row-06": [129]}),
        ({"arms": ["row-02"], "first_seed": 148, "trials": 2}, {"row-02": [149, 173]}),
        ({"protocol": "mnist-ablations", "arms": ["code"], "seed": 7}, {"code": [7]}),
    ],
)
def test_a_run_can_take_part_of_it(options, seeds):
    plan = api.plan(**{"protocol": "mnist-factorial"} | options)
    assert {arm.name: list(arm.trial_ids) for arm in plan.arms} == seeds


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"first_seed": 105}, "begin at the seeds 100, 124"),
        ({"first_seed": 0}, "begin at the seeds 100, 124"),
        ({"first_seed": 76}, "begin at the seeds 100, 124"),
        ({"seed": 0}, "begin at the seeds 100, 124"),
        ({"seed": 101, "arms": ["code"]}, "101 belongs to row-02"),
        ({"seed": 101, "trials": 2}, "leave out --trials"),
    ],
)
def test_seeds_that_are_not_the_design_s_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        api.plan("mnist-factorial", **options)


def test_plan_shows_the_rows_and_what_they_can_detect():
    design = api.plan("mnist-factorial", budget="paper").design
    shift = detectable_in_design(10, 24)
    assert design.smallest_detectable == pytest.approx(shift * design.deviation)
    assert design.one_at_a_time_trials == 11 * pairs_to_detect(shift, 10)
    shown = CliRunner().invoke(main, ["plan", "--protocol", "mnist-factorial", "--budget", "paper"])
    assert re.search(r"row-13 +\+{10} +112 +375,000", shown.output)
    assert f"{design.smallest_detectable:.2g} points" in shown.output


def test_plan_s_deviation_is_of_an_arm_that_could_be_a_row_until_it_has_its_own():
    paired = resolved('vary = ["stem_stride", "squash"]')
    protocol, runs = written(TWO), Path("runs")
    fill(runs, paired, range(9), ["squash=sabour"])
    assert api.plan(protocol).design.smallest_detectable is None
    fill(runs, paired, range(5), ["stem_stride=1"])
    errors = api.load_results(runs).query("arm == 'stem_stride=1' and selection == 'last'")
    assert api.plan(protocol).design.deviation == pytest.approx(errors.error_percent.std())
    fill(runs, resolved(TWO), world=World(effects={"stem_stride=1": 5}, seed_noise=0))
    design = api.plan(protocol).design
    assert "residuals of its 16" in design.deviation_from
    assert 0.05 < design.deviation < 0.2
