"""What a run was asked to do. Reports read this, never the protocol file."""

from collections.abc import Iterable
from typing import Self

from audit.schema import Frozen, content_hash
from audit.store.documents import Kind
from audit.study.study import Study


class Registration(Frozen):
    """How a paper's protocol stood when its study was first run in a store."""

    commit: str | None
    """The last that changed it or its code. None if any of that was not committed."""
    earlier_trials: int
    """Stored or begun already, under another version of the protocol or an uncommitted one."""

    @property
    def before_first_trial(self) -> bool:
        return self.commit is not None and not self.earlier_trials


def least_favourable(registrations: Iterable[Registration | None]) -> Registration | None:
    return min(filter(None, registrations), key=lambda each: each.before_first_trial, default=None)


class Manifest(Frozen):
    study: Study
    trials: dict[str, dict[int, str]]
    """Arm, then seed, to trial identity. Arms that the run left out are absent."""
    registration: Registration | None = None
    """This and the rest only for a protocol that has a `[paper]`."""
    protocol_version: str = ""
    written: str = ""
    """When it was last run. The report is on the version that was run last."""

    @property
    def key(self) -> str:
        """From its content, so that runs which share a store cannot collide."""
        return f"{self.study.id}-{content_hash(self.trials)[:8]}"

    @property
    def trial_ids(self) -> set[str]:
        return {trial for seeds in self.trials.values() for trial in seeds.values()}

    def with_whole_repeats(self) -> Self:
        """Whoever trains part of a design asks for the rest, without which it says nothing."""
        study = self.study
        if not study.factors:
            return self
        repeats = sorted({study.repeat(seed) for own in self.trials.values() for seed in own})
        trials = {
            name: arm.trial.ids(study.seed(name, repeat) for repeat in repeats)
            for name, arm in study.arms.items()
        }
        return self.model_copy(update={"trials": trials})

    def misfit(self, key: str) -> str | None:
        arms = self.study.arms
        fits = key.startswith(self.study.id) and all(
            name in arms and arms[name].trial.ids(trials) == trials
            for name, trials in self.trials.items()
        )
        fits = fits and self.with_whole_repeats().trials == self.trials
        return None if fits else "its study or trials were changed"


MANIFEST = Kind("manifest", Manifest, misfit=Manifest.misfit, remembered=True)


def merge_manifests(manifests: Iterable[Manifest]) -> list[Manifest]:
    """One manifest for each study, holding every trial that any of its runs asked for."""
    runs: dict[str, list[Manifest]] = {}
    for manifest in manifests:
        runs.setdefault(manifest.study.id, []).append(manifest)
    merged = map(_merged, runs.values())
    return sorted(merged, key=lambda m: (m.study.protocol, m.study.budget_name, m.study.id))


def _merged(runs: list[Manifest]) -> Manifest:
    """With the latest wording, and the least favourable registration."""
    latest = max(runs, key=lambda run: run.written)
    trials = {
        arm: dict(sorted(pair for run in runs for pair in run.trials.get(arm, {}).items()))
        for arm in latest.study.arms
        if any(arm in run.trials for run in runs)
    }
    registration = least_favourable(run.registration for run in runs)
    return latest.model_copy(update={"trials": trials, "registration": registration})
