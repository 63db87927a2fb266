import pytest

from audit.capsnet.probes import every_seed
from audit.capsnet.probes.every_seed import measure_every_seed, unmeasured_models
from audit.capsnet.probes.probe import Setup
from audit.capsnet.stored import EQUIVARIANCE
from audit.errors import InputError
from tests.capsnet.stored import keep
from tests.report.made_up import equivariance, fill, full_length, study


def test_table_5_is_wanted_once_for_each_full_length_seed_of_the_claimed_arm(tmp_path):
    made = full_length(trials=3, looks=(3,))
    store = fill(tmp_path, made, range(4), ["reported", "reported-holdout"])
    fill(tmp_path, study(), range(2), ["reported"])
    trial = made.arms["reported"].trial
    with pytest.raises(InputError, match=trial.id):
        unmeasured_models(tmp_path)
    keep(tmp_path, made, "reported", range(3), "model")

    def wanted():
        return [path.name.partition(".model-")[0] for path in unmeasured_models(tmp_path)]

    assert wanted() == [trial.with_seed(seed).id for seed in range(3)]
    for step in trial.evaluation_steps:
        store.write(EQUIVARIANCE, str(step), equivariance(made, "reported", 0.9, 1, step))
    assert wanted() == [trial.with_seed(seed).id for seed in (0, 2)]


def test_progress_counts_through_all_seeds(tmp_path, monkeypatch):
    made = full_length(trials=2, looks=(2,))
    fill(tmp_path, made, range(2), ["reported"])
    keep(tmp_path, made, "reported", range(2), "model")
    seeds, told = iter(range(2)), []

    def measure(weights, prober, progress, resampling):
        progress(40, 100)
        progress(100, 100)
        return equivariance(made, "reported", 0.9, next(seeds))

    monkeypatch.setattr(every_seed, "measure_equivariance", measure)
    files = list(measure_every_seed(tmp_path, Setup(), lambda *counts: told.append(counts)))
    assert told == [(40, 200), (100, 200), (140, 200), (200, 200)]
    assert [file.exists() for file in files] == [True, True]
