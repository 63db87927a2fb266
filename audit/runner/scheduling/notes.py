"""What `plan` and `run` say before any training."""

from collections import defaultdict
from collections.abc import Sequence, Set
from pathlib import Path

from audit import registry
from audit.counts import counted
from audit.data.registry import DATASETS
from audit.stats.designs import mirrored_runs
from audit.store.manifest import Manifest
from audit.store.side_files import can_keep_scores
from audit.study.study import Study
from implementations.registry import BUILT_IN
from implementations.user_code.files.named import BESIDE

_NAMED_CLASSES = 10


def reuse_notes(manifest: Manifest, reused: Set[str]) -> list[str]:
    counts = {arm: len(reused & set(seeds.values())) for arm, seeds in manifest.trials.items()}
    arms = ", ".join(f"{arm} ({count:,})" for arm, count in counts.items() if count)
    remedy = "--no-reuse trains them here"
    return [f"reusing trials from the published evidence: {arms}; {remedy}"] if arms else []


def study_notes(manifest: Manifest, place: Path | None) -> list[str]:
    study, arms, notes = manifest.study, list(manifest.trials), []
    if study.claims and manifest.registration and not manifest.registration.before_first_trial:
        late = "the protocol is not committed before its first trial, and the report will say so"
        notes.append(late)
    if study.paper and (model := study.arms[study.reference].trial.model).kind != "user":
        notes.append(f"the network is our {model.title}; `network` names another")
    notes += [*_design_notes(study), *_file_notes(study, arms), *_data_notes(study, arms, place)]
    if not (settings := study.arms[study.reference].trial.data_settings).whole_test(study.data):
        tested = counted(settings.view_sizes(study.data)["test"], "test example")
        notes.append(f"errors are on {tested}, and not on the whole test set")
    if study.backend not in BUILT_IN and not study.paper:
        notes.append(f"{study.backend} is a plug-in, so its results decide no claim")
    for name in arms:
        trial = study.arms[name].trial
        asked = study.budget.steps or (study.budget.epochs or 0) * trial.steps_per_epoch
        if trial.steps < asked:
            steps = counted(trial.steps, "step")
            notes.append(f"{name} stops where its schedule ends, after {steps}")
    return notes


def _design_notes(study: Study) -> list[str]:
    notes = []
    for axis, factor in study.factors.items():
        name = f"the factor {axis}={factor.level}"
        if epoch := factor.first_acts_at_epoch:
            notes.append(f"{name} cannot act before the stop: it first acts at epoch {epoch}")
        elif not factor.acting_rows:
            notes.append(f"{name} cannot act: it changes no training")
        elif factor.acting_rows < len(study.arms):
            notes.append(
                f"{name} can act in only {factor.acting_rows} of the {len(study.arms)} rows"
            )
    if study.factors and not study.mirrored:
        notes.append(
            f"{len(study.arms)} runs are too few to mirror, so an interaction of two factors can "
            f"pass for a third's effect; {mirrored_runs(len(study.factors))[0]} keep them apart"
        )
    return notes


def _file_notes(study: Study, arms: list[str]) -> list[str]:
    """Records get shared, so their owner should know what goes into them."""
    codes = (code for arm in arms for code in study.arms[arm].trial.user_code.values())
    notes = []
    for code in dict.fromkeys(codes):
        kept = defaultdict[str, list[str]](list)
        for file in code.files:
            what = (
                "the digest" if file.sha256 else "the presence" if file.size is None else "the size"
            )
            what = what if file.content is None else "a copy"
            kept[what].append(file.path.removeprefix(BESIDE))
        if kept:
            parts = (f"{what} of {', '.join(paths)}" for what, paths in kept.items())
            notes.append(f"each record of {code} keeps {'; '.join(parts)}")
    return notes


def _data_notes(study: Study, arms: Sequence[str], place: Path | None) -> list[str]:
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
    notes.append(_augmentation(study, arms))
    return notes if study.claims else [*notes, "results on your own data decide no claim"]


def _augmentation(study: Study, arms: Sequence[str]) -> str:
    trials = {name: study.arms[name].trial for name in arms}
    used = {n: str((t.data | t.user_code)["augmentation"]) for n, t in trials.items()}
    usual = used.get(study.reference) or next(iter(used.values()), "none")
    others = ", ".join(f"{name} ({level})" for name, level in used.items() if level != usual)
    but = f", except in {others}" if others else ""
    if usual not in registry.AUGMENTATIONS:
        return f"augmentation: {usual}{but}"
    return (
        f"augmentation: {registry.AUGMENTATIONS[usual]}{but}. To turn it off, put "
        'data.augmentation = "none" under the protocol\'s [settings]'
    )
