"""`audit export --out NAME.onnx`, and the manual's scripts for the file."""

import json
import sys
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from PIL import ExifTags, Image

from audit.capsnet.weights import onnx_file
from audit.runner.workers.remote_backend import RemoteNetwork
from implementations.models import SMALLNORB
from tests.capsnet.commands import command, worker
from tests.capsnet.files import SMALL_MULTIMNIST, random_weights, write_saved
from tests.capsnet.handwriting.pasted import dark_on_light, first_digits, photographed, write_pasted
from tests.capsnet.packaged import mistakes_of, recorded_outcome
from tests.manual import script

pytestmark = pytest.mark.slow

SQUASH = """
import torch

def secret_squash(s):
    length = torch.linalg.vector_norm(s, dim=-1, keepdim=True)
    return torch.tanh(length) * s / (length + 1e-7)
"""
PROTOCOL = """
dataset = "images"
reference = "mine"

[budgets.quick]
trials = 1
steps = 30

[arms.mine]
data = { augmentation = "none", pixel_scale = 100 }
model = { squash = "idea.py:secret_squash", conv1.maps = 4, conv2.maps = 4, conv3.maps = 4 }
"""


@pytest.fixture(scope="module", autouse=True)
def _shared_worker():
    with mock.patch.object(onnx_file, "RemoteBackend", lambda name: nullcontext(worker(name))):
        yield


@pytest.fixture(scope="module")
def packaged(tmp_path_factory):
    out = tmp_path_factory.mktemp("onnx") / "model.onnx"
    assert command("export", "--out", out).stdout == f"{out}\n"
    return out


@pytest.fixture
def answer(monkeypatch, capsys):
    """What one of the manual's scripts prints, where neither this package nor a framework is."""
    read = cache(script)

    def run(name, model, picture):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", [name, str(model), str(picture)])
            for absent in ("audit", "implementations", "torch", "tensorflow", "onnx"):
                patch.setitem(sys.modules, absent, None)
            exec(read("deploying.md", name), {})
        label, score = capsys.readouterr().out.rsplit(maxsplit=1)
        return label, float(score)

    return run


def assert_anonymous(path, *words):
    model = onnx.load(path)
    del model.graph.initializer[:]  # Their bytes can spell anything.
    places = (Path(__file__).parents[2], sys.prefix, Path.home(), path.parent)
    for word in (*map(str, places), ".py", *words):
        assert word.encode() not in model.SerializeToString()


def test_the_packaged_model_keeps_the_contract_and_makes_its_recorded_mistakes(packaged):
    onnx.checker.check_model(packaged, full_check=True)
    session = onnxruntime.InferenceSession(packaged)
    assert [(x.name, x.type, x.shape) for x in (*session.get_inputs(), *session.get_outputs())] == [
        ("images", "tensor(float)", ["batch", 1, 28, 28]),
        ("scores", "tensor(float)", ["batch", 10]),
    ]
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == [*"0123456789"]
    found = mistakes_of(lambda images: session.run(None, {"images": 256 * images[:, None]})[0])
    assert found == recorded_outcome().wrong
    assert_anonymous(packaged)


def test_the_manuals_script_reads_digits_on_clean_paper(packaged, answer, tmp_path):
    digits, labels = first_digits(20)
    pictures = write_pasted(tmp_path, digits, (dark_on_light, photographed))
    assert [int(answer("digit.py", packaged, path)[0]) for path in pictures] == list(labels)
    Image.fromarray(digits[0]).save(pictures[0])
    assert answer("classify.py", packaged, pictures[0])[0] == str(labels[0])


def photograph(random, size, tint=0):
    patches = random.integers(0, 156, (6, 6, 3), np.uint8)
    patches[..., tint] += 99
    grain = random.normal(0, 10, (size[1], size[0], 3))
    smooth = Image.fromarray(patches).resize(size, Image.Resampling.BICUBIC)
    return Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8))


