import json
from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageDraw

from audit.capsnet.prediction import reading
from audit.capsnet.weights.reading import load_weights
from audit.cli import main
from audit.data.registry import DATASETS
from audit.store.archives import pack
from audit.store.side_files import WEIGHTS, SavedWeights
from audit.study.patching import resolve_settings
from audit.study.protocol import Budget
from audit.study.trial import make_trial
from implementations import model_file
from implementations.interface import capsule_lengths
from implementations.models import MNIST
from tests.capsnet.commands import worker
from tests.capsnet.files import (
    SMALL_MNIST,
    SMALL_MULTIMNIST,
    keras_layers,
    random_weights,
    write_keras,
    write_saved,
)
from tests.capsnet.handwriting.pasted import first_digits, painted, write_pasted

DIGITS, LABELS = first_digits(200)
BARE = replace(MNIST, decoder="none")


def predict(*arguments):
    def shared(name, device):
        return nullcontext(worker(name or "torch"))

    with mock.patch("audit.capsnet.prediction.predict.RemoteBackend", shared):
        return CliRunner().invoke(main, ["predict", *map(str, arguments)], catch_exceptions=False)


def answers(key, *arguments):
    return [each[key] for each in json.loads(predict("--json", *arguments).stdout)]


def lengths_of(model, images):
    return capsule_lengths(worker().build(model, random_weights(model)).predict(images))


@pytest.fixture
def weights(tmp_path):
    return write_keras(tmp_path / "w.h5", keras_layers(random_weights(BARE)))


@pytest.fixture
def digit(tmp_path):
    Image.fromarray(DIGITS[0]).save(tmp_path / "seven.png")
    return tmp_path / "seven.png"


def test_an_mnist_digit_gets_the_networks_own_lengths_at_its_trials_pixel_scale(tmp_path, digit):
    saved = write_saved(tmp_path / "w.npz", SMALL_MNIST, pixel_scale=128)
    (expected,) = lengths_of(SMALL_MNIST, DIGITS[:1, ..., None] / np.float32(128))
    assert answers("lengths", digit, "--weights", saved)[0] == pytest.approx(expected, abs=2e-3)
    result = predict(digit, "--weights", saved)
    image, label, length = result.stdout.split("\t")
    assert (result.exit_code, result.stderr, image) == (0, "", str(digit))
    assert (int(label), float(length)) == pytest.approx(
        (expected.argmax(), expected.max()), abs=3e-3
    )


def test_however_a_picture_is_stored_it_gets_the_same_answer(tmp_path, weights):
    ink = np.pad(DIGITS[1], ((3, 30), (20, 5))) / 255
    plain = painted(ink, [0] * 3, [255] * 3)
    turned = Image.Exif()
    turned[274] = 6
    plain.save(tmp_path / "plain.png")
    plain.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=turned)
    plain.convert("CMYK").save(tmp_path / "print.tiff")
    plain.convert("L").save(tmp_path / "palette.gif")
    Image.fromarray(np.rint(ink * 65535).astype(np.uint16)).save(tmp_path / "deep.png")
    painted(ink, [0, 255], [0, 0]).save(tmp_path / "clear.png")
    plain.save(tmp_path / "é 7.jpg", "WEBP", lossless=True)
    paths = sorted(set(tmp_path.iterdir()) - {weights})
    found = np.array(answers("lengths", *paths, "--weights", weights))
    assert found.shape == (7, 10)
    assert np.ptp(found, axis=0).max() < 1e-5


def test_bad_pictures_are_named_and_the_others_answered_in_order(tmp_path, weights, digit):
    Image.new("RGB", (50, 50), "white").save(tmp_path / "blank.png")
    (tmp_path / "cut.png").write_bytes(digit.read_bytes()[:-40])
    (tmp_path / "page.png").write_text("<!doctype html>")
    bad = {"blank.png": "is blank", "cut.png": "cut short", "page.png": "a web page"}
    bad |= {"gone.png": "No such file", "empty": "no pictures"}
    (tmp_path / "empty").mkdir()
    paths = [digit, *(tmp_path / name for name in bad), digit]
    result = predict(*paths, "--weights", weights, "--json")
    first, *others, last = listed = json.loads(result.stdout)
    assert (result.exit_code, [each["image"] for each in listed]) == (2, list(map(str, paths)))
    assert (first, first["error"]) == (last, None)
    assert first["label"] in range(10)
    for each, cause, line in zip(others, bad.values(), result.stderr.splitlines(), strict=True):
        assert (each["label"], line) == (None, f"error: {each['error']}")
        assert line.startswith(f"error: {each['image']}: ")
        assert cause in line


def test_without_weights_it_takes_the_packaged_model_or_says_it_is_missing(
    tmp_path, monkeypatch, weights, digit
):
    monkeypatch.setattr(model_file, "PACKAGED", tmp_path / "packaged.safetensors")
    result = predict(digit)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "the packaged model is missing" in result.stderr
    model_file.PACKAGED.write_bytes(load_weights(weights, "mnist").as_model_file().to_bytes())
    assert answers("lengths", digit) == answers("lengths", digit, "--weights", weights)


