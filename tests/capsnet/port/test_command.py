"""`crosscheck --module` as a user runs it. Each framework's own tests hold what it finds."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from audit.capsnet.cli.crosscheck import lines
from audit.capsnet.port.findings import PortReport
from audit.cli import main
from implementations.registry import is_installed
from tests.words import says

pytestmark = pytest.mark.slow


def crosscheck(*arguments):
    return CliRunner().invoke(main, ["crosscheck", *arguments])


@pytest.mark.skipif(not is_installed("torch"), reason="PyTorch is not installed")
def test_the_example_is_told_its_three_slips_as_the_manual_shows(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[3])
    file = "examples/your_port.py"
    result = crosscheck(
        *("--module", f"{file}:Port", "--json"),
        *("--loss", f"{file}:margin_loss", "--optimiser", f"{file}:adam"),
    )
    assert result.exit_code == 1, result.output
    report = json.loads(result.stdout)
    assert (report["passed"], report["reproduced"]) == (False, True)
    assert report["switches"] == {"norm_order": "before-activation", "routing_scale": "sqrt8"}
    order, scale, start = (difference["message"] for difference in report["differences"])
    assert says(order, "before ReLU … `norm_order`")
    assert says(scale, "√16 … `routing_scale` … utils/layers.py:177")
    assert says(start, "primary.kernel: … 4.6 times as wide")
    shown = "\n".join(lines(PortReport.model_validate(report)))
    manual = Path("docs/your-port.md").read_text(encoding="utf-8")
    assert shown.partition("\n\nToo slight")[0] in manual


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [
        ("print('{')\nx = 1 / 0", 2, "port.py, line 2: ZeroDivisionError"),
        ("def Make(): pass", 2, "defines no 'make'; did you mean 'Make'?"),
        ("import os\nos._exit(3)", 1, "exited with status 3"),
    ],
)
def test_a_file_that_fails_is_named_and_prints_nothing(tmp_path, source, status, message):
    (tmp_path / "port.py").write_text(source)
    result = crosscheck("--module", f"{tmp_path}/port.py:make", "--json")
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--loss", "a.py:b"], "need --module"),
        (["--module", "a.py:b", "--backend", "torch"], "without --backend"),
        (["--module", "a.py:b", "--role", "routing.weights"], "ROLE=TENSOR"),
    ],
)
def test_options_that_do_not_go_together_are_refused(arguments, message):
    result = crosscheck(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr
