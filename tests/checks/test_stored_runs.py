import pytest

from audit.checks.crosscheck.running import save
from audit.store.crosscheck import AUTHORS, Check, Comparison, Crosscheck, current_crosschecks
from audit.store.evidence import Evidence
from audit.store.store import Store


def run(day, device="cpu", **worst_by_case):
    def comparison(case, worst):
        passed = worst is not None and worst <= 1
        check = Check(
            name="x", measure="absolute", tolerance=1, worst=worst, where="y", passed=passed
        )
        return Comparison(case=case, backend="torch", against=AUTHORS, checks=(check,))

    return Crosscheck(
        written=f"2026-01-0{day}T00:00:00+00:00",
        environments={"torch": {"device": device}},
        narrowed=len(worst_by_case) < 2,
        comparisons=tuple(comparison(*item) for item in worst_by_case.items()),
        skipped=(),
    )


@pytest.mark.parametrize(
    ("runs", "shown"),
    [
        pytest.param([run(1, a=0, b=0), run(2, a=0)], [0, 1], id="narrow after full"),
        pytest.param([run(1, a=0, b=0), run(2, a=5)], [0, 1], id="narrow failure after full"),
        pytest.param([run(1, a=0, b=0), run(2, a=0, b=5)], [1], id="failure after pass"),
        pytest.param([run(1, a=5), run(2, a=0, b=0)], [1], id="repaired"),
        pytest.param([run(1, a=5), run(1, a=0)], [0], id="same second"),
        pytest.param([run(1, "cuda", a=5), run(2, a=0)], [1, 0], id="another device"),
        pytest.param([], [], id="none"),
    ],
)
def test_which_runs_a_report_shows(tmp_path, runs, shown):
    for result in runs:
        save(result, Store(tmp_path))
    assert current_crosschecks(Evidence([tmp_path])) == [runs[n] for n in shown]


def test_a_summary_ranks_a_missing_number_as_the_worst():
    (row,) = run(1, a=0.5, b=None, c=7).summaries()
    assert (row.cases, row.failed, row.worst_case) == (3, 2, "b")


def test_a_run_without_comparisons_has_not_passed():
    assert run(1, a=0).passed
    assert not run(1).passed