def test_a_users_idea_on_colour_photographs_answers_as_predict_does(work, answer, monkeypatch):
    monkeypatch.chdir(work.folder)
    random, classes = np.random.default_rng(0), ('red, "warm"', "vert", "青")
    for tint, name in enumerate(classes):
        (folder := Path("photos", name)).mkdir(parents=True)
        for number in range(10):
            photograph(random, (30, 22), tint).save(folder / f"{number}.jpg")
    Path("idea.py").write_text(SQUASH)
    work.protocol(PROTOCOL)
    work.audit("run", "--protocol", "tiny.toml", "--dataset", "photos", "--save-weights")
    named = ("--protocol", "tiny.toml", "--arm", "mine")
    exported = command("export", *named, "--out", "model.onnx")
    assert exported.exit_code == 0, exported.output
    assert_anonymous(work.folder / "model.onnx", "secret_squash", "photos")

    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["stored_range"])["byte_white"] == 255

    (sideways := Image.Exif())[ExifTags.Base.Orientation] = 6
    photograph(random, (1200, 900), 0).save("turned.jpg", exif=sideways)
    photograph(random, (301, 470), 1).save("tall.png")
    photograph(random, (17, 13), 2).save("small.webp")
    photograph(random, (640, 480), 2).convert("L").save("grey.jpg")
    pictures = ("turned.jpg", "tall.png", "small.webp", "grey.jpg")
    predicted = json.loads(command("predict", *named, "--json", *pictures).stdout)
    assert np.diff(sorted(each["length"] for each in predicted)).min() > 1e-4
    for each in predicted:
        expected = (each["name"], pytest.approx(each["length"], abs=1e-5))
        assert answer("classify.py", "model.onnx", each["image"]) == expected

    (weights,) = work.files("records/*.weights-*")
    refused = command("export", "--weights", weights, "--out", "unasked.onnx")
    assert (refused.exit_code, "--run-code" in refused.stderr) == (2, True)


def _scale_off_by_one(graph):
    (scale,) = (x for x in graph.initializer if numpy_helper.to_array(x).tolist() == 256)
    scale.CopyFrom(numpy_helper.from_array(np.float32(255), scale.name))


def _first_image_only(graph):
    """Right for a batch of one, and for the first of any other."""
    graph.node[-1].output[0] = "true"
    graph.initializer.append(numpy_helper.from_array(np.array([0]), "first"))
    for kind, inputs, output in (
        ("Gather", ["true", "first"], "row"),
        ("Shape", ["true"], "shape"),
        ("Expand", ["row", "shape"], "scores"),
    ):
        graph.node.append(onnx.helper.make_node(kind, inputs, [output]))


def _unknown_operation(graph):
    graph.node[-1].op_type = "Novel"


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (_scale_off_by_one, "batch size of 1 ONNX Runtime's scores differ"),
        (_first_image_only, "batch size of 2 ONNX Runtime's scores differ"),
        (_unknown_operation, "Novel"),
    ],
)
def test_a_planted_fault_stops_the_export(packaged, tmp_path, monkeypatch, plant, message):
    plant((model := onnx.load(packaged)).graph)
    monkeypatch.setattr(RemoteNetwork, "to_onnx", lambda *_: model.SerializeToString())
    result = command("export", "--out", tmp_path / "model.onnx")
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_multimnist_has_its_own_scale_and_smallnorb_is_refused(tmp_path):
    pairs = write_saved(tmp_path / "pairs.npz", SMALL_MULTIMNIST, "multimnist")
    command("export", "--weights", pairs, "--out", out := tmp_path / "pairs.onnx")
    pixels = onnx_file.sample_images(SMALL_MULTIMNIST.image_shape)
    expected = (
        worker().build(SMALL_MULTIMNIST, random_weights(SMALL_MULTIMNIST)).scores(pixels / 255)
    )
    assert onnx_file.checked_difference(out.read_bytes(), pixels, expected) <= 1e-5

    toys = write_saved(tmp_path / "toys.npz", SMALLNORB, "smallnorb")
    result = command("export", "--weights", toys, "--out", tmp_path / "toys.onnx")
    assert (result.exit_code, "standardised" in result.stderr) == (2, True)


def test_without_the_extra_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    result = command("export", "--out", tmp_path / "model.onnx")
    assert (result.exit_code, "[onnx] extra" in result.stderr) == (2, True)
