"""However a set's values are stored, they reach the network from black to white."""

import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from audit.data.images.lone_picture import prepared_picture
from audit.data.images.pictures import upright_picture
from audit.data.interface import DataIdentity
from audit.data.preparation import PixelScale
from tests.data.synthetic import write_pictures
from tests.data.test_images import identify, pixels, refusal, saved


@pytest.fixture
def arrays(tmp_path):
    return write_pictures(tmp_path / "pets")


@pytest.fixture
def pets(tmp_path, arrays):
    return tmp_path / "pets"


def resave(folder, convert, pattern="*/*/*.png", **options):
    for path in list(folder.glob(pattern)):
        values = np.asarray(Image.open(path))
        path.unlink()
        Image.fromarray(convert(values)).save(path.with_suffix(".tif"), **options)


def up_to(top, dtype, offset=0):
    return lambda values: (values * (top / 255) + offset + 1e-9).astype(dtype)


@pytest.mark.parametrize(
    ("convert", "scale", "tolerance"),
    [
        (up_to(4095, "u2"), PixelScale(white=4095), 0),
        (up_to(16_383, ">u2"), PixelScale(white=16_383), 0),
        (up_to(120, "u2"), PixelScale(white=120), 2),
        (up_to(255, "i4"), PixelScale(white=255), 0),
        (up_to(10**6, "i4"), PixelScale(white=10**6), 0),
        (up_to(0.5, "f4"), PixelScale(white=0.5), 0),
        (up_to(255, "u2", 30_000), PixelScale(black=30_002, white=30_255), 2),
        (up_to(15, "u1"), PixelScale(byte_white=15), 16),
    ],
)
def test_pictures_get_one_scale_and_so_does_one_to_predict(pets, arrays, convert, scale, tolerance):
    resave(pets, convert)
    images, data = pixels(pets)[0], identify(pets)
    assert np.abs(images - arrays["x_test"]).max() <= tolerance
    assert data.preparation.scale == scale
    # On its own scale, a picture without its bright row would be stretched.
    Image.fromarray(convert(arrays["x_test"][0, 1:, :, 0])).save(dim := pets.parent / "dim.tif")
    stored = DataIdentity.model_validate_json(data.model_dump_json())
    assert np.array_equal(prepared_picture(dim, stored, (24, 24, 1))[:23], images[0, 1:])


@pytest.mark.parametrize(
    ("convert", "white", "expected"),
    [
        (lambda x: (x > 30).astype("u1"), 1, lambda x: (x > 30) * 255),
        (lambda x: (x > 30).astype("i8"), 1, lambda x: (x > 30) * 255),
        (lambda x: x / 250, 1.02, np.asarray),
        (lambda x: np.where(x == 2, -0.02, x / 255), 1, lambda x: x * (x != 2)),
        (lambda x: x / 255**2, 1 / 255, np.asarray),
        (up_to(4095, "u2"), 4095, np.asarray),
    ],
)
def test_arrays_get_one_scale(tmp_path, arrays, convert, white, expected):
    path = saved(tmp_path, arrays, **{n: convert(arrays[n]) for n in ("x_train", "x_test")})
    assert np.array_equal(pixels(path)[0], expected(arrays["x_test"]))
    data = identify(path)
    assert data.preparation.scale.white == pytest.approx(white)
    ordinary = prepared_picture(tmp_path / "pets/test/cat/0.png", data, (24, 24, 1))
    assert np.array_equal(ordinary, arrays["x_test"][0])


def test_a_hot_pixel_does_not_darken_the_set(tmp_path, arrays):
    train, test = (up_to(4095, "u2")(arrays[name]) for name in ("x_train", "x_test"))
    train = train.repeat(20, axis=0)
    train[0, 0, 0] = 65_535
    path = saved(tmp_path, arrays, x_train=train, y_train=arrays["y_train"].repeat(20), x_test=test)
    assert np.array_equal(pixels(path)[0], arrays["x_test"])


