"""The compiled kernels, against the stock operations that define them."""

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

from audit.checks.crosscheck import kernels
from audit.checks.crosscheck.cases import Case, all_cases
from audit.checks.crosscheck.inputs import examples, take, varied_weights
from audit.data.cache import cache_directory
from implementations.interface import Batch, CompilationError, State
from implementations.models import MNIST, MULTIMNIST, SMALLNORB, Convolution
from implementations.pytorch.kernels import choice, layouts, library
from implementations.registry import open_backend

COMPILER = os.environ.get("CC", "cc")


def narrow(description, maps=(16, 32, 48, 16), **changes):
    convs = {f"conv{n + 1}": replace(c, maps=maps[n]) for n, c in enumerate(description.stem)}
    return replace(description, **convs | {"decoder_widths": (48, 16)} | changes)


SMALL = narrow(MNIST)
WITH_BOTH = narrow(SMALLNORB, normalisation="batch")
# What no shipped arm has: the cross-check covers those.
UNUSUAL = {
    "plain": SMALL,
    "leaky": narrow(MNIST, activation="leaky-relu", class_dimension=32, primary_dimension=4),
    "leaky-norm-first": narrow(MNIST, activation="leaky-relu", norm_order="before-activation"),
    "colour": narrow(
        MNIST, image_side=37, image_channels=3, classes=3, conv1=Convolution(80, 4, 2)
    ),
    "one-pixel-map": narrow(MNIST, image_side=11, decoder_widths=()),
    "two-objects": narrow(MULTIMNIST, decoder_mask="predicted", primary_kernel=2),
}


@pytest.fixture(autouse=True)
def one_thread_afterwards():
    yield
    torch.set_num_threads(1)


def compiled(description, threads=1, seed=0):
    backend = open_backend("torch", threads=threads)
    return backend.build_compiled(
        description, description.initial_weights(seed), cache_directory() / "kernels"
    )


def case_of(description):
    return Case("mnist", None, "noise", description)


def in_parts(description, threads=1):
    backend = open_backend("torch", threads=threads)
    network = backend.build(description, description.initial_weights(0))
    return backend.compile_parts(network, cache_directory() / "kernels")


def failures(description, sizes=(9,), threads=1, build=compiled):
    weights, backend = varied_weights(description), open_backend("torch")
    stock = (backend.build(description, weights, p) for p in ("float32", "float64"))
    networks = kernels.Networks(build(description, threads), *stock)
    scenarios = [kernels.Scenario(f"{n} images", weights, n, n > 1, adam=True) for n in sizes]
    checks = kernels.check_scenarios(case_of(description), networks, scenarios)
    assert len(checks) == 5
    return [check for check in checks if not check.passed]


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_networks_are_computed_as_stock_computes_them(name):
    assert failures(UNUSUAL[name]) == []


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_any_batch_is_shared_among_any_threads(threads):
    assert failures(SMALL, sizes=(1, 2, 35), threads=threads) == []


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 flags")
@pytest.mark.parametrize(("flag", "lanes"), [("-mno-avx512f", 8), ("-mno-avx", 4)])
def test_the_narrower_vectors_of_avx2_and_neon(flag, lanes, monkeypatch):
    monkeypatch.setenv("CC", f"{COMPILER} {flag} -Wall -Wextra -Werror")
    assert f" {lanes} lanes" in compiled(SMALL).kernels
    assert failures(UNUSUAL["colour"]) + failures(UNUSUAL["two-objects"]) == []
    assert failures(WITH_BOTH, (1,), build=in_parts) == []


