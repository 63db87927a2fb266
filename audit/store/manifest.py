"""What a run was asked to do. Reports read this, never the protocol file."""

from collections.abc import Iterable

from audit.schema import Frozen, content_hash
from audit.store.documents import Kind
from audit.study.study import Study


class Manifest(Frozen):
    study: Study
    trials: dict[str, dict[int, str]]
    """Arm, then seed, to trial identity. Arms that the run left out are absent."""

    @property
    def key(self) -> str:
        """From its content, so that runs which share a store cannot collide."""
        return f"{self.study.id}-{content_hash(self.trials)[:8]}"

    @property
    def trial_ids(self) -> set[str]:
        return {trial for seeds in self.trials.values() for trial in seeds.values()}

    def misfit(self, key: str) -> str | None:
        arms = self.study.arms
        fits = key.startswith(self.study.id) and all(
            name in arms and arms[name].trial.ids(trials) == trials
            for name, trials in self.trials.items()
        )
        return None if fits else "its study or trials were changed"


MANIFEST = Kind("manifest", Manifest, misfit=Manifest.misfit)


def merge_manifests(manifests: Iterable[Manifest]) -> list[Manifest]:
    """One manifest for each study, holding every trial that any of its runs asked for."""
    studies: dict[str, Study] = {}
    trials: dict[str, dict[str, dict[int, str]]] = {}
    for manifest in manifests:
        study_id = manifest.study.id
        studies.setdefault(study_id, manifest.study)
        for arm, seeds in manifest.trials.items():
            trials.setdefault(study_id, {}).setdefault(arm, {}).update(seeds)
    merged = []
    for study_id, study in studies.items():
        asked = trials.get(study_id, {})
        in_order = {arm: dict(sorted(asked[arm].items())) for arm in study.arms if arm in asked}
        merged.append(Manifest(study=study, trials=in_order))
    return sorted(merged, key=lambda m: (m.study.protocol, m.study.budget_name, m.study.id))
