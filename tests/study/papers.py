"""A paper's protocol, for tests to vary."""

MODEL = """
from torch import nn

def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
"""

PROTOCOL = """
dataset = "mnist"
vary = ["holdout", "batch"]

[paper]
title = "A linear baseline"
repository = "https://example.org/Linear.git"
commit = "0123abC"

[claims.error]
value = 8.4
margin = 0.5
arm = "code"
runs = 1

[settings]
network = "model.py:linear"
training = { epochs = 3, batch_size = 100, learning_rate = 1e-5 }

[axes.batch]
title = "Batch size"
code = "100"
paper_says = "batches of fifty"
section = "§2"
where = ["src/train.py:7"]
levels.100.description = "100 images"
levels.50 = { description = "50 images", training.batch_size = 50 }

[axes.unrun]
code = "as-is"
where = ["src/data.py:9-11"]
levels.as-is.description = "never varied"

[budgets.paper]
trials = 10
"""


def write_paper(folder, *changes):
    text = PROTOCOL
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (folder / "model.py").write_text(MODEL)
    (folder / "linear.toml").write_text(text, encoding="utf-8")
    return folder / "linear.toml"
