import pytest

from tests.notebook.kernel import kernel_in

pytestmark = pytest.mark.slow


def test_progress_is_one_output_and_an_interrupt_loses_nothing(here, undisturbed):
    train = "api.run('tiny.toml', backend='fake', jobs=1, trials={});"
    with kernel_in(here.folder) as run:
        run("import os; from audit import api; os.environ['FAKE_STEP_SECONDS'] = '0.1'")
        stopped = run(train.format(2), until="code seed 0: step")
        assert stopped.error.startswith("KeyboardInterrupt")
        status = run("print(*api.load_curves('tiny').status.unique())")
        assert status.outputs[-1] == "unfinished"

        cell = run(f"del os.environ['FAKE_STEP_SECONDS']\n{train.format(12)}")
    assert cell.error is None
    assert any("resuming at step" in output for output in cell.outputs)
    assert len(cell.outputs) < 10
    assert cell.drawings[0].startswith("[0/24]")
    assert cell.drawings[-1].startswith("[24/24] 100% done\n")
    assert len(cell.drawings[-1].splitlines()) == 11
    assert undisturbed.results().items() <= here.results().items()
