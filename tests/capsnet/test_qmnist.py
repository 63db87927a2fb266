import numpy as np

from audit.data.sampling import scored_sample
from tests.capsnet.commands import audit, audit_json
from tests.capsnet.files import SMALL_MNIST, write_saved
from tests.data.synthetic import write_qmnist


def test_the_further_test_digits_are_scored_apart_and_the_files_named(tmp_path):
    labels = np.where(np.arange(60_000) < 10_000, 3, np.arange(60_000) % 10)
    blank = np.zeros((60_000, 28, 28), np.uint8)
    arrays = {"x_train": blank[:5], "y_train": labels[:5], "x_test": blank, "y_test": labels}
    write_qmnist(folder := tmp_path / "qmnist", arrays)
    weights, scores = write_saved(tmp_path / "w.npz", SMALL_MNIST), tmp_path / "scores.npy"
    options = ["--data-dir", folder, "--examples", 60]

    result = audit_json("evaluate", weights, tmp_path, *options, "--scores", scores)

    sample = scored_sample(np.arange(60_000), 60, "test")
    wrong = np.load(scores).argmax(axis=1) != labels[sample]
    expected = [(wrong[part].sum(), part.sum()) for part in (sample < 10_000, sample >= 10_000)]
    assert [(part["errors"], part["examples"]) for part in result["parts"]] == expected
    assert set(result["data_files"]) == set(map(str, folder.iterdir()))
    text = audit("evaluate", weights, tmp_path, *options).stdout
    assert f"further test digits, which MNIST lacks: {expected[1][0]} errors in" in text
    assert all(f"data: {path}\n" in text for path in folder.iterdir())
