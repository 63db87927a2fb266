"""Resolves a protocol file into a study, refusing anything that could not run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

from audit.data.interface import DataIdentity
from audit.data.registry import DATASETS, OFFICIAL
from audit.errors import InputError, unknown_name
from audit.study.acting import acting_factor, first_active_epoch
from audit.study.arms import ExpandedArm, check_levels_hold, expand_arms, level_patches
from audit.study.decidability import settled_claims
from audit.study.loading import ProtocolFile, folded_name, is_shipped
from audit.study.patching import PlacedPatch, data_settings, resolve_settings
from audit.study.protocol import Budget, Keep, Patch
from audit.study.settings import Settings
from audit.study.study import Arm, Study
from audit.study.trial import Trial, make_trial
from implementations.registry import BUILT_IN, plug_in_sha256

DEFAULT_BUDGET = "quick"


@dataclass(frozen=True)
class Stop:
    """Replaces a budget's own stop."""

    steps: int | None = None
    epochs: int | None = None


def arm_settings(file: ProtocolFile, budget_name: str | None = None) -> dict[str, Settings]:
    """Every arm's settings, under a budget's limits on the data if one is named."""
    settings = {}
    for name, arm in expand_arms(file).items():
        patches = _patches(file, budget_name, arm)
        settings[name] = _resolved(file, patches, f"{file.source}: arms.{name}")
        check_levels_hold(file, name, arm, patches)
    return settings


def settings_at(
    file: ProtocolFile, study: Study, reference: ExpandedArm, levels: Mapping[str, str]
) -> Settings:
    """Those that the reference would have with these levels, in place of its own."""
    patches = _patches(file, study.budget_name, replace(reference, levels=dict(levels)))
    return _resolved(replace(file, data=study.data), patches, file.source)


def _patches(file: ProtocolFile, budget_name: str | None, arm: ExpandedArm) -> list[PlacedPatch]:
    budget = [] if budget_name is None else [_budget_patch(file, budget_name)]
    shared = (f"{file.source}: settings", file.protocol.settings)
    return [shared, *budget, *level_patches(file, arm.levels), *arm.own_patches]


def _resolved(file: ProtocolFile, patches: list[PlacedPatch], owner: str) -> Settings:
    dataset, plain = file.protocol.dataset, file.protocol.paper is not None
    return resolve_settings(dataset, patches, owner, file.code, file.data, plain=plain)


def resolve_study(
    file: ProtocolFile,
    budget_name: str | None = None,
    stop: Stop | None = None,
    backend: str = "torch",
    data_dir: Path | None = None,
) -> Study:
    protocol = file.protocol
    file = replace(file, data=DATASETS[protocol.dataset].identify(data_dir))
    study = _study(file, _budget_name(file, budget_name), stop, backend)
    if not protocol.claims:
        return study
    budgets = {
        name: study if name == study.budget_name and not stop else _study(file, name, None, backend)
        for name in protocol.budgets
    }
    return study.model_copy(update={"claims": settled_claims(file, budgets)})


def _study(file: ProtocolFile, budget_name: str, stop: Stop | None, backend: str) -> Study:
    protocol, data = file.protocol, file.data
    assert data is not None
    planned = protocol.budgets[budget_name]
    budget = planned.model_copy(update=vars(stop)) if stop else planned
    if overridden := budget != planned:
        # Another stop is exploratory: what was fixed for the budget's own does not carry over.
        budget = budget.model_copy(update={"looks": (), "against": {}})
    settings = arm_settings(file, budget_name)
    _check_unused_parts(file)
    expanded = {
        name: arm
        for name, arm in _possible_on(data, file, settings).items()
        if not arm.definition.budgets or (budget_name in arm.definition.budgets and not overridden)
    }
    against = {name: arm.definition.against for name, arm in expanded.items()}
    against |= {name: other for name, other in budget.against.items() if other in expanded}
    other_backend = next(name for name in BUILT_IN if name != backend)
    digests = {backend: plug_in_sha256(backend)}

    trials: dict[str, Trial] = {}
    for name, arm in expanded.items():
        _check_view(file, name, settings[name], data)
        runs_on = backend if arm.definition.backend == "same" else other_backend
        trials[name] = make_trial(settings[name], budget, data, runs_on, digests.get(runs_on))
    if design := protocol.design:
        if len(trials) < len(settings):
            raise file.error(("design", "factors"), f"{data.label} is too small for a holdout")
        seeds = count(design.first_seed)
        trials = {name: trial.with_seed(next(seeds)) for name, trial in trials.items()}
    ids = {name: trial.id for name, trial in trials.items()}
    first_with_id = {trial_id: name for name, trial_id in reversed(ids.items())}

    arms = {}
    for name, arm in expanded.items():
        own, trial, first = settings[name], trials[name], first_with_id[ids[name]]
        paired = name != protocol.reference and not design
        baseline = (against[name] or protocol.reference) if paired else None
        same_trial = baseline is not None and ids[baseline] == ids[name]
        other = settings[baseline or name]
        arms[name] = Arm(
            description=arm.definition.description,
            levels=arm.levels,
            settings=own,
            trial=trial,
            baseline=baseline,
            contrast=baseline is not None and not (same_trial and _only_chooses(own, other)),
            first_acts_at_epoch=first_active_epoch(own, other, data) if same_trial else None,
            same_trials_as=None if first == name else first,
            whole_schedule=_whole_schedule(own, trial, budget, protocol.paper is not None),
            whole_test=data_settings(data.name, own.data).whole_test(data),
            keep=_kept(arm.definition.keep, own),
        )
    used = {axis for arm in arms.values() for axis in arm.levels}
    # A difference that the auditor cites is shown, whether or not an arm measures it.
    used |= {n for n, a in protocol.axes.items() if protocol.paper and (a.where or a.paper_says)}
    shipped = is_shipped(protocol)
    study = Study(
        protocol=protocol.name,
        source=protocol.name if shipped else Path(file.source).name,
        shipped=shipped,
        title=_title(protocol.title, data),
        description=protocol.description,
        data=data,
        backend=backend,
        budget_name=budget_name,
        budget=budget,
        stop_overridden=overridden,
        reference=protocol.reference,
        axes={name: axis for name, axis in protocol.axes.items() if name in used},
        arms=arms,
        paper=protocol.paper,
    )
    at = partial(settings_at, file, study, expanded[protocol.reference])
    factors = sorted(design.factors.items()) if design else []
    acting = {axis: acting_factor(study, axis, level, at) for axis, level in factors}
    return study.model_copy(update={"factors": acting})


