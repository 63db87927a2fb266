from audit.probes.every_seed import unmeasured_models
from audit.store.probes import EQUIVARIANCE
from tests.report.made_up import equivariance, fill, full_length, study


def test_table_5_is_wanted_once_for_each_full_length_seed_of_the_claimed_arm(tmp_path):
    made = full_length(trials=3, looks=(3,))
    store = fill(tmp_path, made, range(4), ["reported", "reported-holdout"])
    fill(tmp_path, study(), range(2), ["reported"])
    trial = made.arms["reported"].trial

    def wanted():
        return [path.name.partition(".model-")[0] for path in unmeasured_models(tmp_path)]

    assert wanted() == [trial.with_seed(seed).id for seed in range(3)]
    for step in trial.evaluation_steps:
        store.write(EQUIVARIANCE, str(step), equivariance(made, "reported", 0.9, 1, step))
    assert wanted() == [trial.with_seed(seed).id for seed in (0, 2)]
