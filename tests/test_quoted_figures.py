"""The full-length figures that the manual quotes are those of the published records."""

import json
import re
from pathlib import Path
from statistics import fmean

import pytest

from audit.store.evidence import Evidence
from audit.study.loading import load_protocol
from audit.study.resolution import resolve_study

ROOT = Path(__file__).parents[1]
TABLE_EPOCHS = (1, 5, 10, 20, 29)
EPOCHS_11_TO_29 = slice(10, 29)


def on_one_line(page):
    return " ".join((ROOT / page).read_text(encoding="utf-8").split())


@pytest.mark.parametrize(
    ("claim", "set_up", "words"),
    [
        ("mnist-error", "first", "**The paper's 0.26 % MNIST error is {verdict}**"),
        (
            "mnist-error",
            "first",
            "{mean:.3f} % (95 % interval {interval[low]:.3f} to {interval[high]:.3f})",
        ),
        (
            "mnist-error",
            "second",
            "{n} seeds picked on held-out data average {mean:.2f} % "
            "({interval[low]:.2f} to {interval[high]:.2f})",
        ),
        ("mnist-error", "second", "**Without the test set's help it is {verdict}:**"),
        ("efficient-capsnet-translation-x", "first", "{mean:.2f} % against 89.69"),
        (
            "efficient-capsnet-translation-x",
            "first",
            "{prediction[interval][low]:.1f} to {prediction[interval][high]:.1f}",
        ),
        ("mnist-ensemble", "first", "{members} of our {n} seeds"),
        ("mnist-ensemble", "first", "{mean:.2f} % ({interval[low]:.2f} to {interval[high]:.2f})"),
    ],
)
def test_the_readme_quotes_the_published_results(claim, set_up, words):
    results = json.loads((ROOT / "reports/published/results.json").read_bytes())
    found = results["claims"][claim][set_up]
    assert words.format(**found, **found["measured"]) in on_one_line("README.md")


def test_the_readme_quotes_the_published_routing():
    results = json.loads((ROOT / "reports/published/results.json").read_bytes())
    found, readme = results["observations"]["mnist-error"]["reliance"], on_one_line("README.md")
    plain, uniform = (found["errors"][name]["mean"] for name in ("as-trained", "uniform-no-priors"))
    assert f"from {plain:.2f} to {uniform:.2f} %" in readme
    assert f"{100 * found['routing']['saturated']:.0f} % of the primary capsules" in readme


@pytest.mark.parametrize(
    ("row", "arm", "extreme"),
    [
        ("our lowest seed in each column", "reported", min),
        ("our highest", "reported", max),
        ("our lowest with a holdout", "reported-holdout", min),
        ("our highest with a holdout", "reported-holdout", max),
    ],
)
def test_our_rows_beside_the_public_logs_follow_from_the_seeds_named(row, arm, extreme):
    page = on_one_line("docs/agreement.md")
    last_seed = int(re.search(r"seeds 0\u2013(\d+) of `reported`", page)[1])
    study = resolve_study(load_protocol("mnist-discrepancies"), "paper", None, "torch")
    trial, evidence = study.arms[arm].trial, Evidence([ROOT / "reports/evidence"])
    records = [evidence.record(trial.with_seed(seed).id).value for seed in range(last_seed + 1)]

    losses = [extreme(each.epoch_losses[epoch - 1] for each in records) for epoch in TABLE_EPOCHS]
    error = extreme(
        fmean(epoch.views["test"].error_percent for epoch in each.evaluations[EPOCHS_11_TO_29])
        for each in records
    )
    cells = [row, *(f"{loss:.4f}" for loss in losses), f"{error:.2f}"]
    assert f"| {' | '.join(cells)} |" in page
