from dataclasses import replace

import pytest

from audit.capsnet.analysis.findings import analyse
from audit.capsnet.analysis.networks import prints_as
from audit.capsnet.paper import ClaimCell, load_paper
from audit.capsnet.stored import EQUIVARIANCE, WeightsFile
from audit.store.evidence import Evidence
from audit.store.store import Store
from audit.study.loading import load_protocol, shipped_protocols
from implementations.models import MNIST
from implementations.user_code import UserCode
from tests.report.made_up import World, equivariance, fill, full_length, on_other_data, study


def claims(root, made, error, seeds=None, arms=("reported",), noise=0.005, **world):
    fill(root, made, seeds, arms, World(error, seed_noise=noise, trial_noise=0, **world))
    return analyse(Evidence([root])).claims


@pytest.mark.parametrize(
    ("error", "noise", "verdict"),
    [(0.26, 0.005, "reproduced"), (0.4, 0.005, "not reproduced"), (0.28, 0.06, "inconclusive")],
)
def test_full_length_trials_decide_an_error_rate(tmp_path, error, noise, verdict):
    result = claims(tmp_path, full_length(), error, noise=noise)["mnist-error"]
    assert result.first.verdict == verdict
    assert (result.second.verdict, result.second.obstacles) == ("not tested", ("not-run",))


def test_the_second_verdict_leaves_the_test_set_out(tmp_path):
    arms = ("reported", "reported-holdout")
    result = claims(tmp_path, full_length(), 0.26, arms=arms, effects={arms[1]: 0.2})["mnist-error"]
    assert (result.first.verdict, result.second.verdict) == ("reproduced", "not reproduced")
    assert result.second.rule == "best-validation"


@pytest.mark.parametrize("arm", ["code", "reported-holdout"])
def test_a_related_arm_gives_a_figure_and_no_verdict(tmp_path, arm):
    first = claims(tmp_path, full_length(), 0.26, arms=[arm], scores=False)["mnist-error"].first
    assert (first.verdict, first.obstacles, first.stand_in) == ("not tested", ("other-arm",), arm)
    assert first.measured.mean == pytest.approx(0.26, abs=0.02)


def partial_test(made):
    arms = {name: arm.model_copy(update={"whole_test": False}) for name, arm in made.arms.items()}
    return made.model_copy(update={"arms": arms})


@pytest.mark.parametrize(
    ("change", "seeds", "obstacle"),
    [
        (on_other_data, None, "other-data"),
        (partial_test, None, "partial-test"),
        (lambda made: made.model_copy(update={"shipped": False}), None, "edited-protocol"),
        (lambda made: made, range(5), "few-trials"),
        (lambda made: study(), None, "short"),
    ],
)
def test_the_right_number_from_the_wrong_run_decides_nothing(tmp_path, change, seeds, obstacle):
    first = claims(tmp_path, change(full_length()), 0.26, seeds, scores=False)["mnist-error"].first
    assert (first.verdict, first.obstacles) == ("not tested", (obstacle,))
    assert first.measured.mean == pytest.approx(0.26, abs=0.02)


def test_trials_beyond_the_planned_number_do_not_count(tmp_path):
    found = claims(tmp_path, full_length(), 0.26, range(8), diverged=(("reported", 7),))
    assert (found["mnist-error"].first.verdict, found["mnist-error"].first.measured.n) == (
        "reproduced",
        6,
    )


def test_a_second_backend_that_disagrees_is_not_hidden(tmp_path):
    made = full_length()
    arm = made.arms["reported"]
    moved = arm.model_copy(update={"trial": arm.trial.model_copy(update={"backend": "tensorflow"})})
    claims(tmp_path, made, 0.26)
    other = made.model_copy(update={"arms": made.arms | {"reported": moved}})
    result = claims(tmp_path, other, 0.5)["mnist-error"]
    assert {j.verdict for j in (result.first, *result.repeats)} == {"reproduced", "not reproduced"}


@pytest.mark.parametrize(("error", "members"), [(0.26, 6), (0.27, 0)])
def test_members_must_be_above_the_papers_threshold(tmp_path, error, members):
    first = claims(tmp_path, full_length(), error, noise=0)["mnist-ensemble"].first
    assert (first.members, first.obstacles) == (members, ())
    assert members or first.verdict == "inconclusive"


def test_an_ensemble_scored_on_a_smaller_view_decides_nothing(tmp_path):
    first = claims(tmp_path, full_length("multimnist-discrepancies", 2), 3.8)[
        "multimnist-ensemble"
    ].first
    assert (first.verdict, first.obstacles, first.members) == ("not tested", ("no-scores",), 2)


def test_our_capsnet_can_decide_the_authors_run_and_not_sabours(tmp_path):
    found = claims(tmp_path, full_length("routing-ablation"), 0.36, arms=["routing-3"])
    assert found["capsnet-error"].first.verdict == "reproduced"
    assert found["sabour-3"].first.verdict == "not tested"


