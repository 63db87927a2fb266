from audit.data.registry import DATASETS
from audit.runner.trial.keeping import Keeping
from audit.runner.trial.loop import TrialLoop
from audit.store import side_files
from audit.study.loading import load_protocol
from audit.study.resolution import resolve_study
from tests.runner.fake_backend import FakeNetwork

PROTOCOL = """dataset = "multimnist"
settings.model.decoder = "none"
budgets.quick = { trials = 1, steps = 2, data = { test_examples = 30, partners = 1 } }
[arms.code]
"""


def test_a_view_that_repeats_a_test_too_large_for_scores_keeps_its_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(side_files, "MAX_DETAILED_EXAMPLES", 29)
    (tmp_path / "pairs.toml").write_text(PROTOCOL)
    trial = resolve_study(load_protocol(tmp_path / "pairs.toml")).arms["code"].trial
    network, keep = FakeNetwork(trial.model, trial.model.initial_weights(0)), Keeping(scores=True)
    loop = TrialLoop(
        trial, keep, network, DATASETS["multimnist"].pipeline(None, trial.data_settings)
    )
    list(loop.work())
    record = loop.record({}, 0)
    views = record.evaluations[-1].views
    assert (record.status, views["shift-6"]) == ("finished", views["test"])
    assert loop.snapshots.side_files(record, keep) == {}
