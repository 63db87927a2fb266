"""A set is read however it is laid out, and no image is both trained on and tested."""

import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from audit.data.images import source
from audit.data.preparation import Preparation
from tests.data.synthetic import write_pictures
from tests.data.test_images import IMAGES, identify, pixels, refusal, saved


@pytest.fixture
def arrays(tmp_path):
    return write_pictures(tmp_path / "pets", classes=("0", "1"))


@pytest.fixture
def pets(tmp_path, arrays):
    return tmp_path / "pets"


def moved(pets, train, test):
    for old, new in (("train", train), ("test", test)):
        shutil.copytree(pets / old, pets.parent / "moved" / new)
    return pets.parent / "moved"


def zipped(pets, rename=str, method=zipfile.ZIP_DEFLATED, extra=()):
    with zipfile.ZipFile(path := pets.with_suffix(".zip"), "w", method) as archive:
        for picture in pets.glob("*/*/*"):
            archive.writestr(rename(str(picture.relative_to(pets))), picture.read_bytes())
        for name in extra:
            archive.writestr(name, b"")
    return path


@pytest.mark.parametrize(
    ("train", "test", "test_source"),
    [
        ("Training", "Testing", "test"),
        ("train", "valid", "validation"),
        ("a/b/TrainSet", "a/b/val_data", "validation"),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
    ],
)
def test_splits_are_found_by_other_names_and_deeper(pets, train, test, test_source):
    data = identify(moved(pets, train, test))
    assert (data, data.preparation.test_source) == (identify(pets), test_source)


@pytest.mark.parametrize(
    ("names", "test_source"),
    [
        (("X_train", "Y_train", "X_test", "Y_test"), "test"),
        (("train_images", "train_labels", "test_images", "test_labels"), "test"),
        (("trainX", "trainY", "valX", "valY"), "validation"),
    ],
)
def test_arrays_are_found_by_other_names(tmp_path, pets, arrays, names, test_source):
    data = identify(saved(tmp_path, dict(zip(names, arrays.values(), strict=True))))
    assert (data, data.preparation.test_source) == (identify(pets), test_source)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("x_train", "y_train", "x_test", "other"), "lacks y_test"),
        (("arr_0", "arr_1", "arr_2", "arr_3"), "lacks x_train, y_train"),
        (("train_images", "y_train", "train_data", "z"), "train_images, train_data could be"),
    ],
)
def test_arrays_that_could_be_anything_are_refused(tmp_path, arrays, names, message):
    assert message in refusal(saved(tmp_path, dict(zip(names, arrays.values(), strict=True))))


def test_a_set_with_no_split_gets_a_fixed_stratified_one(tmp_path):
    classes = ("bus", "car", "train")
    arrays = write_pictures(tmp_path, classes, train=11)
    folder = (tmp_path / "train").rename(tmp_path / "vehicles")
    data, (tested, labels) = identify(folder), pixels(folder)
    assert (data.class_names, data.train_size) == (classes, 27)
    assert data.preparation == Preparation(test_source="made", flat=False)
    assert labels.tolist() == [0, 0, 1, 1, 2, 2]
    backwards = {"images": arrays["x_train"][::-1], "labels": arrays["y_train"][::-1]}
    assert np.array_equal(pixels(saved(tmp_path, backwards))[0], tested[::-1])
    assert data.sha256[:12] == "893c40de114a"


def test_test_images_leave_the_training_set(pets):
    clean = identify(pets)
    for name in ("0/a.png", "0/b.bmp", "1/0a.png"):
        Image.open(pets / "test/0/0.png").save(pets / "train" / name)
    for _ in ("cold", "warm"):
        data = identify(pets)
        assert (data, data.preparation.leaked) == (clean, 3)


def test_a_class_that_is_all_test_images_is_refused(pets):
    shutil.copytree(pets / "train/1", pets / "test/1", dirs_exist_ok=True)
    assert "also a test image: '1'" in refusal(pets)


