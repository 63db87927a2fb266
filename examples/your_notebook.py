# %% [markdown]
# # An idea, from a notebook
# Open this file as a notebook in Jupyter (with Jupytext) or VS Code, or run it as a script.
# It needs PyTorch, and writes `idea.py`, `curves.png` and `runs/` into the working folder.

# %% Workers read code from files. In Jupyter, a `%%writefile idea.py` cell does the same.
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import torch

from audit import api

Path("idea.py").write_text("""
import torch

def tanh_squash(s):
    length = torch.linalg.vector_norm(s, dim=-1, keepdim=True)
    return torch.tanh(length) * s / (length + 1e-7)
""")

# %% Interrupting the kernel saves checkpoints, and running the cell again goes on from them.
protocol = {
    "name": "tanh-squash",
    "dataset": "mnist",
    "arms": {"code": {}, "tanh": {"model.squash": "idea.py:tanh_squash"}},
    "budgets": {"quick": {"trials": 1, "steps": 100, "data.test_examples": 1000}},
}
api.run(protocol)

# %% Learning curves
curves = api.load_curves(protocol)
curves.pivot_table(index="step", columns="arm", values="train_loss").plot(ylabel="training loss")
plt.savefig("curves.png")

# %% Which digits does it confuse?
predictions = api.load_predictions(protocol, "tanh", seed=0)
print(pd.crosstab(predictions.label_name, predictions.predicted_name))
print(f"{(~predictions.correct).sum()} errors in {len(predictions)}")

# %% The trained network is an ordinary module.
model = api.load_model(protocol, "tanh", seed=0)
capsules = model(torch.zeros(1, 1, 28, 28))
print(f"{model.class_names[capsules.norm(dim=-1).argmax()]} is its guess for a blank image")
