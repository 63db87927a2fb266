"""A study's records, arm by arm and seed by seed. Errors are percentages throughout."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePath
from statistics import fmean
from typing import get_args

from audit.analysis.selection import RULES, select
from audit.errors import InputError, unknown_name
from audit.stats import looks
from audit.stats.estimators import Estimate, Levels, estimate
from audit.stats.resampling import split_half_errors
from audit.store.evidence import Evidence, Found
from audit.store.manifest import Manifest, Registration
from audit.store.record import RECORD, Evaluation, Outcome, Record
from audit.study.loading import folded_name
from audit.study.settings import Metric, Rule
from audit.study.study import Arm, Study
from implementations.user_code import UserCode

# An arm whose error is still above this share of chance has not begun to learn.
NEAR_CHANCE = 0.75


def percent(outcome: Outcome, metric: Metric = "per-object") -> float:
    return 100 * outcome.errors(metric) / outcome.examples


@dataclass(frozen=True)
class TrialResult:
    """A finished or diverged trial. Its lists of wrong predictions are dropped, to save memory."""

    found: Found[Record]
    split_half: float | None
    """The error on the view "test" when the checkpoint is chosen on its other half."""

    @property
    def record(self) -> Record:
        return self.found.value

    @property
    def diverged(self) -> bool:
        return self.record.status == "diverged"

    @property
    def device(self) -> str:
        """As "cpu+cuda" if it was resumed on another. A plug-in backend may name none."""
        environments = self.record.provenance.environments
        return "+".join(sorted({each["device"] for each in environments if "device" in each}))

    def chosen(self, rule: Rule) -> Evaluation | None:
        """A diverged trial keeps its best checkpoint from before, and has no last one."""
        return None if self.diverged and rule == "last" else self._selected[rule]

    @cached_property
    def _selected(self) -> dict[Rule, Evaluation | None]:
        return {rule: select(self.record.evaluations, rule) for rule in RULES}


@dataclass(frozen=True)
class ArmResults:
    name: str
    setup: Arm
    trials: Mapping[int, TrialResult]
    """By seed. Only these are ever counted."""
    unfinished: Mapping[int, Record]
    asked: Mapping[int, str]
    """The identity of every trial that a run asked for."""

    @property
    def rules(self) -> tuple[Rule, ...]:
        holdout = self.setup.trial.data_settings.holdout
        return tuple(rule for rule in RULES if holdout or rule != "best-validation")

    @property
    def candidates(self) -> int:
        """The checkpoints that a rule chooses among."""
        return len(self.setup.trial.evaluation_steps)

    @cached_property
    def reading(self) -> tuple[str, str, str]:
        """Equal for arms that have the same errors, seed by seed, under every rule."""
        analysis = self.setup.settings.analysis
        return self.setup.trial.id, analysis.view, analysis.metric

    @property
    def diverged(self) -> set[int]:
        return {seed for seed, trial in self.trials.items() if trial.diverged}

    @property
    def stopped_early(self) -> bool:
        return self.setup.stopped_early

    @cached_property
    def too_short(self) -> bool:
        """Whether it was stopped while still near chance."""
        errors, diverged = self.errors("last"), self.diverged
        sound = [error for seed, error in errors.items() if seed not in diverged]
        return self.stopped_early and bool(sound) and fmean(sound) > NEAR_CHANCE * self.chance()

    @property
    def view_sizes(self) -> dict[str, int]:
        """The examples in each view that was scored."""
        last = next(filter(None, (trial.chosen("last") for trial in self.trials.values())), None)
        return {name: outcome.examples for name, outcome in last.views.items()} if last else {}

    def chance(self, metric: Metric | None = None) -> float:
        model = self.setup.trial.model
        if (metric or self.setup.settings.analysis.metric) == "per-object":
            return 100 * (1 - model.objects / model.classes)
        return 100 * (1 - 1 / math.comb(model.classes, model.objects))

    def errors(
        self, rule: Rule, view: str | None = None, metric: Metric | None = None
    ) -> dict[int, float]:
        """By seed; on the arm's own view and metric by default.

        A diverged trial scores as chance where the rule leaves it no checkpoint.
        """
        if rule not in self.rules:
            return {}
        analysis = self.setup.settings.analysis
        view, metric = view or analysis.view, metric or analysis.metric
        errors = {}
        for seed, trial in self.trials.items():
            if (chosen := trial.chosen(rule)) and view in chosen.views:
                errors[seed] = percent(chosen.views[view], metric)
            elif trial.diverged:
                errors[seed] = self.chance(metric)
        return errors

    def error(
        self, rule: Rule, view: str | None = None, metric: Metric | None = None
    ) -> Estimate | None:
        return estimate(self.errors(rule, view, metric).values())

    @property
    def sound(self) -> "ArmResults":
        """Without the diverged trials."""
        return self.only(seed for seed, trial in self.trials.items() if not trial.diverged)

    def at_chance(self, rule: Rule) -> int:
        """The diverged trials that the rule leaves no checkpoint."""
        return sum(trial.chosen(rule) is None for trial in self.trials.values())

    def only(self, seeds: Iterable[int]) -> "ArmResults":
        return replace(self, trials=looks.only(self.trials, seeds))


@dataclass(frozen=True)
class StudyResults:
    id: str
    study: Study
    arms: Mapping[str, ArmResults]
    """Every arm of the study, whether it was run or not."""
    name: str = ""
    """For a report's files, among which no other study has it."""
    registration: Registration | None = None
    """As its manifest has it."""

    @property
    def levels(self) -> Levels:
        return looks.levels(self.study.budget)

    @property
    def first_effect_look(self) -> int:
        return looks.first_effect_look(self.study.budget)

    @property
    def trials(self) -> dict[str, TrialResult]:
        """By identity, so that a training which arms share counts once."""
        return {t.found.key: t for arm in self.arms.values() for t in arm.trials.values()}

    @property
    def reference(self) -> ArmResults:
        return self.arms[self.study.reference]

    @property
    def near_chance(self) -> bool:
        """Whether most of its arms were stopped before they had begun to learn."""
        return 2 * sum(arm.too_short for arm in self.with_trials) > len(self.with_trials)

    @property
    def under_way(self) -> bool:
        return any(arm.unfinished for arm in self.arms.values())

    @property
    def devices(self) -> dict[str, int]:
        """The trainings on each."""
        return dict(sorted(Counter(t.device for t in self.trials.values() if t.device).items()))

    @property
    def arms_by_code(self) -> dict[tuple[str, UserCode], list[str]]:
        """For each part that a user's code plays, the arms with trials that run it."""
        arms: dict[tuple[str, UserCode], list[str]] = {}
        for arm in self.with_trials:
            for played in arm.setup.trial.user_code.items():
                arms.setdefault(played, []).append(arm.name)
        return arms

    @property
    def scorings(self) -> list[tuple[str, Metric]]:
        """The test sets and metrics on which its arms can be read."""
        scored = dict.fromkeys(view for arm in self.with_trials for view in arm.view_sizes)
        quoted = {arm.setup.settings.analysis.view for arm in self.arms.values()}
        views = [v for v in scored if v != "validation" and (v != "test" or v in quoted)]
        several = any(arm.setup.trial.model.objects > 1 for arm in self.with_trials)
        metrics: tuple[Metric, ...] = get_args(Metric) if several else ("per-object",)
        return [(view, metric) for view in views for metric in metrics]

    @property
    def with_trials(self) -> list[ArmResults]:
        return [arm for arm in self.arms.values() if arm.trials]

    @property
    def stopped_early(self) -> bool:
        return any(arm.stopped_early for arm in self.arms.values())

    @property
    def exploratory(self) -> bool:
        """Whether the stop or the number of trials is other than the protocol fixed."""
        study = self.study
        if study.factors:
            planned = self.repeats == list(range(study.budget.trials))
        else:
            planned = all(looks.as_planned(study.budget, arm.trials) for arm in self.with_trials)
        return study.stop_overridden or not planned

    @property
    def repeats(self) -> list[int]:
        """Those of a design that count. To a registered one, nobody can add until it changes."""
        study = self.study
        if study.shipped and self.reference.setup.whole_schedule:
            return list(range(study.budget.trials))
        return sorted(map(study.repeat, self.reference.asked))

    @property
    def past_the_plan(self) -> int:
        """The finished trials of a design that do not count."""
        repeats, repeat = set(self.repeats), self.study.repeat
        return sum(repeat(seed) not in repeats for arm in self.with_trials for seed in arm.trials)

    def planned(self, arm: str) -> ArmResults:
        """With only the trials that count towards a claim."""
        return self.arms[arm].only(looks.planned_seeds(self.study.budget, self.arms[arm].trials))

    def counted(self, arm: str) -> ArmResults:
        """With only the trials that count towards an effect or an ensemble."""
        return self.arms[arm].only(looks.counted_seeds(self.study.budget, self.arms[arm].trials))

    def alike_arms(self) -> list[list[ArmResults]]:
        """The arms that have trials, grouped where their numbers are the same."""
        groups: dict[object, list[ArmResults]] = {}
        for arm in self.with_trials:
            groups.setdefault((arm.reading, tuple(arm.trials)), []).append(arm)
        return list(groups.values())


