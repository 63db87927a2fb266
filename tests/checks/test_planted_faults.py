import pytest

from audit.checks.crosscheck.cases import select_cases
from audit.checks.crosscheck.pairing import Pairing, pair_backends
from audit.checks.crosscheck.running import check_case
from tests.checks.networks import small_case
from tests.words import says

pytestmark = pytest.mark.slow

SMALL = small_case("mnist")
INFERENCE = "float64 stages, inference"


@pytest.fixture
def check(plant, worker):
    def run(fault):
        plant(fault)
        plan = pair_backends(["faulty"])
        return check_case(SMALL, plan, {name: worker(name) for name in plan.needed})

    return run


def test_the_plug_in_passes_without_a_fault(check):
    findings = check("none")
    (comparison,) = findings.comparisons
    assert (comparison.backend, comparison.against) == ("faulty", "torch")
    assert len(comparison.checks) == 7
    assert findings.verdict == "passed"


@pytest.mark.parametrize(
    ("fault", "failing_check", "stage"),
    [
        ("sqrt8", INFERENCE, "routing.agreement"),
        ("softmax-axis", INFERENCE, "routing.coupling"),
        ("norm-epsilon", INFERENCE, "stem.block1"),
        ("no-primary-squash", INFERENCE, "primary.capsules"),
        ("stopped-gradient", "float64 gradients", "routing.weights"),
        ("momentum", "float64 moving statistics", "step 1: stem.norm1.moving_mean"),
        ("adam-epsilon", "float64 Adam steps", "step 1: stem.conv1.kernel"),
        ("fast-rate", "float32 losses", "step "),
        ("coarse-predict", "float32 outputs", "predict"),
        ("stale-predict", "float32 outputs", "predict after training"),
    ],
)
def test_a_fault_is_named_where_it_first_acts(check, fault, failing_check, stage):
    failure = check(fault).comparisons[0].first_failure
    assert failure.name == failing_check
    assert failure.first_difference.startswith(stage)
    assert failure.worst > failure.tolerance


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ("nan", "routing.coupling … NaN … in faulty"),
        ("missing-stage", "primary.capsules is missing in faulty"),
        ("channels-first", "stem.block2 … (3, 6, 22, 22) … (3, 22, 22, 6) in faulty"),
        ("exception", "faulty … stages … float64 … RuntimeError: out of cheese"),
    ],
)
def test_what_has_no_deviation_fails_with_its_reason(check, fault, problem):
    failure = check(fault).comparisons[0].first_failure
    assert failure.worst is None
    assert says(failure.problem, problem)
    assert failure.first_difference in problem


def test_a_crash_fails_its_own_case_only(check):
    assert "exited with status 3" in check("crash").comparisons[0].first_failure.problem
    assert check("none").verdict == "passed"


def test_a_missing_precision_is_skipped_and_the_other_is_checked(check):
    findings = check("no-float64")
    assert [c.name for c in findings.comparisons[0].checks] == ["float32 outputs", "float32 losses"]
    (reason,) = findings.unsupported
    assert says(reason, "faulty … build … float64 … not ported yet")
    assert findings.verdict == "passed, with parts skipped"


@pytest.mark.parametrize(
    ("fault", "failing_check"),
    [
        ("none", None),
        ("sqrt8", "outputs, inference"),
        ("softmax-axis", "outputs, inference"),
        ("norm-epsilon", "outputs, inference"),
        ("no-primary-squash", "outputs, inference"),
        ("stopped-gradient", "gradients"),
        ("momentum", "moving statistics"),
    ],
)
def test_the_authors_numbers_alone_expose_a_fault(plant, worker, fault, failing_check):
    plant(fault)
    (case,) = select_cases(names=["mnist"])
    findings = check_case(case, Pairing(("faulty",), "faulty", ()), {"faulty": worker("faulty")})
    (comparison,) = findings.comparisons
    assert getattr(comparison.first_failure, "name", None) == failing_check