def test_planted_faults_are_found_where_they_are(tmp_path, monkeypatch):
    """Each is switched on by the environment, so that one build holds them all."""
    faults = {
        "outputs": ("winograd.c", "sum += coefficient * values[j]", " * (FAULT ? 1.0001f : 1)"),
        "gradients": ("block.c", "VEC(block.beta.gradient + c) * one_in", " * (FAULT ? .99f : 1)"),
        "moving statistics": ("block.c", "variance * count / (count - 1", " + FAULT"),
        "Adam step": ("adam.c", "+ step.epsilon", " * !FAULT"),
        "where a NaN pixel arrives": ("vector.h", "(~closed", " & ((gate == gate) | (FAULT - 1))"),
    }
    in_the_parts = [
        (SMALL, "stem.c", "add_rows(d_capsules, images", " - FAULT"),
        (SMALL, "network.c", "if (!with_margin", " || FAULT"),
        (SMALL, "network.c", "route(routing, primary + image", " * !FAULT"),
        (SMALL, "decoder.c", "memcpy(layer->d_bias + o", " * !FAULT"),
        (WITH_BOTH, "upsampling.c", "small == last ? 1", " - .01f * FAULT"),
        (WITH_BOTH, "upsampling.c", "VEC(dy + at + c), block->slope", " * (FAULT ? .99f : 1)"),
    ]
    sources = shutil.copytree(library.SOURCES, tmp_path / "c")
    for number, (file, text, addition) in enumerate(
        [*faults.values(), *(f[1:] for f in in_the_parts)]
    ):
        source = (sources / file).read_text()
        assert source.count(text) == 1
        planted = text + addition.replace("FAULT", f"(fault == {number})")
        (sources / file).write_text("extern int fault;\n" + source.replace(text, planted))
    (sources / "fault.c").write_text(
        '#include "vector.h"\nint fault = -1;\nEXPORTED void plant(int n) { fault = n; }\n'
    )
    monkeypatch.setattr(library, "SOURCES", sources)
    monkeypatch.setenv("CC", f"{COMPILER} -DPLANTED")
    monkeypatch.setattr(choice, "load_library", lambda _: library.load_library(tmp_path))
    monkeypatch.setattr(kernels, "_DRAWS", 3)
    assert failures(SMALL) == []
    for number, check in enumerate(faults):
        library.load_library(tmp_path).functions.plant(number)
        assert [failure.name for failure in failures(SMALL)][:1] == [check]
    for number, (description, *_) in enumerate(in_the_parts, start=len(faults)):
        library.load_library(tmp_path).functions.plant(number)
        assert failures(description, (2,), build=in_parts)


@pytest.mark.parametrize(
    ("description", "threads", "parts"),
    [
        (replace(UNUSUAL["colour"], class_dimension=8), 2, "stem a0b9fe50"),
        (UNUSUAL["leaky-norm-first"], 1, "stem + routing + head a0b9fe50"),
        (UNUSUAL["two-objects"], 2, "stem + routing + head a0b9fe50"),
        (WITH_BOTH, 2, "stem + routing a0b9fe50 and decoder 1"),
    ],
)
def test_parts_are_computed_as_stock_computes_them(description, threads, parts):
    assert in_parts(description).kernels.startswith(f"compiled {parts}, ")
    assert failures(description, (1, 3), threads, in_parts) == []


def test_a_parameter_that_was_moved_to_other_memory_is_still_read_rightly():
    network, images = in_parts(SMALL), examples(case_of(SMALL)).images[:3]
    before = network.predict(images)
    for parameter in network.model.parameters():
        parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
    np.testing.assert_array_equal(network.predict(images), before)


def test_python_lays_out_each_structure_as_c_does(tmp_path):
    structures = {
        name: kind
        for name, kind in vars(layouts).items()
        if isinstance(kind, type) and hasattr(kind, "_fields_")
    }
    assert len(structures) == 10
    for file, names in {
        "upsampling.c": ["Upsampling"],
        "network.c": structures.keys() - {"Upsampling"},
    }.items():
        claims = [f"sizeof({name}) == {ctypes.sizeof(structures[name])}" for name in names] + [
            f"offsetof({name}, {field}) == {getattr(structures[name], field).offset}"
            for name in names
            for field, _ in structures[name]._fields_
        ]
        source = f'#include "{file}"\n' + "".join(f'_Static_assert({c}, "{c}");\n' for c in claims)
        command = [*shlex.split(COMPILER), "-fsyntax-only", "-I", library.SOURCES, "-x", "c", "-"]
        result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr


def test_every_shipped_digit_network_is_served_and_no_other():
    for case in all_cases():
        weights = case.description.initial_weights(0) if "mnist" in case.network else {}
        network = open_backend("torch").build_compiled(
            case.description, weights, cache_directory() / "kernels"
        )
        assert (network is not None) == ("mnist" in case.network), case.name


@pytest.mark.parametrize(
    "changes",
    [
        {"normalisation": "instance"},
        {"conv2": Convolution(32, 5, 1)},
        {"conv4": Convolution(16, 3, 3)},
        {"conv1": Convolution(24, 5, 1)},
        {"class_dimension": 8},
        {"decoder_widths": (20,)},
    ],
)
def test_other_networks_are_left_to_stock(changes):
    assert compiled(replace(SMALL, **changes)) is None


