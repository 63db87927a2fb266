"""Curves and predictions, held to the records and to the data."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

from audit import api
from audit.data.mnist.source import load_digits
from tests.data.synthetic import write_pictures
from tests.runner.fake_backend import LATE_NAN
from tests.runner.harness import REPOSITORY, TINY

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]
PUBLISHED = REPOSITORY / "reports/evidence"
RUN = {"backend": "fake", "jobs": 1, "trials": 1, "quiet": True}


def record_of(work, trial):
    return next(record for record in work.records() if record.trial.id == trial)


def test_curves_hold_each_loss_and_score_of_the_records(stored):
    curves = api.load_curves("tiny.toml")
    trials = curves.groupby(["arm", "seed", "trial"])
    assert len(trials) == 4
    for (_, _, trial), curve in trials:
        record, by_step = record_of(stored, trial), curve.set_index("step")
        assert by_step.train_loss.dropna().to_dict() == dict(
            zip((10, 20, 30, 40), record.losses, strict=True)
        )
        assert by_step.epoch[40] == 40 / 13
        for view in ("test", "validation"):
            scored = (each for each in record.evaluations if view in each.views)
            expected = {each.step: each.views[view].error_percent for each in scored}
            assert by_step[f"{view}_error"].dropna().to_dict() == expected
    assert curves.validation_error.count() == 8
    assert set(api.load_curves("tiny", "holdout", seed=np.int64(1)).seed) == {1}


def test_a_name_stands_for_the_longest_trials_of_the_arm_as_it_is_now(stored, capsys):
    protocol = tomllib.loads(TINY)
    api.run(protocol, arms=["code"], steps=12, **RUN)
    assert set(api.load_curves(protocol, "code").steps) == {40}
    assert api.load_curves(protocol, "code", steps=12).step.tolist() == [10, 12]
    assert set(api.load_predictions(protocol, "code", steps=12).step) == {12}
    assert not capsys.readouterr().err

    changed = protocol | {"arms.code.training.learning_rate": 1e-4}
    assert set(api.load_curves(changed, "code").steps) == {40}
    assert "has changed since" in capsys.readouterr().err
    api.run(changed, arms=["code"], steps=5, **RUN)
    assert set(api.load_curves(changed, "code").steps) == {5}
    assert set(api.load_curves(protocol, "code").steps) == {40}
    del protocol["arms"]["holdout"]
    assert set(api.load_curves(protocol).arm) == {"code"}


def test_predictions_give_the_tables_errors_under_every_rule(stored):
    rows = api.load_results("runs")
    assert len(rows) == 10
    for row in rows.itertuples():
        table = api.load_predictions("tiny", row.arm, seed=row.seed, checkpoint=row.selection)
        assert (len(table), (~table.correct).sum()) == (row.test_size, row.test_errors)
        assert set(table.step) == {row.selected_step}


def test_a_holdouts_view_gives_the_error_at_which_it_picked(stored):
    table = api.load_predictions("tiny", "holdout", view="validation")
    curve = api.load_curves("tiny", "holdout", seed=0).set_index("step").validation_error
    assert (len(table), (~table.correct).sum()) == (100, curve.min())
    assert set(table.step) == {curve.idxmin()}


def test_without_scores_the_labels_come_from_the_data(stored, capsys):
    with_scores = api.load_predictions("tiny", "holdout")
    assert list(with_scores.filter(like="score_")) == [f"score_{digit}" for digit in range(10)]
    for path in stored.files("*/*.scores.npz"):
        path.unlink()
    without = api.load_predictions("tiny", "holdout")
    assert without.equals(with_scores.iloc[:, :-10])
    assert "left out" in capsys.readouterr().err


def test_a_tie_in_the_rounded_scores_changes_no_prediction():
    table = api.load_predictions("mnist-discrepancies", "reported", seed=18, stores=PUBLISHED)
    assert (table.label == load_digits(None).test.labels).all()
    highest = table.filter(like="score_").to_numpy().argmax(1)
    assert ((~table.correct).sum(), (highest != table.label).sum()) == (26, 27)


def test_trials_of_one_length_are_told_apart_by_their_backend(capsys):
    name, which = ("mnist-discrepancies", "reported-holdout"), {"steps": 68760, "stores": PUBLISHED}
    for backend in ("torch", "tensorflow"):
        assert set(api.load_curves(*name, backend=backend, **which).backend) == {backend}
    assert not capsys.readouterr().err
    assert api.load_curves(*name, **which).backend.nunique() == 1
    assert "passed over: 68,760 steps" in capsys.readouterr().err


def test_a_users_classes_are_named_and_only_the_same_images_give_labels():
    write_pictures(Path("pets"))
    write_pictures(Path("others"), test=3)
    Path("idea.py").write_text("def same(batch, generator):\n    return batch\n")
    protocol = {"dataset": "mnist", "arms.code.data.augmentation": "idea.py:same"}
    protocol["budgets.quick"] = {"trials": 1, "steps": 2}
    api.run(protocol, dataset="pets", **RUN)
    for path in Path("runs").glob("*/*.scores.npz"):
        path.unlink()
    shutil.move("pets", "moved")
    table = api.load_predictions(protocol, "code", dataset="moved")
    assert table.label_name.tolist() == ["cat", "cat", "dog", "dog"]
    assert table.predicted_name.tolist() == [("cat", "dog")[each] for each in table.predicted]
    with pytest.raises(api.InputError, match=r"read from pets .* dataset=$"):
        api.load_predictions(protocol, "code")
    for load in (api.load_predictions, api.load_curves):
        with pytest.raises(api.InputError, match="others holds other data"):
            load(protocol, "code", dataset="others")


def test_a_diverged_trial_has_its_curve_and_no_last_checkpoint():
    protocol = tomllib.loads(TINY) | {"settings.model.reconstruction_weight": LATE_NAN}
    api.run(protocol, arms=["holdout"], **RUN)
    curve = api.load_curves(protocol)
    assert (set(curve.status), curve.step.max()) == ({"diverged"}, 25)
    assert len(api.load_predictions(protocol, "holdout", checkpoint=20)) == 1500
    with pytest.raises(api.InputError, match="diverged after 25 steps"):
        api.load_predictions(protocol, "holdout", checkpoint="last")


def test_two_objects_in_an_image_are_refused():
    data = {"train_examples": 16, "test_examples": 10, "partners": 1}
    protocol = {"dataset": "multimnist", "arms.code": {}}
    protocol["budgets.quick"] = {"trials": 1, "steps": 1, "data": data}
    api.run(protocol, **RUN)
    assert api.load_curves(protocol).test_error.count() == 1
    with pytest.raises(api.InputError, match="2 objects each"):
        api.load_predictions(protocol, "code")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seed": 7}, "no seed 7 of code is stored"),
        ({"sed": 1}, "'seed'"),
        ({"steps": 41}, "it has: 40"),
        ({"checkpoint": 39}, "step 39 was not scored; these were: 40"),
        ({"checkpoint": "best"}, "unknown rule"),
        ({"checkpoint": "best-validation"}, "needs a holdout"),
        ({"view": "validation"}, "scored on test, and not on 'validation'"),
    ],
)
def test_what_is_not_stored_is_refused_with_what_is(stored, options, cause):
    with pytest.raises(api.InputError, match=cause):
        api.load_predictions("tiny", "code", **options)
