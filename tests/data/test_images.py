"""A user's folder or .npz, as people keep them, gives the right pixels or a message."""

import io
import shutil
import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import Image

from audit.capsnet.data.augmentation import Draws, augment_channels
from audit.data.images import packed, source
from audit.data.registry import DATASETS
from audit.errors import InputError
from tests.data.synthetic import write_idx, write_pictures
from tests.words import says

IMAGES = DATASETS["images"]
identify = IMAGES.identify


def pixels(place):
    """The test split's, and its labels."""
    identify(place)
    view = IMAGES.pipeline(place, IMAGES.settings_type(pixel_scale=1)).views["test"]
    images, labels = zip(*map(view.chunk, range(view.chunks)), strict=True)
    return np.concatenate(images)[:, 0], np.concatenate(labels)[:, 0]


def refusal(place):
    with pytest.raises(InputError) as caught:
        identify(place)
    return str(caught.value)


def saved(tmp_path, arrays, **changes):
    np.savez(path := tmp_path / "set.npz", **arrays | changes)
    return path


@pytest.fixture
def pets(tmp_path):
    write_pictures(tmp_path / "pets")
    return tmp_path / "pets"


@pytest.fixture
def arrays(tmp_path):
    return write_pictures(tmp_path / "clean", classes=("0", "1"))


@pytest.mark.parametrize(("side", "channels"), [(8, 1), (33, 3), (128, 3)])
def test_a_folder_gives_its_pixels_and_labels(tmp_path, side, channels):
    arrays = write_pictures(tmp_path / "pets", side=side, channels=channels)
    images, labels = pixels(tmp_path / "pets")
    assert np.array_equal(images, arrays["x_test"])
    assert np.array_equal(labels, arrays["y_test"])
    assert IMAGES.notes(tmp_path / "pets") == ()


def as_palette(picture):
    indexed = picture.point(lambda value: 255 - value).convert("P")
    indexed.putpalette([255 - index for index in range(256) for _ in "RGB"])
    return indexed


def turned(picture):
    """Stored on its side, with the tag that a camera writes."""
    stored = picture.transpose(Image.Transpose.ROTATE_90)
    stored.getexif()[0x0112] = 6
    return stored


@pytest.mark.parametrize(
    ("change", "suffix"),
    [
        (lambda picture: picture.convert("RGB"), ".PNG"),
        (lambda picture: picture.convert("RGBA"), ".png"),
        (lambda picture: picture.convert("LA"), ".png"),
        (lambda picture: picture.convert("CMYK"), ".tif"),
        (lambda picture: Image.fromarray(np.asarray(picture).astype(np.uint16) * 257), ".png"),
        (as_palette, ".png"),
        (as_palette, ".gif"),
        (turned, ".png"),
        (lambda picture: picture, ".bmp"),
        (lambda picture: picture, ".pgm"),
    ],
)
def test_the_same_pictures_saved_otherwise_are_the_same_data(pets, change, suffix):
    clean = identify(pets)
    for path in list(pets.glob("*/cat/*")):
        picture = change(Image.open(io.BytesIO(path.read_bytes())))
        path.unlink()
        picture.save(path.with_suffix(suffix), exif=picture.getexif())
    assert identify(pets) == clean


def test_what_systems_and_people_leave_about_changes_nothing(pets):
    clean = identify(pets)
    for folder in (pets, pets / "train", pets / "train/cat"):
        for name in (".DS_Store", "._0.png", "Thumbs.db", "notes.txt"):
            (folder / name).write_bytes(b"\0\5\26\7")
        for name in (".ipynb_checkpoints", "__MACOSX"):
            shutil.copytree(pets / "test/dog", folder / name)
    shutil.copytree(pets / "test", pets / "val")
    (pets / "test/cat/0.png").rename(pets / "test/cat/0")
    (pets / "test/cat/1.png").rename(pets / "test/cat/1.JPG")
    (pets / "test/dog").rename(pets.parent / "dogs")
    (pets / "test/dog").mkdir()
    (pets / "test/dog/2024").symlink_to(pets.parent / "dogs")
    (pets / "train").rename(pets / "Train")
    assert identify(pets) == clean
    assert IMAGES.notes(pets)[0].endswith("notes.txt, val, Train/notes.txt, Train/cat/notes.txt")