def worker_seconds(arms: Iterable[ArmResults]) -> float:
    """A training that arms share counts once."""
    records = {trial.found.key: trial.record for arm in arms for trial in arm.trials.values()}
    return sum(record.provenance.wall_seconds for record in records.values())


def load_studies(evidence: Evidence, protocol: str | None = None) -> list[StudyResults]:
    """Reads each record once, however many arms and studies share it."""
    manifests = evidence.manifests()
    return _load(manifests if protocol is None else of_protocol(manifests, protocol), evidence)


def of_protocol(manifests: Sequence[Manifest], wanted: str) -> list[Manifest]:
    """By its name, or else by that of the file that was run, which is not opened."""
    name, file = folded_name(wanted), folded_name(PurePath(wanted).name)
    own = [m for m in manifests if m.study.protocol == name]
    own = own or [m for m in manifests if folded_name(PurePath(m.study.source).name) == file]
    if not own:
        stored = dict.fromkeys(m.study.protocol for m in manifests)
        hint = unknown_name("protocol", wanted, stored) if stored else "`audit run` makes some"
        raise InputError(f"--protocol: no run of {wanted!r} is stored: {hint}")
    return own


def results_of(study: Study, evidence: Evidence) -> StudyResults:
    """One study's results, which are empty if no run has asked for it."""
    asked = [manifest for manifest in evidence.manifests() if manifest.study.id == study.id]
    return _load(asked or [Manifest(study=study, trials={})], evidence)[0]


