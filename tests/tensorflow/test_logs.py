"""`audit logs` on what Keras's own loggers write."""

import keras
import numpy as np
import pytest

from audit import api


def test_a_resumed_fit_is_read_from_csv_and_from_event_files(tmp_path):
    x = np.random.default_rng(0).normal(size=(128, 4)).astype("f4")
    y = (x[:, 0] > 0).astype(int)
    model = keras.Sequential([keras.layers.Dense(2, "softmax")])
    model.compile(
        keras.optimizers.SGD(0.3), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    kept = {}
    for first, last in ((0, 8), (4, 12)):
        loggers = [
            keras.callbacks.CSVLogger(tmp_path / "log.csv", separator=";", append=True),
            keras.callbacks.TensorBoard(tmp_path / "events"),
        ]
        options = {"initial_epoch": first, "epochs": last, "validation_freq": 2, "verbose": 0}
        fit = model.fit(
            x[:64], y[:64], validation_data=(x[64:], y[64:]), callbacks=loggers, **options
        )
        kept |= dict(zip(range(first + 1, last, 2), fit.history["val_loss"], strict=True))
    for log, column in (("events", "validation/epoch_loss"), ("log.csv", "val_loss")):
        found = api.read_logs(tmp_path / log, column)
        assert dict(found.curves()[["position", "test"]].to_numpy()) == pytest.approx(kept)
        assert found.rules["best-test"].mean == pytest.approx(min(kept.values()))
        assert "resumed" in found.notes[0]
