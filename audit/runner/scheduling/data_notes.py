"""What `plan` and `run` say about data that is not the official set."""

from collections.abc import Sequence
from pathlib import Path

from audit.data.registry import DATASETS
from audit.store.side_files import can_keep_scores
from audit.study.study import Study

_NAMED_CLASSES = 10
_AUGMENTATIONS = {
    "code": "the authors' for MNIST (rotate, shift, squeeze, erase), scaled to the images",
    "byerly": "rotate, shift, squeeze and erase as Byerly's paper has them, scaled to the images",
}


def data_notes(study: Study, arms: Sequence[str], place: Path | None) -> list[str]:
    data = study.data
    if data.canonical:
        return []
    if data.image_shape is None:
        return [f"{data.label} is not the official {data.name} data, so it decides no claim"]
    side, _, channels = data.image_shape
    names = [*data.class_names[:_NAMED_CLASSES], *["…"] * (len(data.class_names) > _NAMED_CLASSES)]
    notes = [
        f"{data.label}: {data.train_size:,} training and {data.test_size:,} test images, "
        f"{side}×{side} {'grey' if channels == 1 else 'colour'}, in {len(data.class_names):,} "
        f"classes ({', '.join(names)})",
        *data.preparation.notes,
        *DATASETS[data.name].notes(place),
    ]
    if any(study.arms[name].trial.data_settings.holdout for name in arms):
        held_out = data.train_size - data.train_size_with_holdout
        notes.append(f"arms with a holdout set {held_out:,} of the training images aside")
    tested = study.arms[study.reference].trial.data_settings.view_sizes(data)["test"]
    if not can_keep_scores(tested, len(data.class_names)):
        notes.append("the test set's class scores are too many to keep, so no ensemble is formed")
    return [*notes, _augmentation(study, arms), "results on your own data decide no claim"]


def _augmentation(study: Study, arms: Sequence[str]) -> str:
    trials = {name: study.arms[name].trial for name in arms}
    used = {n: str((t.data | t.user_code)["augmentation"]) for n, t in trials.items()}
    usual = used.get(study.reference) or next(iter(used.values()), "none")
    others = ", ".join(f"{name} ({level})" for name, level in used.items() if level != usual)
    but = f", except in {others}" if others else ""
    if usual not in _AUGMENTATIONS:
        return f"augmentation: {usual}{but}"
    return (
        f"augmentation: {_AUGMENTATIONS[usual]}{but}. To turn it off, put "
        'data.augmentation = "none" under the protocol\'s [settings]'
    )
