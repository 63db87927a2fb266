"""The example, cell by cell in a kernel, and then the model that it loads."""

import re

import pytest

from tests.notebook.kernel import kernel_in
from tests.runner.harness import REPOSITORY

pytestmark = pytest.mark.slow

PUBLISHED = REPOSITORY / "reports/evidence"
SCORE_AGAIN = """
from audit.data.registry import DATASETS
mnist = DATASETS["mnist"]
view = mnist.pipeline(None, mnist.settings_type(test_examples=1000)).views["test"]
images = torch.from_numpy(view.chunk(0)[0][:, 0]).permute(0, 3, 1, 2)
with torch.no_grad():
    again = model(images).norm(dim=-1).argmax(1).numpy()
print((again != predictions.predicted).sum())
"""


def test_the_example_ends_with_the_model_that_made_its_predictions(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    script = (REPOSITORY / "examples/your_notebook.py").read_text(encoding="utf-8")
    with kernel_in(tmp_path) as run:
        cells = list(map(run, re.split(r"(?m)^(?=# %%)", script)))
        assert [cell.error for cell in cells if cell.error] == []
        assert (tmp_path / "curves.png").exists()
        assert int(cells[-2].outputs[-1].removesuffix(" errors in 1000")) < 600
        assert run(SCORE_AGAIN).outputs == ["0"]

        keras = run("api.load_model(protocol, 'tanh', framework='tensorflow')")
        assert "written for torch" in keras.error
        published = f"'mnist-discrepancies', 'reported', stores={str(PUBLISHED)!r}"
        keras = run(f"api.load_model({published}, framework='tensorflow')")
        assert "has imported torch" in keras.error

        assert "run_code=True" in run("api.load_model('tanh-squash', 'tanh')").error
        idea = tmp_path / "idea.py"
        idea.write_text(idea.read_text().replace("torch.tanh", "torch.sigmoid"))
        assert "run_code=True" in run("api.load_model(protocol, 'tanh')").error
        assert run("model = api.load_model(protocol, 'tanh', run_code=True)").error is None
        assert run(SCORE_AGAIN).outputs == ["0"]
