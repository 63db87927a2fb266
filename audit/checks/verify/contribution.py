"""Checks that what a clone adds to the published evidence is more seeds, and nothing else."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from audit.counts import counted
from audit.errors import InputError
from audit.runner.trial.keeping import Keeping, model_rule
from audit.runner.trial.provenance import is_committed
from audit.seed_lists import named_seeds
from audit.store.admission import as_shipped, not_shipped, other_data, plug_in
from audit.store.clone import GitError, git, top_of
from audit.store.documents import DamagedError, NewerFormatError
from audit.store.evidence import Evidence, Found
from audit.store.manifest import MANIFEST, Manifest, merge_manifests
from audit.store.publishing import PUBLISHED_BYTES, classifier_alone, published_bytes
from audit.store.record import RECORD, Record
from audit.store.side_files import SCORES, model_name
from audit.study.study import Study


@dataclass
class Contribution:
    records: list[str] = field(default_factory=list)
    """The new trials."""
    seeds: dict[str, list[int]] = field(default_factory=dict)
    """Theirs, by protocol, budget and arm."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check_contribution(root: Path, base: str) -> Contribution:
    """All that differs from the Git revision `base`, committed or not. It trains nothing."""
    evidence, found = Evidence([root]), Contribution()
    store = evidence.stores[0]
    try:
        added, found.problems = _changes(root, base)
    except GitError as error:
        raise InputError(
            "--contribution needs Git, the store to be in a clone, and a revision that it was "
            f"branched from; {error}"
        ) from None
    records = [each for each in evidence.all(RECORD) if store.path(RECORD, each.key) in added]
    manifests = list(evidence.all(MANIFEST))
    found.records = [each.key for each in records]

    accounted = {store.path(MANIFEST, each.key) for each in manifests}
    for each in records:
        sides = (
            store.attachment_path(RECORD, each.key, name) for name in each.document.attachments
        )
        accounted |= {store.path(RECORD, each.key), *sides}
    found.problems += [
        f"{path}: not a sound new record, one of its side files, or a manifest"
        for path in sorted(added - accounted)
    ]
    official = []
    for manifest in manifests:
        path = store.path(MANIFEST, manifest.key)
        if path in added or manifest.value.trial_ids.intersection(found.records):
            if not (problem := _unofficial(manifest.value.study)):
                official.append(manifest.value)
            elif path in added:
                found.problems.append(f"{path}: {problem}")
    for each in records:
        path = store.path(RECORD, each.key)
        found.problems += [f"{path}: {problem}" for problem in _unfit(each, official)]
    found.problems += _copies(evidence, set(found.records))
    _tally(found, official, set(store.keys(RECORD)))
    if not records:
        found.problems.append(
            f"{root} has no new record since {base}; `audit campaign --publish` puts them there"
        )
    if (size := published_bytes(root)) > PUBLISHED_BYTES:
        found.notes.append(
            f"the evidence is {size / 1e6:.1f} MB, over its limit of {PUBLISHED_BYTES / 1e6:.0f}"
        )
    return found


def coverage(
    records: int, *, scored: int | None, unscored: int, replayed: int, sample: int, chosen: bool
) -> tuple[list[str], list[str]]:
    """What was checked of the new records, and what was not. Only with none of that do they pass.

    `scored` is None under `--no-rescore`, and `chosen` is whether `--trial` was given.
    """
    checked, not_checked = [f"the files and studies of {counted(records, 'new record')}"], []
    if scored:
        checked.append(f"{sets_of_weights(scored)}, scored again")
    if replayed:
        checked.append(f"{counted(replayed, 'record')}, replayed")
    if scored is None:
        not_checked.append("the weights, because of --no-rescore")
    if unscored:
        not_checked.append(f"{sets_of_weights(unscored)} that cannot be scored here")
    if chosen:
        not_checked.append("a random sample and other records' weights, because of --trial")
    elif not sample:
        not_checked.append("any replay, because of --sample 0")
    elif missing := min(sample, records) - replayed:
        not_checked.append(f"{counted(missing, 'replay')} that cannot be run here")
    return checked, not_checked


def sets_of_weights(amount: int) -> str:
    return f"{counted(amount, 'set')} of weights"