def test_weights_for_pairs_of_digits_are_refused(tmp_path, digit):
    result = predict(
        digit, "--weights", write_saved(tmp_path / "w", SMALL_MULTIMNIST, "multimnist")
    )
    assert (result.exit_code, "are for multimnist" in result.stderr) == (2, True)


def test_weights_from_a_users_images_see_them_as_in_training_and_name_the_class(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    images = np.random.default_rng(0).integers(0, 256, (4, 24, 24, 3), np.uint8)
    names = np.array(["cat", "dog"] * 2)
    np.savez(tmp_path / "pets.npz", x_train=images, y_train=names, x_test=~images, y_test=names)
    data = DATASETS["images"].identify(tmp_path / "pets.npz")
    model = replace(BARE, image_side=24, image_channels=3, classes=2)
    settings = resolve_settings("images", [], "images").model_copy(update={"model": model})
    saved = SavedWeights(
        trial=make_trial(settings, Budget(trials=1, steps=1), data, "torch"), step=1, data=data
    )
    (path := tmp_path / "w.npz").write_bytes(pack(WEIGHTS, saved, random_weights(model)))
    Image.fromarray(images[0]).save(pet := tmp_path / "pet.png")
    Image.fromarray(images[0, ..., 0]).save(grey := tmp_path / "grey.png")
    expected = lengths_of(model, np.array([images[0], images[0][..., [0, 0, 0]]]) / np.float32(256))
    np.testing.assert_allclose(
        answers("lengths", pet, grey, "--weights", path), expected, atol=1e-5
    )
    Image.new("RGB", (60, 40), "white").save(blank := tmp_path / "blank.png")
    assert "is blank" in answers("error", blank, "--weights", path)[0]
    assert answers("name", pet, grey, "--weights", path) == names[expected.argmax(axis=1)].tolist()


def test_the_packaged_model_reads_95_percent_of_pasted_digits(tmp_path):
    assert np.mean(answers("label", *write_pasted(tmp_path, DIGITS)) == LABELS) >= 0.95


def test_a_folder_stands_for_its_pictures_and_their_inputs_can_be_saved(tmp_path):
    folder, saved = tmp_path / "scans", tmp_path / "scans" / "seen"
    names = ["a/2.png", "a/10.png", "b/2.png"]
    for name, digit in zip(names, DIGITS, strict=False):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(255 - digit).save(folder / name)
    for name in ("notes.txt", "._2.png"):
        (folder / name).write_text("no picture")
    for _ in range(2):
        found = json.loads(predict(folder, "--json", "--save-inputs", saved).stdout)
        assert [each["image"] for each in found] == [str(folder / name) for name in names]
        assert [each["label"] for each in found] == LABELS[:3].tolist()
        assert sorted(path.name for path in saved.iterdir()) == ["10.png", "2-2.png", "2.png"]
    for each, digit in zip(found, DIGITS, strict=False):
        assert np.abs(np.asarray(Image.open(each["input"]), int) - digit).max() <= 8


def test_many_pictures_get_the_same_answers_from_one_core_or_two(tmp_path, monkeypatch):
    first, *_ = write_pasted(tmp_path, DIGITS[:80])
    (tmp_path / "0 damaged.png").write_text("no picture")
    results, read_here, read = [], [], reading._read
    monkeypatch.setattr(reading, "_read", lambda *given: read_here.append(1) or read(*given))
    with first.open("rb") as file:
        for cores in (1, 2):
            read_here.clear()
            monkeypatch.setattr(reading, "usable_cores", lambda cores=cores: cores)
            results.append(
                json.loads(predict(f"/dev/fd/{file.fileno()}", tmp_path, "--json").stdout)
            )
    assert results[0] == results[1]
    assert len(read_here) < len(results[1])
    assert results[1][0]["label"] == LABELS[0]
    assert "0 damaged.png" in results[1][1]["error"]


def test_saving_inputs_beside_the_pictures_overwrites_none(tmp_path):
    Image.fromarray(255 - DIGITS[0]).save(path := tmp_path / "seven.png")
    before = path.read_bytes()
    for _ in range(2):
        saved = answers("input", tmp_path, "--save-inputs", tmp_path)
        assert saved == [str(tmp_path / "seven-2.png")]
    assert path.read_bytes() == before


def test_what_is_no_digit_is_refused_under_any_weights(tmp_path, weights, digit):
    touching = np.maximum(
        np.pad(DIGITS[3], ((0, 0), (0, 13))), np.pad(DIGITS[4], ((0, 0), (13, 0)))
    )
    Image.fromarray(touching).save(tmp_path / "pair.png")
    cross = Image.new("L", (99, 99))
    for line in ((20, 50, 80, 50), (50, 20, 50, 80), (25, 25, 75, 75), (25, 75, 75, 25)):
        ImageDraw.Draw(cross).line(line, 255, 5)
    cross.save(tmp_path / "star.png")
    for options in ([], ["--weights", weights]):
        labels = answers("label", tmp_path / "pair.png", tmp_path / "star.png", digit, *options)
        assert [label is None for label in labels] == [True, True, False]