def test_classes_in_any_script_keep_their_names_and_numbers_their_order(tmp_path):
    names = ("2", "10", "café", "Zebra", "кот", "می\u200cشود", "猫")
    write_pictures(tmp_path, classes=names)
    (tmp_path / "test/café").rename(tmp_path / "test" / unicodedata.normalize("NFD", "café"))
    assert identify(tmp_path).class_names == names
    assert pixels(tmp_path)[1].tolist() == np.arange(7).repeat(2).tolist()


def test_a_large_turned_photograph_is_upright_scaled_and_noted(pets):
    photo = Image.new("RGB", (600, 1200), (200, 0, 0))
    photo.paste((0, 0, 200), (0, 600, 600, 1200))
    (pets / "test/cat/0.png").unlink()
    (photo := turned(photo)).save(pets / "test/cat/0.JPG", exif=photo.getexif())
    images = pixels(pets)[0]
    assert images.shape[1:] == (24, 24, 3)
    assert np.allclose(images[0, [2, 21], 12], [(200, 0, 0), (0, 0, 200)], atol=4)
    assert (images[0, :, :6] == 128).all()
    assert (images[1] == images[1, ..., :1]).all()
    scaled, padded = IMAGES.notes(pets)
    assert says(scaled, "1 picture … 24×24")
    assert says(padded, "1 picture … not square")


def test_pictures_over_128_pixels_are_scaled_down_and_under_8_refused(tmp_path):
    write_pictures(tmp_path / "large", side=200)
    assert identify(tmp_path / "large").image_shape == (128, 128, 1)
    (scaled,) = IMAGES.notes(tmp_path / "large")
    assert says(scaled, "12 pictures … 128×128")
    write_pictures(tmp_path / "small", side=7)
    assert "7 pixels on their longer edge" in refusal(tmp_path / "small")


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_a_clear_ground_stays_visible(pets, ink):
    drawing = Image.new("RGBA", (24, 24), (9, 99, 199, 0))
    drawing.putpixel((3, 5), (ink, ink, ink, 255))
    drawing.save(pets / "test/cat/0.png")
    expected = np.full((24, 24, 1), 128)
    expected[5, 3] = ink
    assert np.array_equal(pixels(pets)[0][0], expected)


def test_every_unreadable_picture_is_named_at_once(pets):
    whole = (pets / "train/cat/0.png").read_bytes()
    Image.open(pets / "train/cat/0.png").save(jpeg := io.BytesIO(), "JPEG")
    flipped = whole[:-40] + bytes([whole[-40] ^ 1]) + whole[-39:]
    bad = {
        "cut.png": (whole[:100], "is cut short or damaged"),
        "cut.jpg": (jpeg.getvalue()[:-60], "is cut short or damaged"),
        "flipped.png": (flipped, "is cut short or damaged"),
        "empty.jpg": (b"", "empty"),
        "page.jpg": (b"<!DOCTYPE html>", "web page"),
        "phone.HEIC": (b"\0\0\0\x18ftypheic", "format"),
        "huge.pgm": (b"P5 13000 13000 255 ", "limit of 150,000,000 pixels"),
    }
    for name, (content, _) in bad.items():
        (pets / "train/dog" / name).write_bytes(content)
    (pets / "test/dog/gone.png").symlink_to("nowhere")
    message = refusal(pets)
    for name, (_, problem) in bad.items():
        assert says(message, f"train/dog/{name}: … {problem}")
    assert "test/dog/gone.png: is a broken link" in message


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: [f.unlink() for f in p.glob("test/dog/*")], "hold no pictures: test/dog"),
        (lambda p: (p / "test/dog").rename(p / "test/Dog"), "train: 'dog'; only in test: 'Dog'"),
        (lambda p: [shutil.rmtree(f) for f in p.glob("*/dog")], "only the class 'cat'"),
        (lambda p: (p / "test").rename(p / "new"), "no folder test (it holds new, train)"),
        (lambda p: (p / "test/cat/0.png").rename(p / "test/0.png"), "test/0.png is in no class"),
        (lambda p: (p / "test/cat/up").symlink_to(p / "test"), "a link to a folder that holds it"),
        (lambda p: [(p / f"train/{n}").mkdir() for n in range(999)], "has 1,001 classes"),
        (shutil.rmtree, "there is no folder or file"),
    ],
)
def test_a_folder_that_cannot_be_meant_is_refused(pets, change, message):
    change(pets)
    assert message in refusal(pets)