def _changes(root: Path, base: str) -> tuple[set[Path], list[str]]:
    """The store's new files, and what is wrong with the other changes."""
    top = top_of(root)
    start = git(top, "merge-base", "--end-of-options", base, "HEAD").strip()
    fields = git(top, "diff", "--name-status", "--no-renames", "-z", start).split("\0")
    changes = {top / name: kind for kind, name in zip(fields[::2], fields[1::2], strict=False)}
    store = root.resolve()
    untracked = git(store, "ls-files", "--others", "--exclude-standard", "-z").split("\0")
    changes |= {store / name: "A" for name in untracked if name}
    added, problems = set(), []
    for path, kind in changes.items():
        shown = path.relative_to(top)
        if not path.is_relative_to(store):
            # The report and the README quote the records, so they change with them.
            if not (path.is_relative_to(store.parent / "published") or path == top / "README.md"):
                problems.append(f"{shown}: changed; send records and other changes separately")
        elif kind != "A":
            problems.append(f"{shown}: published evidence may not be changed or removed")
        elif path.is_symlink():
            problems.append(f"{shown}: a link; add the file itself")
        else:
            added.add(root / path.relative_to(store))
    return added, problems


def _unofficial(study: Study) -> str | None:
    """A manifest says of itself that it is shipped and on the official data. This finds out."""
    if problem := other_data(study) or plug_in(study):
        return problem
    if study.stop_overridden:
        return "it was run with --steps or --epochs, and so is exploratory"
    expected = as_shipped(study)
    return None if expected and _substance(study) == _substance(expected) else not_shipped(study)


def _substance(study: Study) -> object:
    arms = {name: arm.model_dump(exclude={"description"}) for name, arm in study.arms.items()}
    return study.id, study.data, study.budget, study.reference, arms


def _unfit(found: Found[Record], manifests: Sequence[Manifest]) -> Iterator[str]:
    record = found.value
    owners = [
        (manifest.study, arm)
        for manifest in manifests
        if found.key in manifest.trial_ids
        for arm in manifest.study.arms.values()
        if arm.trial.with_seed(record.trial.seed) == record.trial
    ]
    if not owners:
        yield "no manifest of a shipped study on the official data lists it"
    if record.status == "unfinished":
        yield "it is not finished"
    commits = [each.get("commit", "") for each in record.provenance.environments] or [""]
    if not all(map(is_committed, commits)):
        yield "it was trained on uncommitted code, or outside a clone; train it from a clean clone"
    rules = frozenset(filter(None, (model_rule(*owner) for owner in owners)))
    needed = [model_name(step) for step in Keeping(models=rules).model_steps(record.evaluations)]
    if record.evaluations and (rules or any("scores" in arm.keep for _, arm in owners)):
        needed.append(SCORES)
    if lacking := [name for name in needed if name not in found.document.attachments]:
        yield f"it was stored without {' and '.join(lacking)}"
    for name in found.document.attachments:
        try:
            if classifier_alone(found, name):
                yield f"{name} keeps its decoder, which `audit campaign --publish` leaves out"
        except (DamagedError, NewerFormatError) as error:
            yield str(error)


def _copies(evidence: Evidence, new: set[str]) -> list[str]:
    """One run passed off as two seeds. Other arms of one seed may well train alike."""
    alike = defaultdict(list)
    for found in evidence.all(RECORD):
        if len(found.value.losses) > 1:
            alike[found.value.losses].append((found.key, found.value.trial.seed))
    return [
        f"trials {' and '.join(key for key, _ in group)} have different seeds and the same losses"
        for group in alike.values()
        if len({seed for _, seed in group}) > 1 and any(key in new for key, _ in group)
    ]


def _tally(found: Contribution, manifests: list[Manifest], stored: set[str]) -> None:
    for manifest in merge_manifests(manifests):
        study = manifest.study
        name = f"{study.protocol}, {study.budget_name}, {study.backend}"
        parts = {f"{name}, {arm}": [arm] for arm in manifest.trials}
        for part, arms in (
            {f"{name}, design": list(study.arms)} if study.factors else parts
        ).items():
            trials = {seed: key for arm in arms for seed, key in manifest.trials[arm].items()}
            if seeds := sorted(seed for seed, key in trials.items() if key in found.records):
                found.seeds[part] = seeds
                found.notes += [f"{part}: {note}" for note in _gaps(study, arms, seeds, stored)]
                if study.factors and study.repeat(seeds[-1]) >= study.budget.trials:
                    found.problems.append(f"{part}: a published design takes only its own seeds")


def _gaps(study: Study, arms: list[str], seeds: list[int], stored: set[str]) -> Iterator[str]:
    ids = (study.arms[arm].trial.ids(study.planned_seeds(arm)) for arm in arms)
    planned = {seed: key for own in ids for seed, key in own.items()}
    gaps = [seed for seed, key in planned.items() if key not in stored]
    if study.factors and gaps:
        yield f"its effects also need {named_seeds(gaps)}"
    elif earlier := [str(seed) for seed in gaps if seed < seeds[-1]]:
        yield f"a look also needs the earlier seeds {', '.join(earlier)}"
    if seeds[-1] > max(planned):
        yield f"seeds from {max(planned) + 1} on are past the plan"
