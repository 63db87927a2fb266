"""The order of work, followed to its end on made-up records."""

import pytest

from audit.analysis.campaign import certain_stages
from audit.errors import InputError
from audit.store.evidence import Evidence
from audit.study.loading import load_protocol
from audit.study.order import load_order
from audit.study.resolution import resolve_study
from tests.report.made_up import World, fill

SHORT = """
extends = "mnist-discrepancies"
budgets.paper = { trials = 6, looks = [2, 4, 6], steps = 10, data.test_examples = 10000 }
"""
ORDER = """
steps = [
    { protocol = "Short.toml", arm = "reported", until_claim = "mnist-error" },
    { protocol = "Short.toml", arm = "reported-holdout", seeds = 2 },
    { protocol = "Short.toml", arm = "reported-uniform", until_effect = true },
]
"""


def next_stage(evidence, order):
    return next(iter(certain_stages(evidence, order)), None)


def write_order(folder, text=ORDER):
    (folder / "Short.toml").write_text(SHORT)
    (folder / "order.toml").write_text(text)
    return load_order(folder / "order.toml")


def train(root, stage, seeds, **world):
    made = resolve_study(load_protocol(stage.protocol), stage.budget)
    world = {"error": 0.26, "seed_noise": 0, "trial_noise": 0, "scores": False} | world
    fill(root, made, seeds, stage.arms, World(**world))


def brief(stages):
    return [(*stage.arms, *stage.seeds) for stage in stages]


def test_the_registered_order_from_an_empty_store(tmp_path):
    stages = certain_stages(Evidence([tmp_path]))
    assert brief(stages) == [
        ("reported", *range(10)),
        ("reported-holdout", *range(10)),
        ("reported", *range(10, 30)),
        ("reported-uniform", *range(10)),
        tuple(range(100, 124)),
    ]
    assert [stage.protocol for stage in stages] == ["mnist-discrepancies"] * 4 + ["mnist-factorial"]


@pytest.mark.parametrize(
    ("errors", "last_seed"), [((0.26, 0.26), 1), ((0.24, 0.34), 5)], ids=["decided", "undecided"]
)
def test_it_goes_on_only_while_undecided(tmp_path, errors, last_seed):
    order, root, done = write_order(tmp_path), tmp_path / "store", []
    while stage := next_stage(Evidence([root]), order):
        assert stage not in done
        done.append(stage)
        for seed in stage.seeds:
            uniform = stage.arms == ("reported-uniform",)
            train(root, stage, [seed], error=0.26 if uniform else errors[seed % 2])
    looks = [(seed, seed + 1) for seed in range(0, last_seed, 2)]
    assert brief(done) == [
        *(("reported", *seeds) for seeds in looks),
        ("reported-holdout", 0, 1),
        *(("reported-uniform", *seeds) for seeds in looks),
    ]


def test_an_unfinished_seed_is_asked_for_again_and_a_diverged_one_is_not(tmp_path):
    order, root = write_order(tmp_path), tmp_path / "store"
    first = next_stage(Evidence([root]), order)
    train(root, first, range(3), unfinished=[("reported", 0)], diverged=[("reported", 1)])
    assert next_stage(Evidence([root]), order).seeds == (0,)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"mnist-error"', '"mnist-eror"', "mnist-error"),
        ("seeds = 2", "seeds = 2, until_effect = true", "give one of"),
        ('"reported-holdout"', '"reportd"', "reportd"),
        ('"reported-uniform"', '"code"', "no effect"),
    ],
)
def test_a_slip_in_an_order_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        next_stage(Evidence([tmp_path]), write_order(tmp_path, ORDER.replace(old, new)))