@pytest.mark.parametrize(
    ("made", "shares", "verdict"),
    [
        (full_length, [0.89], "reproduced"),
        (full_length, [0.7], "inconclusive"),
        (full_length, [0.7, 0.701, 0.702], "not reproduced"),
        (study, [0.89], "not tested"),
    ],
)
def test_table_5_needs_full_length_weights(tmp_path, made, shares, verdict):
    store = fill(tmp_path, made(), [0], ["reported"], World(scores=False))
    for seed, share in enumerate(shares):
        store.write(EQUIVARIANCE, str(seed), equivariance(made(), "reported", share, seed))
    found = analyse(Evidence([tmp_path])).claims
    assert found["efficient-capsnet-rotation"].first.verdict == verdict
    assert found["random-rotation"].first.verdict == "reproduced"
    assert found["capsnet-rotation"].first.verdict == "not tested"


def test_released_weights_are_not_hidden_by_a_short_run(tmp_path):
    store, short = Store(tmp_path), equivariance(study(), "reported", 0.5)
    weights = WeightsFile(name="a.h5", sha256="0", format="keras", released=True)
    subject = short.subject.model_copy(update={"weights": weights})
    released = equivariance(study(), "reported", 0.89).model_copy(update={"subject": subject})
    store.write(EQUIVARIANCE, "a", short)
    store.write(EQUIVARIANCE, "b", released)
    found = analyse(Evidence([tmp_path])).claims
    assert found["efficient-capsnet-rotation"].first.verdict == "reproduced"


def test_the_counts_fit_only_the_codes_networks():
    found = analyse(Evidence([])).claims
    headline = {k: r for k, r in found.items() if r.counts and r.claim.headline}
    assert {(r.first.verdict, r.counts.text_fits) for r in headline.values()} == {
        ("reproduced", False)
    }
    assert [r.counts.text for r in headline.values()][:3] == [192_928, 326_768, 237_984]
    assert {r.first.verdict for r in found.values() if not r.counts} == {"not tested"}


def test_the_comparisons_with_capsnet_are_counted():
    found = analyse(Evidence([])).claims
    share, saving = found["share-of-capsnet-parameters"], found["saving-on-capsnet-operations"]
    assert share.counts.code == pytest.approx(100 * 161_824 / 6_804_384)
    assert saving.counts.code == pytest.approx(100 * (1 - 0.0603 / 0.4017), abs=0.02)
    assert share.first.verdict == saving.first.verdict == "reproduced"


def test_printed_digits_may_be_cut_or_rounded():
    fits = [prints_as(count, 161_000, 1000) for count in (160_499, 160_500, 161_999, 162_000)]
    assert fits == [False, True, True, False]


def test_claims_name_real_arms_and_appear_in_a_table():
    published = load_paper()
    assert sorted(published.protocols) == shipped_protocols()
    rows = (row for table in published.tables.values() for row in table.rows)
    shown = {cell.claim for row in rows for cell in row.cells if isinstance(cell, ClaimCell)}
    assert published.claims.keys() - shown == {
        "abstract-parameters",
        "share-of-capsnet-parameters",
        "saving-on-capsnet-operations",
    }
    for claim in published.claims.values():
        arms = {getattr(claim, key, None) for key in ("arm", "second_arm", "text_arm")} - {None}
        assert not arms or arms <= load_protocol(claim.protocol).protocol.arms.keys()
        if not claim.printed[0].isalpha() and "accuracy" not in claim.printed:
            scale = {"parameters": 1e3, "operations": 1e9}.get(claim.kind, 1)
            scale = 1 if claim.printed.endswith("%") else scale
            figure = claim.printed.partition("±")[0].rstrip("KG %")
            assert float(figure) * scale == pytest.approx(claim.value)


@pytest.mark.parametrize(
    "change", [{"backend": "myport"}, {"model": replace(MNIST, squash=UserCode("a.py", "f", ""))}]
)
def test_a_users_code_is_not_held_against_a_claim(tmp_path, change):
    made = full_length()
    arm = made.arms["reported"]
    own = arm.model_copy(update={"trial": arm.trial.model_copy(update=change)})
    made = made.model_copy(update={"arms": made.arms | {"reported": own}})
    first = claims(tmp_path, made, 0.26, scores=False)["mnist-error"].first
    assert (first.verdict, first.obstacles, first.measured) == ("not tested", ("not-run",), None)


def test_a_users_images_are_not_held_against_a_claim(tmp_path):
    made = on_other_data(full_length())
    made = made.model_copy(update={"data": made.data.model_copy(update={"name": "images"})})
    first = claims(tmp_path, made, 0.26, scores=False)["mnist-error"].first
    assert (first.verdict, first.obstacles, first.measured) == ("not tested", ("not-run",), None)
