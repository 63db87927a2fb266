from pathlib import Path

import pytest

from audit import api
from audit.data.mnist.source import load_digits

NAME = ("mnist-discrepancies", "reported-holdout")
WHICH = {"seed": 1, "stores": Path(__file__).parents[2] / "reports/evidence"}


def test_a_trial_of_pytorchs_loads_into_keras_and_never_beside_it():
    model = api.load_model(*NAME, framework="tensorflow", **WHICH)
    mistakes = api.load_predictions(*NAME, **WHICH).query("not correct")
    images = load_digits(None).test.images[mistakes.example].reshape(-1, 28, 28, 1) / 256
    assert model(images)["lengths"].numpy().argmax(1).tolist() == mistakes.predicted.tolist()
    with pytest.raises(api.InputError, match="give framework='tensorflow'"):
        api.load_model(*NAME, **WHICH)
