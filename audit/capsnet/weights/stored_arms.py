"""An arm's stored trials, grouped by how they were trained, and the weights that each keeps."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from audit.analysis.results import TrialResult
from audit.counts import counted
from audit.errors import InputError
from audit.runner.trial.keeping import weights_rule
from audit.store.documents import DamagedError
from audit.store.evidence import Evidence, Found
from audit.store.manifest import Manifest
from audit.store.record import RECORD, Record
from audit.store.side_files import classifier_name, model_name, weights_name
from audit.study.settings import Rule
from audit.study.study import Arm, Study

Absence = Literal["not finished", "diverged", "weights not kept"]
NOT_KEPT: Absence = "weights not kept"


@dataclass(frozen=True)
class KeptWeights:
    record: Found[Record]
    name: str
    """Of the side file."""

    @property
    def path(self) -> Path:
        return self.record.store.attachment_path(RECORD, self.record.key, self.name)

    def checked_path(self) -> Path:
        """Of a file that is the one which its record names."""
        found = self.record
        try:
            sha256 = found.document.attachments[self.name]
            found.store.attachment_bytes(RECORD, found.key, self.name, sha256)
        except DamagedError as error:
            raise InputError(f"{error}; `audit run --repair` trains it again") from None
        return self.path


def kept_weights(copies: Sequence[Found[Record]], rule: Rule) -> KeptWeights | Absence:
    """From the first of a trial's records that has them: a published one may not."""
    for found in copies:
        if chosen := TrialResult(found, None).chosen(rule):
            names = [model_name(chosen.step), weights_name(chosen.step)]
            # Only seed 0's model has the decoder.
            names = names[::-1] if found.value.trial.seed else names
            for name in (*names, classifier_name(chosen.step)):
                kept = KeptWeights(found, name)
                if name in found.document.attachments and kept.path.exists():
                    return kept
    if not copies:
        return "not finished"
    return NOT_KEPT if TrialResult(copies[0], None).chosen(rule) else "diverged"


@dataclass(frozen=True)
class StoredArm:
    """Trials that differ in nothing but their seed. Their records are read when first needed."""

    name: str
    study: Study
    trials: Mapping[int, str]
    """Seed to identity, for all that a run asked for."""
    stores: Sequence[Evidence]
    """One for each store, since a later store's copy of a trial may alone have its weights."""

    @property
    def arm(self) -> Arm:
        return self.study.arms[self.name]

    @property
    def rule(self) -> Rule:
        return weights_rule(self.study, self.arm)

    @property
    def label(self) -> str:
        study, trial = self.study, self.arm.trial
        budget = f"budget {study.budget_name}{' with another stop' * study.stop_overridden}"
        return f"{counted(trial.steps, 'step')} on {study.data.label} ({budget}, {trial.backend})"

    @cached_property
    def weights(self) -> dict[int, KeptWeights]:
        return {seed: kept for seed, kept in self._kept.items() if isinstance(kept, KeptWeights)}

    @property
    def absent(self) -> dict[int, Absence]:
        """The seeds without weights, and why."""
        return {seed: why for seed, why in self._kept.items() if isinstance(why, str)}

    @cached_property
    def recency(self) -> tuple[int, str]:
        """Greater for an earlier store, which is the user's own, and then for a later record."""
        ranks = {evidence.stores[0]: -index for index, evidence in enumerate(self.stores)}
        records = (found for copies in self._copies.values() for found in copies)
        dated = ((ranks[found.store], found.value.provenance.written) for found in records)
        return max(dated, default=(-len(ranks), ""))

    @cached_property
    def _kept(self) -> dict[int, KeptWeights | Absence]:
        return {seed: kept_weights(copies, self.rule) for seed, copies in self._copies.items()}

    @cached_property
    def _copies(self) -> dict[int, list[Found[Record]]]:
        return {
            seed: [found for store in self.stores if (found := store.record(key))]
            for seed, key in sorted(self.trials.items())
        }


def stored_arms(
    manifests: Sequence[Manifest], name: str, stores: Sequence[Evidence]
) -> list[StoredArm]:
    """Editing another arm makes another study, and leaves this arm's seeds together."""
    groups: dict[tuple[str, ...], list[Manifest]] = defaultdict(list)
    for manifest in manifests:
        arm = manifest.study.arms[name]
        groups[arm.trial.id, arm.settings.model_dump_json()].append(manifest)
    arms = []
    for group in groups.values():
        study = min((manifest.study for manifest in group), key=lambda s: s.stop_overridden)
        trials = {seed: key for manifest in group for seed, key in manifest.trials[name].items()}
        arms.append(StoredArm(name, study, trials, stores))
    return arms
