import json

import pytest
from click.testing import CliRunner

from audit.checks.crosscheck import pairing as pairing
from audit.cli import main
from audit.store.crosscheck import AUTHORS, current_crosschecks
from audit.store.evidence import Evidence
from implementations.registry import BUILT_IN, is_installed
from tests.words import says

pytestmark = pytest.mark.slow

CHEAP = "mnist/reconstruction=off"

needs_both = pytest.mark.skipif(not all(map(is_installed, BUILT_IN)), reason="needs both backends")


@pytest.fixture
def crosscheck(tmp_path):
    return lambda *words: CliRunner().invoke(main, ["crosscheck", "--store", str(tmp_path), *words])


@needs_both
def test_the_built_in_backends_agree_and_the_result_is_stored(crosscheck, tmp_path):
    result = crosscheck("--backend=TensorFlow", "--backend=torch", "--case", CHEAP, "--json")
    assert result.exit_code == 0, result.output
    printed = json.loads(result.stdout)
    (stored,) = current_crosschecks(Evidence([tmp_path]))
    assert printed == {"passed": True, **stored.model_dump(mode="json")}
    assert stored.narrowed
    assert [(c.backend, c.against) for c in stored.comparisons] == [
        ("tensorflow", "torch"),
        ("torch's compiled kernels", "its stock operations in float64"),
    ]
    assert all(0 < check.worst < check.tolerance for check in stored.comparisons[0].checks)
    assert stored.environments["tensorflow"]["device"] == "cpu"


def test_a_faulty_plug_in_is_told_its_first_differing_stage(crosscheck, plant):
    plant("sqrt8")
    result = crosscheck("--backend=faulty", "--case=mnist")
    assert result.exit_code == 1
    assert (
        "FAILED mnist: faulty against torch\n  first differs at routing.agreement" in result.stdout
    )
    assert f"FAILED mnist: faulty against {AUTHORS}\n  first differs at capsules" in result.stdout
    assert "1e-09 of the largest value" in result.stdout
    assert result.stdout.endswith("FAILED: 2 of 2 comparisons differ\n")


def test_backends_on_which_nothing_was_checked_do_not_pass(crosscheck, plant):
    plant("unsupported")
    result = crosscheck("--backend=faulty", "--backend=unimportable", "--case", CHEAP)
    assert result.exit_code == 1
    assert says(result.stdout, f"skipped {CHEAP}: faulty … build … float32")
    assert says(result.stdout, "skipped unimportable … ModuleNotFoundError")
    assert says(result.stdout, "FAILED: nothing … torch, faulty, unimportable")


@pytest.mark.skipif(not is_installed("torch"), reason="torch is not installed")
def test_with_one_framework_the_other_is_said_to_be_skipped(crosscheck, monkeypatch):
    monkeypatch.setattr(pairing, "is_installed", lambda name: name == "torch")
    result = crosscheck("--case=multimnist")
    assert result.exit_code == 0, result.output
    assert f"torch against {AUTHORS}" in result.stdout
    assert "skipped tensorflow: not installed" in result.stdout
    assert "skipped backend against backend" in result.stdout


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--network=mnsit", "did you mean 'mnist'?"),
        ("--case=mnist/squash=sabor", "did you mean 'mnist/squash=sabour'?"),
        ("--backend=torhc", "did you mean 'torch'?"),
    ],
)
def test_an_unknown_name_is_bad_input(crosscheck, tmp_path, option, message):
    result = crosscheck(option)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_no_backend_at_all_is_bad_input(crosscheck, monkeypatch):
    monkeypatch.setattr(pairing, "is_installed", lambda name: False)
    result = crosscheck()
    assert (result.exit_code, "no backend is installed" in result.stderr) == (2, True)


def test_the_list_follows_the_selection(crosscheck):
    names = crosscheck("--list", "--network=capsnet", "--case=mnist").stdout.split()
    assert names[:2] == ["mnist", "capsnet"]
    assert all(name.startswith("capsnet/") for name in names[2:])
