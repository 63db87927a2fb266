import numpy as np
import pytest

from audit.analysis.selection import ensemble_steps, select
from audit.analysis.table import trials_table
from audit.capsnet.analysis.findings import analyse
from audit.store.evidence import Evidence
from audit.store.record import Evaluation
from tests.report.made_up import World, fill, outcome, study

PARTS = {"stem_stride=1": 0.6, "routing_scale=sqrt8": 0.1, "augmentation=byerly": -0.5}


def lead(root):
    return analyse(Evidence([root])).leading[0]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    world = World(effects=PARTS | {"paper": 0.2}, trial_noise=0.03)
    return fill(tmp_path_factory.mktemp("store"), study(), range(12), world=world).root


@pytest.fixture(scope="module")
def found(store):
    return lead(store)


@pytest.mark.parametrize(
    ("arm", "direction", "size"),
    [
        ("stem_stride=1", "raises", "beyond"),
        ("augmentation=byerly", "lowers", "beyond"),
        ("routing_scale=sqrt8", "raises", "within"),
        ("pixel_scale=255", "not shown", "within"),
        ("paper", "raises", "undetermined"),
    ],
)
def test_planted_effects_get_their_outcome(found, arm, direction, size):
    effect = found.effects[arm]
    assert (effect.direction, effect.size) == (direction, size)
    assert effect.difference.mean == pytest.approx((PARTS | {"paper": 0.2}).get(arm, 0), abs=0.04)


def test_holm_counts_the_contrasts_that_have_not_acted(found):
    assert found.effects["lr_decay=0.98"].state == "not-yet-acting"
    assert found.effects["lr_decay=0.98"].direction is None
    smallest = min((e for e in found.effects.values() if e.p_value), key=lambda e: e.p_value)
    contrasts = sum(arm.contrast for arm in study().arms.values())
    assert smallest.adjusted_p_value / smallest.p_value == pytest.approx(contrasts)
    assert found.results.exploratory


def test_single_effects_add_up_to_the_paper_arms(found):
    (total,) = found.additivity
    assert (total.arm, total.adds_up) == ("paper", "yes")
    assert set(total.parts) == {*PARTS, "holdout"}


def test_an_interaction_does_not_add_up(tmp_path):
    world = World(effects=PARTS | {"paper": 1.5}, scores=False)
    fill(tmp_path, study(), range(10), ["code", "paper", "holdout", *PARTS], world)
    assert lead(tmp_path).additivity[0].adds_up == "no"


def test_noise_recovers_what_was_planted(found):
    assert found.noise.seeds == pytest.approx(0.15, abs=0.07)
    assert found.noise.backends == pytest.approx(0.03, abs=0.015)
    assert found.noise.test_sample == pytest.approx(0.15, abs=0.01)


def test_optimism_is_the_gap_between_two_rules_in_the_same_trials(found, store):
    table = trials_table(Evidence([store])).query("arm == 'holdout'")
    means = table.groupby("selection").error_percent.mean()
    optimism, arms = found.optimism[0], found.results.arms
    assert (optimism.arm, optimism.candidates) == ("holdout", 20)
    gap = means["best-validation"] - means["best-test"]
    assert optimism.validation_gap.mean == pytest.approx(gap)
    assert found.choice_effect(arms["selection=best-validation"]).mean == pytest.approx(gap)


def test_ensembles_of_equal_size(found, store):
    plain, held = found.ensembles["ensemble=all"], found.ensembles["ensemble=validation"]
    assert plain.paper_rule is None
    records = (Evidence([store]).record(key) for key in found.results.arms["code"].asked.values())
    votes = np.bincount(
        np.concatenate([r.value.evaluations[-1].views["test"].wrong for r in records])
    )
    # With the made-up scores, it takes 7 of 12 members to outvote the right class.
    assert plain.everyone.error.mean == pytest.approx((votes >= 7).sum() / 100)
    assert plain.equal_size.by_test < plain.equal_size.at_random < plain.single
    assert plain.equal_size.by_validation is None
    assert (held.rule, held.equal_size.by_validation.members) == ("best-validation", 4)


def test_the_table_has_a_row_for_each_arm_seed_and_rule(store):
    evidence = Evidence([store])
    table = trials_table(evidence)
    rules = sum(2 + arm.trial.data_settings.holdout for arm in study().arms.values())
    assert len(table) == 12 * rules
    row = table.query("arm == 'paper' and seed == 3 and selection == 'best-test'").iloc[0]
    missed = [e.views["test"].missed for e in evidence.record(row.trial).value.evaluations]
    assert (row.test_errors, row.test_size) == (min(missed), 10_000)


def test_the_earliest_checkpoint_wins_a_tie():
    evaluations = [
        Evaluation(step=step, views={"test": outcome(range(wrong), 10)})
        for step, wrong in ((1, 3), (2, 1), (3, 1))
    ]
    assert select(evaluations, "best-test").step == 2
    assert select(evaluations, "best-validation") is None


@pytest.mark.parametrize(
    ("views", "steps"), [(["test"], [2, 3]), (["test", "validation"], [1])], ids=["no", "yes"]
)
def test_a_holdout_alone_decides_which_checkpoint_an_ensemble_takes(views, steps):
    wrong = {"test": (3, 1, 2), "validation": (1, 2, 3)}
    evaluations = [
        Evaluation(step=i + 1, views={view: outcome(range(wrong[view][i]), 10) for view in views})
        for i in range(3)
    ]
    assert ensemble_steps(evaluations) == steps


def test_missing_unfinished_and_diverged_trials(tmp_path):
    arm = "pixel_scale=255"
    world = World(absent=((arm, 0),), unfinished=(("code", 1),), diverged=((arm, 2),))
    fill(tmp_path, study(), range(5), ["code", arm], world)
    effects = lead(tmp_path).effects
    effect = effects[arm]
    assert (effect.state, effect.direction, effect.difference.n) == ("few-pairs", None, 3)
    assert effect.difference.mean == pytest.approx((90 - 2.3) / 3, abs=0.5)
    assert (effect.diverged_pairs, effect.without_diverged.n) == (1, 2)
    assert effects["stem_stride=1"].state == "not-run"
    table = trials_table(Evidence([tmp_path]))
    assert set(table.query("status == 'diverged'").test_errors) == {9000}
    assert table.query("arm == 'code' and seed == 1").empty


def test_an_arm_near_chance_is_too_short_to_read(tmp_path):
    arms = ["code", "stem_stride=1"]
    fill(tmp_path, study(budget="quick"), range(10), arms, World(effects={arms[1]: 80}))
    effect = lead(tmp_path).effects[arms[1]]
    assert (effect.state, effect.direction) == ("too-short", None)


def test_studies_are_never_pooled_and_the_strongest_leads(tmp_path, store):
    fill(tmp_path, study(budget="quick"), arms=["code"], world=World(6))
    fill(tmp_path, study(budget="paper", epochs=2), [0], ["code"], World(1))
    findings = analyse(Evidence([tmp_path, store, store]))
    errors = [s.results.arms["code"].errors("last") for s in findings.studies]
    assert [len(own) for own in errors] == [12, 1, 2]
    assert [round(np.mean(list(own.values()))) for own in errors] == [2, 1, 6]
