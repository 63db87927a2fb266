"""Finds the splits in a folder, and refuses a layout that could mean two things."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from audit.data.files import BadFileError
from audit.data.images.source import TEST, TRAIN, VALIDATION, listing, only_one, split_named
from audit.data.images.tree import folders_in, names_in
from audit.data.names import storable
from audit.data.preparation import TestSource

EXPECTED = "a data set's folder has train/CLASS/* and test/CLASS/*, or only CLASS/*"
_NO_CLASS = re.compile("images?|imgs?", re.IGNORECASE)
_UNLABELLED = re.compile("unlabell?ed", re.IGNORECASE)
_COMPANION = (
    "(masks?|labels?|annotations?|seg(mentations?)?|gt|ground[ _-]?truths?|rois?|thumb(nail)?s?)"
)
_COMPANION_FOLDER = re.compile(f"(^|[/ _-]){_COMPANION}/", re.IGNORECASE)
_COMPANION_WORD = re.compile(f"(?<![a-z]){_COMPANION}(?![a-z])", re.IGNORECASE)
_PICTURE_WORD = re.compile(f"(?<![a-z])({_NO_CLASS.pattern})(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class FolderLayout:
    splits: list[Path]
    """The folders of classes: for training, and for testing if there is one."""
    beside: list[Path]
    """What is outside them."""
    test_source: TestSource


def find_layout(root: Path) -> FolderLayout:
    folder, beside = root, list[Path]()
    while True:
        names = folders_in(folder)
        chosen = _split_folders(folder, names)
        wraps = not chosen and len(names) == 1 and folders_in(folder / names[0])
        if not chosen and not wraps:
            _check_classes_only(folder, names)
            _check_no_mask_class(folder)
            return FolderLayout([folder], beside, "made")
        beside += [folder / name for name in names_in(folder) if name not in (chosen or names)]
        if chosen:
            splits = [_unwrapped(folder / name) for name in chosen]
            _check_no_mask_class(splits[0])
            return FolderLayout(
                splits, beside, TEST if split_named(chosen[1]) == TEST else VALIDATION
            )
        folder /= names[0]


def check_no_companions(folder: str, pictures: Sequence[str]) -> None:
    """A mask or thumbnail is no example. `pictures` are relative to their class's `folder`."""
    apart = [name for name in pictures if _COMPANION_FOLDER.search(name)]
    suspects = apart if len(apart) < len(pictures) else []
    stems = {name: name.rpartition("/")[2].rsplit(".", 1)[0] for name in pictures}
    plain = {_bare_name(stem) for stem in stems.values() if not _COMPANION_WORD.search(stem)}
    homes: dict[str, str] = {}
    # The shallower of two namesakes is taken for the example.
    for name in sorted(pictures, key=lambda name: name.count("/")):
        stem, home = stems[name], name.rpartition("/")[0]
        owners = set()
        if word := _COMPANION_WORD.search(stem):
            # `1_mask_2` is a second mask of `1`.
            owners = {_bare_name(stem[: word.start()] + rest) for rest in (stem[word.end() :], "")}
        if homes.setdefault(stem, home) != home or owners & plain:
            suspects.append(name)
    if suspects:
        raise BadFileError(
            f"{folder} holds what could be masks or copies of its other pictures, such as "
            f"{storable(suspects[0])}; move them out of the class, or rename them if they are "
            "examples"
        )


def _bare_name(stem: str) -> str:
    """What `img_1` and `1` share."""
    return re.sub("[ _.-]+", " ", _PICTURE_WORD.sub("", stem)).strip()


def _check_no_mask_class(split: Path) -> None:
    names = folders_in(split)
    masks = list(filter(_COMPANION_WORD.fullmatch, names))
    if masks and any(map(_NO_CLASS.fullmatch, names)):
        raise BadFileError(
            f"{listing(masks)} in {storable(split.name)} could belong to the images beside it, "
            f"and be no class; {EXPECTED}"
        )


def _split_folders(folder: Path, names: Sequence[str]) -> list[str]:
    """Empty if these are no splits."""
    named = {s: [n for n in names if split_named(n) == s] for s in (TRAIN, TEST, VALIDATION)}
    tested = TEST if named[TEST] else VALIDATION
    if named[TRAIN] and named[tested]:
        return [name for split in (TRAIN, tested) if (name := only_one(named[split], split))]
    # Among `bus` and `car`, a `train` that holds no classes is one itself.
    if not any(folders_in(folder / name) for own in named.values() for name in own):
        return []
    if len(names) > 1:
        missing = TEST if named[TRAIN] else TRAIN
        raise BadFileError(f"has no folder {missing} (it holds {listing(names)}); {EXPECTED}")
    return []


def _unwrapped(split: Path) -> Path:
    """Unpacking `train.zip` often leaves `train/train`."""
    inner = names_in(split)
    alone = len(inner) == 1 and inner == folders_in(split)
    return split / inner[0] if alone and split_named(inner[0]) == split_named(split.name) else split


def _check_classes_only(folder: Path, names: Sequence[str]) -> None:
    if not names:
        held = listing(names_in(folder)) or "nothing"
        raise BadFileError(f"has no folders (it holds {held}); {EXPECTED}")
    if split_named(folder.name) == TRAIN:
        return
    if unclear := [n for n in names if _NO_CLASS.fullmatch(n) or folders_in(folder / n)]:
        raise BadFileError(
            f"has no folders train and test, and {listing(unclear)} could be classes or hold "
            "them; name the folder that holds the classes, and call it train if they have "
            "subfolders"
        )
    # A plain `train` is a vehicle as often as a split.
    if parts := [
        n for n in names if (split_named(n) and n.lower() != TRAIN) or _UNLABELLED.search(n)
    ]:
        raise BadFileError(
            f"{listing(parts)} could be classes, or parts of the set that have no labels; move "
            "them out, or if they are classes, call the folder that holds them train"
        )