def train(network, sizes=(16, 3, 1)):
    pool = examples(case_of(SMALL))
    return [network.train_step(take(pool, range(size, 2 * size)), 1e-2) for size in sizes]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_restored_network_continues_bit_for_bit_whatever_was_looked_at(threads):
    original, restored = compiled(SMALL, threads), compiled(SMALL, threads, seed=1)
    train(original)
    train(restored, sizes=(5,))
    restored.restore(original.state())
    batch = take(examples(case_of(SMALL)), range(4))
    restored.gradients(batch), restored.predict(batch.images), restored.stages(batch, True)
    assert train(original) == train(restored)
    np.testing.assert_equal(asdict(original.state()), asdict(restored.state()))


def test_an_image_scores_the_same_in_any_company():
    images, network = examples(case_of(SMALL)).images[:37], compiled(SMALL)
    alone = np.concatenate([network.predict(image[None]) for image in images])
    np.testing.assert_array_equal(network.predict(images), alone)
    np.testing.assert_array_equal(compiled(SMALL, threads=2).predict(images), alone)
    assert network.predict(images[:0]).shape == (0, 10, 16)


def test_a_wholly_blank_batch_from_the_initial_weights_stays_finite():
    blank = Batch(np.zeros((4, 28, 28, 1)), np.zeros((4, 1), int), np.zeros((4, 1, 28, 28, 1)))
    network, stock = compiled(SMALL), open_backend("torch").build(SMALL, SMALL.initial_weights(0))
    assert network.train_step(blank, 1e-3) == pytest.approx(stock.train_step(blank, 1e-3))
    assert all(np.isfinite(weights).all() for weights in network.state().weights.values())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": np.zeros((4, 20, 20, 1))}, "takes 28×28 images"),
        ({"labels": np.full((4, 1), 10)}, "from 0 to 9"),
        ({"labels": np.zeros((3, 1), int)}, "reshape"),
        ({"targets": np.zeros((4, 1, 5, 5, 1))}, "reshape"),
    ],
)
def test_a_batch_of_the_wrong_shape_never_reaches_c(change, message):
    network = compiled(SMALL)
    with pytest.raises(ValueError, match=message):
        network.train_step(replace(take(examples(case_of(SMALL)), range(4)), **change), 1e-3)
    np.testing.assert_equal(asdict(network.state()), asdict(State(SMALL.initial_weights(0))))


@pytest.fixture
def load(tmp_path, monkeypatch):
    """As a new process would, from sources that compile at once."""
    (tmp_path / "c").mkdir()
    for name in ("build.c", "vector.h"):
        shutil.copy(library.SOURCES / name, tmp_path / "c")
    monkeypatch.setattr(library, "SOURCES", tmp_path / "c")
    monkeypatch.setattr(library, "_TRIAL_LOAD", ("true",))

    def load(compiler=COMPILER, cache=tmp_path / "a cache"):
        monkeypatch.setattr(library, "_loaded", {})
        monkeypatch.setenv("CC", compiler)
        return library.load_library(cache).build

    return load


def test_the_cache_holds_one_build_for_each_source_and_processor(load, tmp_path, monkeypatch):
    name = load()
    (built,) = (tmp_path / "a cache").iterdir()
    stamp = built.stat().st_mtime_ns
    assert (load(), built.stat().st_mtime_ns) == (name, stamp)
    monkeypatch.setattr(library, "_FLAGS", (*library._FLAGS[:-1], "-D__ANOTHER_PROCESSOR__"))
    name = load()
    with (tmp_path / "c" / "vector.h").open("a") as source:
        source.write("/* edited */\n")
    assert load() == name
    monkeypatch.setattr(torch, "__version__", "another")
    load()
    assert len(list((tmp_path / "a cache").iterdir())) == 4


def test_a_half_copied_build_is_made_again(load, tmp_path):
    name = load()
    (built,) = (tmp_path / "a cache").iterdir()
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy" / built.name).write_bytes(built.read_bytes()[:5000])
    assert load(cache=tmp_path / "copy") == name


@pytest.mark.parametrize(
    ("compiler", "message"),
    [
        ("no-such-compiler", "no C compiler called no-such-compiler"),
        ("false", "false could not build.*exit status 1"),
        (f"{COMPILER} -Dconst=@", "could not build.*error"),
        ("'unclosed", "No closing quotation"),
    ],
)
def test_a_failed_build_is_one_line(load, compiler, message):
    with pytest.raises(CompilationError, match=message) as caught:
        load(compiler)
    assert "\n" not in str(caught.value)


def test_a_cache_that_cannot_be_written_is_a_failed_build(load, tmp_path):
    with pytest.raises(CompilationError, match="Not a directory"):
        load(cache=tmp_path / "c" / "build.c" / "cache")