def test_a_set_past_a_limit_is_refused_before_its_pixels_are_read(tmp_path, pets, monkeypatch):
    def declaring(count):
        path = saved(tmp_path, {"y_train": np.arange(count) % 2, "y_test": np.arange(2)})
        with zipfile.ZipFile(path, "a") as archive:
            for name, size in (("x_train", count), ("x_test", 2)):
                with archive.open(f"{name}.npy", "w") as file:
                    header = {"descr": "|u1", "fortran_order": False, "shape": (size, 128, 128)}
                    np.lib.format.write_array_header_1_0(file, header)
        return path

    assert "limit of 1,000,000 images" in refusal(declaring(1_000_000))
    assert says(refusal(declaring(990_000)), "16.2 GB … limit … 16 GB")
    assert "array x_train: is truncated" in refusal(declaring(10))
    monkeypatch.setattr(source, "MAX_IMAGES", 11)
    assert "limit of 11 images" in refusal(pets)


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (np.asarray, np.asarray),
        (lambda x: x[..., 0], lambda y: y[:, None].astype(np.uint8)),
        (lambda x: x.transpose(0, 3, 1, 2), lambda y: y.astype(np.float32)),
        (lambda x: x.repeat(3, axis=3).transpose(0, 3, 1, 2), lambda y: y.astype(str)),
        (lambda x: np.concatenate([x, x, x, x | 255], axis=3), lambda y: y.astype("S")),
        (lambda x: x / 255, np.asarray),
        (lambda x: x.astype(np.float16), np.asarray),
        (lambda x: x.astype(">i8"), np.asarray),
        (lambda x: np.asfortranarray(x[..., 0]), np.asarray),
    ],
)
def test_an_archive_of_the_same_pictures_is_the_same_data(tmp_path, arrays, images, labels):
    changed = {name: (images if name[0] == "x" else labels)(a) for name, a in arrays.items()}
    assert identify(saved(tmp_path, changed)) == identify(tmp_path / "clean")


def test_labels_need_not_start_at_0_and_may_be_given_names(tmp_path, arrays):
    sparse = {name: np.where(arrays[name], 300, 7) for name in ("y_train", "y_test")}
    path = saved(tmp_path, arrays, **sparse)
    assert identify(path).class_names == ("7", "300")
    assert pixels(path)[1].tolist() == [0, 0, 1, 1]
    assert says(IMAGES.notes(path)[0], "292 … 7 to 300 … no image")
    assert identify(saved(tmp_path, arrays, class_names=["z", "a"])).class_names == ("z", "a")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("x_test", lambda x: x / 128 - 1, "and not standardised"),
        ("x_test", lambda x: x * np.nan, "run from nan to nan"),
        ("x_test", lambda x: x / 255, "255 in x_train and 1 in x_test"),
        ("x_test", lambda x: x.reshape(4, -1), "array x_test: has the shape 4 × 576"),
        ("x_test", lambda x: x[:0], "array x_test: has the shape 0 × 24"),
        ("x_test", lambda x: x.astype(object), "array x_test: has the type object"),
        ("y_test", lambda y: y[:3], "has 3 labels for 4 images"),
        ("y_test", lambda y: np.eye(2)[y], "one-hot"),
        ("y_test", lambda y: y / 2, "example 2 has the label 0.5"),
        ("y_test", lambda y: y * 0, "only in train: '1'"),
        ("class_names", lambda _: ["a", "b", "c"], "no label names them: 'c'"),
        ("class_names", lambda _: ["a"], "has the label 1; expected 0 to 0"),
    ],
)
def test_an_archive_that_cannot_be_meant_is_refused(tmp_path, arrays, name, change, message):
    assert message in refusal(saved(tmp_path, arrays, **{name: change(arrays.get(name))}))