@pytest.mark.parametrize(
    ("convert", "digest"),
    [
        (np.asarray, "e69adbc32c40"),
        (lambda values: values // 4, "9cc68ab674df"),
        (lambda values: values.astype("u2") * 100, "68ca64103501"),
    ],
)
def test_a_set_on_a_usual_scale_keeps_its_released_digest(pets, convert, digest):
    resave(pets, convert)
    assert identify(pets).sha256[:12] == digest


def dim_with(arrays, top, dtype, change):
    """Over 1 % of the images are changed."""
    changed = {name: up_to(top, dtype)(arrays[name]) for name in ("x_train", "x_test")}
    return arrays | {name: change(images) for name, images in changed.items()}


def as_folder(root, arrays):
    for split in ("train", "test"):
        for n, label in enumerate(arrays[f"y_{split}"]):
            (folder := root / "made" / split / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(arrays[f"x_{split}"][n].squeeze()).save(folder / f"{n}.png")
    return root / "made"


@pytest.mark.parametrize("write", [saved, as_folder])
@pytest.mark.parametrize("every", [1, 4])
@pytest.mark.parametrize(("top", "dtype"), [(4095, "u2"), (15, "u1")])
def test_a_stuck_pixel_is_not_the_white(tmp_path, arrays, write, every, top, dtype):
    def stick(images):
        images[::every, -1, -1] = np.iinfo(dtype).max
        return images

    read = pixels(write(tmp_path, dim_with(arrays, top, dtype, stick)))[0]
    assert np.abs(read - arrays["x_test"])[:, :-1].max() <= 255 // top


def test_a_dot_that_moves_is_the_subject(tmp_path, arrays):
    def dot(images):
        images[range(len(images)), range(len(images)), 5] = 255
        return images

    dotted = dim_with(arrays, 15, "u1", dot)
    assert np.array_equal(pixels(saved(tmp_path, dotted))[0], dotted["x_test"])


@pytest.mark.parametrize("write", [saved, as_folder])
@pytest.mark.parametrize(("top", "dtype"), [(4095, "u2"), (15, "u1")])
def test_a_few_images_on_another_scale_are_refused(tmp_path, arrays, write, top, dtype):
    mixed = dim_with(arrays, top, dtype, np.asarray)
    mixed["x_train"][0] *= 16
    assert f"run up to {top}, but 1 of the" in refusal(write(tmp_path, mixed))


def test_one_dark_class_is_no_other_scale(tmp_path, arrays):
    arrays["y_train"], arrays["y_test"] = (arrays[n].clip(0, 1) for n in ("y_train", "y_test"))
    for split in ("train", "test"):
        arrays[f"x_{split}"][arrays[f"y_{split}"] == 1] //= 16
    assert np.array_equal(pixels(saved(tmp_path, arrays))[0], arrays["x_test"])


@pytest.mark.parametrize(
    ("write", "top", "dtype", "opaque"),
    [
        (as_folder, 15, "u1", 255),
        (saved, 15, "u1", 255),
        *((saved, 4095, "u2", a) for a in (255, 65_535)),
    ],
)
def test_alpha_is_no_brightness(tmp_path, arrays, write, top, dtype, opaque):
    def with_alpha(grey):
        alpha = np.full_like(grey, opaque)
        alpha[:, -1] = 0
        return np.concatenate([grey, grey, grey, alpha], axis=3)

    read = pixels(write(tmp_path, dim_with(arrays, top, dtype, with_alpha)))[0]
    assert np.abs(read - arrays["x_test"])[:, :-1].max() <= 255 // top
    assert (read[:, -1] == 128).all()


@pytest.mark.parametrize("write", [saved, as_folder])
def test_dark_ink_on_a_clear_ground_stays_dark(tmp_path, arrays, write):
    def ink(alpha):
        return np.concatenate([np.full_like(alpha, 20)] * 3 + [alpha], axis=3)

    assert pixels(write(tmp_path, dim_with(arrays, 255, "u1", ink)))[0].min() == 20


@pytest.mark.parametrize("offset", [0.5, 100])
def test_floats_on_an_offset_are_stretched(tmp_path, arrays, offset):
    faint = dim_with(arrays, 0.002, "f8", lambda images: images + offset)
    assert np.abs(pixels(saved(tmp_path, faint))[0] - arrays["x_test"]).max() <= 3


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (lambda v: v * 0 + 9, lambda v: v * 0 + 9, "every image decodes to 9"),
        (*[lambda v: np.eye(24, dtype="u1")] * 2, "the same pixels"),
        (up_to(4095, "u2"), up_to(65_535, "u2"), "4095 in train and 65535 in test"),
        (up_to(4095, "u2"), up_to(1, "f4"), "floats and others"),
        (up_to(1, "f4"), up_to(np.nan, "f4"), "test/cat/0.tif: has pixels that are NaN"),
        (up_to(2, "f4", -1), up_to(2, "f4", -1), "not standardised"),
    ],
)
def test_a_set_with_no_one_scale_is_refused(pets, train, test, message):
    resave(pets, train, "train/*/*")
    resave(pets, test, "test/*/*")
    assert message in refusal(pets)


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_a_white_is_zero_tiff_is_no_negative(pets, dtype):
    clean = identify(pets)
    resave(pets, lambda values: (~values * np.uint16(257)).astype(dtype), tiffinfo={262: 0})
    assert identify(pets) == clean


@pytest.mark.parametrize("top", [120, 4095])
def test_a_lone_dim_picture_keeps_its_contrast(tmp_path, top):
    Image.fromarray(np.array([[0, top // 3, top]], "u2")).save(path := tmp_path / "dim.png")
    with upright_picture(path, 28) as picture:
        assert np.asarray(picture).tolist() == [[0, 85, 255]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_with_odd_exif_tags_is_upright(tmp_path, orientation):
    def written(name, *entries):
        tags = struct.pack("<HHII", 274, 3, 1, orientation), *entries
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + b"".join(tags) + bytes(4)
        Image.fromarray(np.arange(0, 240, 40, "u1").reshape(2, 3)).save(tmp_path / name, exif=exif)
        return tmp_path / name

    resolution_as_text = struct.pack("<HHI4s", 282, 2, 3, b"72")
    with upright_picture(written("odd.jpg", resolution_as_text), 28) as picture:
        assert np.array_equal(picture, ImageOps.exif_transpose(Image.open(written("plain.jpg"))))