def _load(manifests: Sequence[Manifest], evidence: Evidence) -> list[StudyResults]:
    read: dict[tuple[str, Path | None], TrialResult | None] = {}
    studies = []
    for manifest in manifests:
        own, done, begun = evidence.of_study(manifest.study.id), {}, {}
        for key in sorted(manifest.trial_ids):
            source = key, next((s.root for s in own.stores if s.path(RECORD, key).exists()), None)
            if source not in read:
                read[source] = _trial_result(found) if (found := own.record(key)) else None
            if trial := read[source]:
                done[key] = trial
            elif record := own.unfinished(key):
                begun[key] = _counts_only(record)
        studies.append(_study_results(manifest, done, begun))
    return studies


def _study_results(
    manifest: Manifest, done: Mapping[str, TrialResult], begun: Mapping[str, Record]
) -> StudyResults:
    arms = {}
    for name, arm in manifest.study.arms.items():
        asked = manifest.trials.get(name, {})
        trials = {seed: done[key] for seed, key in asked.items() if key in done}
        unfinished = {seed: begun[key] for seed, key in asked.items() if key in begun}
        arms[name] = ArmResults(name, arm, trials, unfinished, asked)
    return StudyResults(manifest.study.id, manifest.study, arms, registration=manifest.registration)


def _trial_result(found: Found[Record]) -> TrialResult:
    return TrialResult(with_counts_only(found), _split_half(found.value))


def with_counts_only(found: Found[Record]) -> Found[Record]:
    """Without the lists of wrong predictions, which are nearly all of its size."""
    return replace(found, document=replace(found.document, value=_counts_only(found.value)))


def _split_half(record: Record) -> float | None:
    outcomes = [evaluation.views["test"] for evaluation in record.evaluations]
    wrong = [outcome.wrong for outcome in outcomes if outcome.wrong is not None]
    if len(wrong) < max(2, len(outcomes)):
        return None
    examples, objects = outcomes[0].examples, outcomes[0].objects
    return 100 * split_half_errors(wrong, examples) / (examples * objects)


def _counts_only(record: Record) -> Record:
    dropped = {"wrong": None, "predicted": None}
    evaluations = tuple(
        evaluation.model_copy(
            update={"views": {k: v.model_copy(update=dropped) for k, v in evaluation.views.items()}}
        )
        for evaluation in record.evaluations
    )
    return record.model_copy(update={"evaluations": evaluations})