def _title(title: str, data: DataIdentity) -> str:
    """ "MNIST: ablations" is about MNIST only while it runs on MNIST."""
    subject, colon, rest = title.partition(":")
    about_official_data = colon and subject in (names.title for names in OFFICIAL.values())
    return f"{data.label}:{rest}" if about_official_data and not data.canonical else title


def _budget_name(file: ProtocolFile, asked: str | None) -> str:
    budgets = file.protocol.budgets
    if asked is None and len(budgets) == 1:
        return next(iter(budgets))
    if asked is None and DEFAULT_BUDGET not in budgets:
        raise InputError(f"--budget: name one of {', '.join(budgets)}")
    name = DEFAULT_BUDGET if asked is None else folded_name(asked)
    if name not in budgets:
        raise InputError(f"--budget: {unknown_name('budget', name, budgets)}")
    return name


def _budget_patch(file: ProtocolFile, name: str) -> PlacedPatch:
    # Unchecked, so that `resolve_settings` is the one to refuse a bad value, and names its place.
    patch = Patch.model_construct(data=file.protocol.budgets[name].data)
    return f"{file.source}: budgets.{name}", patch


def _check_unused_parts(file: ProtocolFile) -> None:
    """A slip in a budget or level that this run leaves out should not wait for a later one."""
    protocol = file.protocol
    for name in protocol.budgets:
        _resolved(file, [_budget_patch(file, name)], file.source)
    used = {pair for arm in expand_arms(file).values() for pair in arm.levels.items()}
    for axis_name, axis in protocol.axes.items():
        for name, level in axis.levels.items():
            keys = ("axes", axis_name, "levels", name)
            if name == axis.code and any(getattr(level, key) for key in Patch.model_fields):
                raise file.error(keys, "the code's level changes nothing; use [settings] for that")
            if name != axis.code and (axis_name, name) not in used:
                patches = level_patches(file, {**level.needs, axis_name: name})
                _resolved(file, patches, patches[-1][0])


def _possible_on(
    data: DataIdentity, file: ProtocolFile, settings: dict[str, Settings]
) -> dict[str, ExpandedArm]:
    """On data too small for a holdout, the arms that need one, or compare with one, drop out."""
    arms = expand_arms(file)
    if data.train_size_with_holdout or settings[file.protocol.reference].data["holdout"]:
        return arms
    possible = {name: arm for name, arm in arms.items() if not settings[name].data["holdout"]}
    while orphans := [
        n for n, a in possible.items() if a.definition.against not in (None, *possible)
    ]:
        del possible[orphans[0]]
    return possible


def _check_view(file: ProtocolFile, arm: str, settings: Settings, data: DataIdentity) -> None:
    values = data_settings(data.name, settings.data)
    views = [view for view in values.view_sizes(data) if view != "validation"]
    if settings.analysis.view not in views:
        problem = unknown_name("view", settings.analysis.view, views)
        raise file.error(("arms", arm, "analysis", "view"), problem)


def _only_chooses(settings: Settings, baseline: Settings) -> bool:
    """Whether the two must have the same error at the last checkpoint, under any budget."""
    choices = {"analysis": {"selection", "ensemble", "ensemble_threshold", "ensemble_size"}}
    return settings != baseline and (
        settings.model_dump(exclude=choices) == baseline.model_dump(exclude=choices)
    )


def _whole_schedule(settings: Settings, trial: Trial, budget: Budget, plain: bool) -> bool:
    chooses = settings.analysis.selection != "last" or trial.data_settings.holdout
    return (
        trial.steps == settings.training.epochs * trial.steps_per_epoch
        and trial.data_settings.train_examples is None
        and (budget.evaluate == "every-epoch" or (plain and not chooses))
    )


def _kept(asked: tuple[Keep, ...], settings: Settings) -> tuple[Keep, ...]:
    needed: tuple[Keep, ...] = () if settings.analysis.ensemble == "none" else ("scores",)
    return tuple(sorted({*asked, *needed}))
