"""A user's trials beside the published ones."""

import json
import shutil
import warnings

import pytest
from click.testing import CliRunner

from audit import api
from audit.cli import main
from audit.store.agreement import disagreement
from audit.store.locations import DEFAULT_STORE, PUBLISHED_STORE
from audit.store.record import RECORD, Evaluation
from audit.store.store import Store
from tests.report.made_up import World, fill, outcome, record, study
from tests.report.reading import broken_links, page_text, table

QUICK, FULL = study(budget="quick"), study(budget="paper")
OWN = """
name = "mine"
dataset = "mnist"
arms = { code = {}, faster = { training.learning_rate = 0.001 } }
budgets.quick = { trials = 2, steps = 300, data.test_examples = 2000 }
"""


def trained(trial, loss=0.2, last=200, earlier=200, status="finished"):
    *steps, end = trial.evaluation_steps
    counts = dict.fromkeys(steps, earlier) | {end: last}
    scored = [
        Evaluation(step=s, views={"test": outcome(range(n), 2000)}) for s, n in counts.items()
    ]
    made = record(trial, scored, status)
    provenance = made.provenance.model_copy(update={"written": f"{loss} {last}"})
    return made.model_copy(update={"mean_train_loss": loss, "provenance": provenance})


@pytest.mark.parametrize(
    ("made", "changes", "cause"),
    [
        (QUICK, {"loss": 0.2006, "last": 240}, None),
        (QUICK, {"loss": 0.203}, "loss"),
        (QUICK, {"last": 300}, "last checkpoint"),
        (QUICK, {"last": 120}, "last checkpoint"),
        (QUICK, {"status": "diverged"}, "diverged"),
        (FULL, {"loss": 0.206}, None),
        (FULL, {"loss": 0.212}, "loss"),
        (FULL, {"last": 230, "earlier": 230}, None),
        (FULL, {"last": 250}, "last checkpoint"),
        (FULL, {"earlier": 100}, "best checkpoint"),
    ],
)
def test_the_rule(made, changes, cause):
    trial = made.arms["code"].trial
    found = disagreement(trained(trial), trained(trial, **changes))
    assert cause in found if cause else found is None


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """Two published trials, in a folder that commands take for a clone."""
    monkeypatch.chdir(tmp_path)
    train(PUBLISHED_STORE, QUICK, {}, {})
    return tmp_path


def train(root, made, *changes):
    store = fill(root, made, range(len(changes)), world=World(10, scores=False), arms=["code"])
    for seed, own in enumerate(changes):
        trial = made.arms["code"].trial.with_seed(seed)
        store.write(RECORD, trial.id, trained(trial, **own))


def report(out, *words):
    result = CliRunner().invoke(main, ["report", "--out", str(out), *words])
    assert result.exit_code == 0, result.output
    return result.stderr, json.loads((out / "results.json").read_text("utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "agrees"), [(0.2003, True), (0.21, False)])
def test_repeated_trials_are_counted_and_only_a_disagreement_warns(clone, loss, agrees):
    train(DEFAULT_STORE, QUICK, {"loss": 0.2001, "last": 221}, {"loss": loss}, {})
    said, results = report(out := clone / "out")
    ids = [QUICK.arms["code"].trial.with_seed(seed).id for seed in range(2)]
    found = [(each["trial"], each["agrees"]) for each in results["replications"]]
    assert found == [(ids[0], True), (ids[1], agrees)]
    assert (said.count("warning"), ids[1] in said) == (int(not agrees), not agrees)
    assert f"2 of your trials repeat published ones, and {1 + agrees} agree" in page_text(out)
    row = next(row for row in table(out, "replications") if row["Seed"] == "0")
    assert (row["Errors, published"], row["Errors, yours"]) == ("200", "221")
    assert not broken_links(out)
    status = json.loads(CliRunner().invoke(main, ["status", "--json"]).stdout)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        api.load_results()
    assert len(status["conflicts"]) == len(warned) == int(not agrees)


@pytest.mark.slow
@pytest.mark.parametrize("stores", [[], ["--store", str(PUBLISHED_STORE), "--store", "runs"]])
def test_a_users_study_has_their_trials_and_names_those_it_reused(clone, stores):
    (clone / "mine.toml").write_text(OWN)
    made = study(clone / "mine.toml", "quick")
    train(DEFAULT_STORE, made, {"last": 220}, {"last": 0})
    copied = made.arms["code"].trial.with_seed(1).id
    shutil.copy(*(Store(root).path(RECORD, copied) for root in (PUBLISHED_STORE, DEFAULT_STORE)))
    _, results = report(out := clone / "out", "--protocol", "mine", *stores)
    (own,) = results["studies"]
    assert own["arms"]["code"]["error"]["last"]["mean"] == 10.5
    assert (own["reused"], len(results["replications"])) == ({"code": 1}, 1)
    assert "1 of the trials of code is reused" in page_text(out)
    errors = api.load_results().query("selection == 'last'").groupby("protocol").test_errors.sum()
    assert errors.to_dict() == {"mine": 420, "mnist-discrepancies": 400}
    _, results = report(clone / "both", *stores)
    means = {s["protocol"]: s["arms"]["code"]["error"]["last"]["mean"] for s in results["studies"]}
    assert (means, results["provenance"]["trials"]) == (
        {"mine": 10.5, "mnist-discrepancies": 10},
        3,
    )