def test_the_digest_follows_pixels_labels_and_class_names_but_not_the_place(pets):
    digests = [identify(pets).sha256]
    assert identify(shutil.copytree(pets, pets.parent / "copy")).sha256 == digests[0]
    (picture := Image.open(pets / "test/cat/0.png").copy()).putpixel((0, 0), 1)
    picture.save(pets / "test/cat/0.png")
    digests.append(identify(pets).sha256)
    (pets / "test/cat/1.png").rename(pets / "test/dog/!.png")
    digests.append(identify(pets).sha256)
    for split in ("train", "test"):
        (pets / split / "dog").rename(pets / split / "wolf")
    assert len({*digests, identify(pets).sha256}) == 4


def test_pictures_are_decoded_once_unless_their_copy_is_damaged(pets, tmp_path, monkeypatch):
    monkeypatch.setenv("AUDIT_CACHE_DIR", str(tmp_path / "cache"))
    clean = pixels(pets)[0]
    with monkeypatch.context() as patch:
        patch.delattr(packed, "PictureFolder")
        assert np.array_equal(pixels(pets)[0], clean)
    (copy,) = tmp_path.glob("cache/*/*.pixels")
    copy.write_bytes(bytes(copy.stat().st_size))
    assert np.array_equal(pixels(pets)[0], clean)


def test_the_holdout_follows_from_each_class(tmp_path):
    labels = np.repeat(np.arange(4), [1, 2, 45, 5_100])
    arrays = {"x_train": np.zeros((len(labels), 20, 20), np.uint8), "y_train": labels}
    path = saved(tmp_path, arrays, x_test=arrays["x_train"][:4] + 255, y_test=np.arange(4))
    identify(path)
    view = IMAGES.pipeline(path, IMAGES.settings_type(holdout=True)).views["validation"]
    assert np.bincount(view.chunk(0)[1][:, 0]).tolist() == [0, 1, 4, 500]


def test_digits_train_exactly_as_they_do_through_the_mnist_reader(tmp_path):
    path = saved(tmp_path, write_idx(tmp_path / "idx"))
    identify(path)
    ours, theirs = (
        next(dataset.pipeline(path, dataset.settings_type()).batches(1, 2, 60))
        for dataset in (IMAGES, DATASETS["mnist"])
    )
    assert np.array_equal(ours.images, theirs.images)


@pytest.mark.parametrize("variant", ["code", "byerly"])
@pytest.mark.parametrize("side", [16, 21, 45, 127])
def test_augmentation_moves_an_image_s_channels_together(side, variant):
    images = np.zeros((24, side, side, 3), np.float32)
    images[:, 3:9, 5:9, 0] = images[:, 9:14, 7:12, 2] = 1
    draws = Draws.for_epoch(0, 0, 24)
    colour = augment_channels(images, draws, variant)
    grey = augment_channels(images.sum(axis=3, keepdims=True), draws, variant)
    assert np.allclose(colour.sum(axis=3, keepdims=True), grey, atol=1e-5)
    assert not colour[..., 1].any()
    assert not np.allclose(colour, images, atol=0.1)