@pytest.mark.parametrize(
    "name", ["masks/a.png", "small/0.png", "0_mask.png", "mask_0.png", "mask0.png", "0_mask_2.png"]
)
def test_what_may_be_a_mask_is_refused(pets, name):
    (mask := pets / "train/0" / name).parent.mkdir(exist_ok=True)
    Image.new("L", (24, 24)).save(mask)
    assert f"such as {name}" in refusal(pets)


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        ("learn", "exam", "exam, learn could be classes or hold them"),
        ("images", "test", "has no folder train"),
    ],
)
def test_a_layout_with_two_meanings_is_refused(pets, train, test, message):
    assert message in refusal(moved(pets, train, test))


@pytest.mark.parametrize(
    ("example", "mask"), [("images/9.png", "outline/9.png"), ("img_9.png", "mask_9.png")]
)
def test_a_mask_is_found_beside_an_example_that_is_marked_too(pets, example, mask):
    for name in (example, mask):
        (path := pets / "train/0" / name).parent.mkdir(exist_ok=True)
        shutil.copy(pets / "train/0/0.png", path)
    assert f"such as {mask}" in refusal(pets)


def test_masks_are_no_class(pets):
    for split in pets.iterdir():
        (split / "0").rename(split / "images")
        (split / "1").rename(split / "masks")
    assert "masks in train could belong to the images" in refusal(pets)


@pytest.mark.parametrize("name", ["test", "val", "train_masks", "unlabeled"])
def test_a_part_without_labels_is_no_class(pets, name):
    (pets / "test/0").rename(pets / "train" / name)
    place = (pets / "train").rename(pets / "all")
    assert f"{name} could be classes, or parts" in refusal(place)
    assert name in identify(place.rename(pets / "train")).class_names


def test_two_folders_for_one_split_are_refused(pets):
    place = moved(pets, "train_a", "test")
    shutil.copytree(pets / "train", place / "train_b")
    assert "train_a, train_b could be train" in refusal(place)


def test_pictures_in_a_class_s_subfolders_are_counted(pets):
    clean = identify(pets)
    (pets / "test/1").rename(pets / "2024")
    (pets / "test/1").mkdir()
    (pets / "2024").rename(pets / "test/1/2024")
    assert identify(pets) == clean
    assert [note.split()[0] for note in IMAGES.notes(pets)] == ["2"]


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_a_picture_with_pages_is_refused(pets, suffix):
    first, second = map(Image.open, pets.glob("test/0/*"))
    first.save(pets / f"train/0/a.{suffix}", save_all=True, append_images=[second])
    assert f"a.{suffix}: has several pages" in refusal(pets)


def test_a_preview_is_no_page(pets, arrays):
    picture = Image.open(pets / "test/0/0.png").copy()
    (pets / "test/0/0.png").unlink()
    with TiffImagePlugin.AppendingTiffWriter(pets / "test/0/0.tif", new=True) as file:
        for page, tags in ((picture, {}), (picture.reduce(4), {254: 1})):
            page.save(file, "TIFF", tiffinfo=tags)
            file.newFrame()
    picture.save(pets / "train/0/a.jpg", "MPO", save_all=True, append_images=[picture.reduce(4)])
    assert np.array_equal(pixels(pets)[0], arrays["x_test"])


@pytest.mark.parametrize("rename", [str, "./pets/{}".format, lambda name: name.replace("/", "\\")])
def test_a_zip_is_its_folder_and_leaves_nothing(pets, tmp_path, monkeypatch, rename):
    monkeypatch.setenv("AUDIT_CACHE_DIR", str(tmp_path / "cache"))
    assert identify(zipped(pets, rename, extra=["__MACOSX/train/._0.png"])) == identify(pets)
    assert not list(tmp_path.glob("cache/**/*.png"))


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra": ["../a.png"]}, "leads out of the zip"),
        ({"extra": ["train/0/0.png"]}, "more than one train/0/0.png"),
        ({"method": zipfile.ZIP_BZIP2}, "not deflated"),
    ],
)
def test_an_unsafe_zip_is_refused(pets, options, message):
    assert message in refusal(zipped(pets, **options))


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_IMAGES", "limit of 11 images"), ("MAX_PIXEL_BYTES", "unpacks to")]
)
def test_a_zip_past_a_limit_is_not_unpacked(pets, monkeypatch, limit, message):
    monkeypatch.setattr(source, limit, 11)
    monkeypatch.delattr(zipfile.ZipFile, "extractall")
    assert message in refusal(zipped(pets))
