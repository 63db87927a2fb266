"""Chooses the stored trials, and their weights, that a protocol and an arm stand for."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from audit.analysis.named_trials import NamedTrials, require_same_data
from audit.analysis.results import of_protocol, with_counts_only
from audit.capsnet.weights.permission import Permission
from audit.capsnet.weights.reading import Weights, load_weights
from audit.capsnet.weights.stored_arms import NOT_KEPT, Absence, KeptWeights, StoredArm, stored_arms
from audit.data.images import UserImages
from audit.data.interface import DataIdentity
from audit.data.registry import DATASETS
from audit.errors import InputError
from audit.seed_lists import named_seeds
from audit.store.evidence import Evidence
from audit.store.locations import DEFAULT_STORE, WHERE_PUBLISHED, default_stores, is_published
from audit.store.manifest import Manifest
from audit.study.loading import ProtocolFile, ProtocolSource, folded_name, load_protocol
from audit.study.resolution import arm_settings
from audit.study.settings import Rule, Settings

_PICKED: dict[Rule, str] = {
    "best-test": "the checkpoint with the fewest test errors, so chosen on the test set",
    "best-validation": "the checkpoint with the fewest validation errors",
    "last": "the last checkpoint",
}
_Defined = Callable[[DataIdentity], Mapping[str, Settings]]
"""The arms that the protocol now has on that data."""


@dataclass(frozen=True)
class ArmQuery:
    protocol: ProtocolSource
    arm: str
    budget: str | None = None
    seed: int | None = None
    stores: Sequence[Path] = ()
    """By default the user's own, and then the published evidence."""
    dataset: str | None = None
    data_dir: Path | None = None
    run_code: bool = False
    """Whether code that is not now in the protocol's file may run too."""
    steps: int | None = None
    backend: str | None = None
    """This and `steps` tell apart the trials of one budget."""


@dataclass(frozen=True)
class ArmWeights:
    stored: StoredArm
    seeds: Mapping[int, KeptWeights]
    left_out: Mapping[int, Absence]
    notes: Sequence[str]
    """What was chosen, and what was passed over."""
    query: ArmQuery
    permission: Permission

    def load(self, seed: int) -> Weights:
        return load_weights(self.seeds[seed].checked_path(), permission=self.permission)


def find_weights(query: ArmQuery, *, every_seed: bool = False) -> ArmWeights:
    """The seed that the query names, or else the lowest that has weights, or every one."""
    roots = query.stores or default_stores(own_first=True)
    evidence, stores = Evidence(roots), [Evidence([root]) for root in roots]

    def unreadable() -> list[str]:
        problems = {problem for each in (evidence, *stores) for problem in each.damaged}
        return [f"left out: {problem}" for problem in sorted(problems)]

    try:
        manifests, defined = _of_protocol(evidence, query.protocol), _as_defined(query.protocol)
        arms, version_notes = _lengths(manifests, stores, query, defined)
        chosen, length_notes = _longest(arms, query)
    except InputError as error:
        nowhere = f"no store; name one with --store. {WHERE_PUBLISHED}"
        searched = f"Searched: {', '.join(map(str, roots)) or nowhere}"
        raise InputError("\n".join([str(error), *unreadable(), searched])) from None

    if query.seed is not None:
        seeds, left_out = [query.seed], {}
    elif every_seed:
        seeds, left_out = list(chosen.weights), chosen.absent
    else:
        seeds = [min(chosen.weights)]
        left_out = {seed: why for seed, why in chosen.absent.items() if seed < seeds[0]}
    kept = {seed: chosen.weights[seed] for seed in seeds}
    notes = [*_described(chosen, kept), *version_notes, *length_notes]
    notes += [f"left out: {_why_absent(left_out)}"] if left_out else []
    if NOT_KEPT in left_out.values():
        notes.append(f"to train those again and keep their weights: {retraining(chosen, query)}")
    file = _protocol_file(query.protocol, chosen.study.data)
    permission = Permission(query.run_code, list(file.code.values()) if file else None)
    return ArmWeights(chosen, kept, left_out, notes + unreadable(), query, permission)


def find_trials(query: ArmQuery) -> list[NamedTrials]:
    """Whether or not they kept weights. Without an arm, all that the protocol still has."""
    roots = query.stores or default_stores(own_first=True)
    evidence, stores = Evidence(roots), [Evidence([root]) for root in roots]
    manifests, defined = _of_protocol(evidence, query.protocol), _as_defined(query.protocol)
    stored = {name: m.study.data for m in manifests for name in m.trials}
    current = [name for name, data in stored.items() if name in defined(data)]
    found, refusals = [], []
    for name in [query.arm] if query.arm else current or stored:
        try:
            own = replace(query, arm=name)
            found.append(_named_trials(*_lengths(manifests, stores, own, defined), evidence, own))
        except InputError as error:
            refusals.append(error)
    damaged = [f"left out: {problem}" for problem in sorted(evidence.damaged)]
    if not found:
        raise InputError("\n".join([str(refusals[0]), *damaged]))
    for data in {trials.study.data for trials in found} if query.data_dir else ():
        require_same_data(data, query.data_dir)
    return [replace(trials, notes=[*trials.notes, *damaged]) for trials in found]


def _named_trials(
    arms: list[StoredArm], notes: list[str], evidence: Evidence, query: ArmQuery
) -> NamedTrials:
    """The longest of which a trial has ended, or else the longest that has begun."""
    begun: list[NamedTrials] = []
    # Recency reads every record, so it is asked only to break a tie.
    tied = len({_rank(arm, query) for arm in arms}) < len(arms)
    for arm in sorted(
        arms, key=lambda arm: (_rank(arm, query), tied and arm.recency), reverse=True
    ):
        keys = {seed: key for seed, key in arm.trials.items() if query.seed in (None, seed)}
        read = ((seed, evidence.record(key)) for seed, key in keys.items())
        ended = {seed: with_counts_only(found) for seed, found in read if found}
        rest = ((seed, evidence.unfinished(keys[seed])) for seed in keys.keys() - ended.keys())
        unfinished = {seed: record for seed, record in rest if record}
        trials = NamedTrials(arm.name, arm.study, arm.rule, ended, unfinished, tuple(notes))
        if ended:
            rivals = (a for a in arms if a is not arm and _rank(a, query) == _rank(arm, query))
            return replace(trials, notes=[*notes, *(f"passed over: {a.label}" for a in rivals)])
        if unfinished:
            begun.append(trials)
            notes.append(f"passed over, as not finished: {arm.label}")
    if not begun:
        seed = "trial" if query.seed is None else f"seed {query.seed}"
        asked = named_seeds(sorted({seed for arm in arms for seed in arm.trials}))
        raise InputError(f"no {seed} of {arms[0].name} is stored; runs asked for {asked}")
    return begun[0]


def _lengths(
    manifests: list[Manifest], stores: list[Evidence], query: ArmQuery, defined: _Defined
) -> tuple[list[StoredArm], list[str]]:
    """The arm at each length and backend, on one data set and with one set of settings."""
    arms = stored_arms(_asking(manifests, query), folded_name(query.arm), stores)
    arms, data_notes = _on_one_data_set(arms, query)
    arms, version_notes = _of_one_version(arms, query.protocol, defined(arms[0].study.data))
    for option, wanted in (("backend", query.backend), ("steps", query.steps)):
        if wanted is not None:
            stored = [str(getattr(arm.arm.trial, option)) for arm in arms]
            _require(option, name := str(wanted).lower(), stored, arms[0].name)
            arms = [arm for arm, own in zip(arms, stored, strict=True) if own == name]
    return arms, [*data_notes, *version_notes]


def _of_protocol(evidence: Evidence, protocol: ProtocolSource) -> list[Manifest]:
    manifests = evidence.manifests()
    # Files of one name in two folders can hold different protocols.
    with suppress(InputError):
        if (name := load_protocol(protocol).protocol.name) in {m.study.protocol for m in manifests}:
            protocol = name
    return of_protocol(manifests, str(protocol))


def _asking(manifests: list[Manifest], query: ArmQuery) -> list[Manifest]:
    """Those of runs that asked for the arm, at the budget if one is named."""
    arm, protocol = folded_name(query.arm), manifests[0].study.protocol
    _require("arm", arm, [name for m in manifests for name in m.trials], protocol)
    manifests = [m for m in manifests if arm in m.trials]
    if query.budget is not None:
        budget = folded_name(query.budget)
        _require("budget", budget, [m.study.budget_name for m in manifests], arm)
        manifests = [m for m in manifests if m.study.budget_name == budget]
    if query.dataset is not None:
        dataset = query.dataset.lower()
        _require("dataset", dataset, [m.study.data.name for m in manifests], arm)
        manifests = [m for m in manifests if m.study.data.name == dataset]
    return manifests


def _require(option: str, name: str, stored: Sequence[str], owner: str) -> None:
    if name not in stored:
        raise InputError(
            f"--{option}: {owner} has no stored run with the {option} {name!r}; "
            f"it has: {', '.join(dict.fromkeys(stored))}"
        )


def _on_one_data_set(arms: list[StoredArm], query: ArmQuery) -> tuple[list[StoredArm], list[str]]:
    """The data that the command is given, or else the official data, or else the latest."""
    if len({arm.study.data for arm in arms}) == 1:
        return arms, []
    given: list[DataIdentity] = []
    for name in {arm.study.data.name for arm in arms} & DATASETS.keys() if query.data_dir else ():
        with suppress(InputError):
            given.append(DATASETS[name].identify(query.data_dir))
    if on_given := [arm for arm in arms if arm.study.data in given]:
        return on_given, []
    best = max(arms, key=lambda arm: (bool(arm.weights), arm.study.data.canonical, arm.recency))
    data = best.study.data
    others = {arm.study.data: None for arm in arms if arm.study.data != data and arm.weights}
    notes = [f"it was also trained on {o.label}; {' '.join(o.option)} takes that" for o in others]
    return [arm for arm in arms if arm.study.data == data], notes


def _of_one_version(
    arms: list[StoredArm], protocol: ProtocolSource, now: Mapping[str, Settings]
) -> tuple[list[StoredArm], list[str]]:
    """As the protocol now defines the arm, or else as it was last run."""
    budgets_own = {key for arm in arms for key in arm.study.budget.data}

    def version(settings: Settings) -> object:
        data = arms[0].arm.trial.changed_data(settings.data)
        own = {key: value for key, value in data.items() if key not in budgets_own}
        return settings.model_dump(exclude={"data"}), own

    def having(settings: Settings) -> list[StoredArm]:
        return [arm for arm in arms if version(arm.arm.settings) == version(settings)]

    defined = now.get(arms[0].name)
    if defined and (current := having(defined)):
        passed_over = "runs of the arm with other settings than it has now are passed over"
        return current, [passed_over] * (len(current) < len(arms))
    latest = having(max(arms, key=lambda arm: arm.recency).arm.settings)
    if defined:
        return latest, [f"{protocol} has changed since: this is the arm as it was last run"]
    several = "the arm was run with several settings: this is the latest"
    return latest, [several] * (len(latest) < len(arms))


def _protocol_file(protocol: ProtocolSource, data: DataIdentity) -> ProtocolFile | None:
    """None if the protocol cannot be read now, which does not keep its weights from use."""
    try:
        file = load_protocol(protocol, data.name if data.name == UserImages.name else None)
    except InputError:
        return None
    return replace(file, data=data)


def _as_defined(protocol: ProtocolSource) -> _Defined:
    @cache
    def defined(data: DataIdentity) -> Mapping[str, Settings]:
        with suppress(InputError):
            if file := _protocol_file(protocol, data):
                return arm_settings(file)
        return {}

    return defined


def _rank(arm: StoredArm, query: ArmQuery) -> tuple[bool, int]:
    """A budget that is named stands for its own stop, as last run."""
    own_stop = query.budget is not None and not arm.study.stop_overridden
    return own_stop, 0 if own_stop else arm.arm.trial.steps


def _longest(arms: list[StoredArm], query: ArmQuery) -> tuple[StoredArm, list[str]]:
    """Of those with weights."""

    def usable(arm: StoredArm) -> bool:
        return bool(arm.weights) if query.seed is None else query.seed in arm.weights

    rank = partial(_rank, query=query)
    with_weights = list(filter(usable, arms))
    if not with_weights:
        seed = "" if query.seed is None else f"seed {query.seed} of "
        lines = [f"  {a.label}: {_lack(a, query.seed)}" for a in sorted(arms, key=rank)[::-1]]
        lacking = (arm for arm in arms if NOT_KEPT in arm.absent.values())
        if (longest := max(lacking, key=rank, default=None)) and f"({NOT_KEPT})" in "".join(lines):
            lines.append(f"To train it again and keep its weights: {retraining(longest, query)}")
        heading = f"no weights of {seed}{arms[0].name} are stored:"
        raise InputError("\n".join([heading, *lines]))
    chosen = max(with_weights, key=lambda arm: (rank(arm), arm.recency))
    rivals = [arm for arm in with_weights if rank(arm) == rank(chosen) and arm is not chosen]
    notes = [f"passed over: {arm.label}" for arm in rivals]
    if rank(first := max(arms, key=rank)) > rank(chosen):
        notes.append(f"no weights after {first.label}: {_lack(first, query.seed)}")
    return chosen, notes


def _lack(arm: StoredArm, seed: int | None) -> str:
    if seed is None:
        return _why_absent(arm.absent)
    if seed in arm.absent:
        return _why_absent({seed: arm.absent[seed]})
    return f"only {named_seeds(sorted(arm.trials))}"


def _why_absent(absent: Mapping[int, Absence]) -> str:
    reasons = dict.fromkeys(absent.values())
    parts = [f"{named_seeds([s for s in absent if absent[s] == why])} ({why})" for why in reasons]
    return ", ".join(parts)


def retraining(stored: StoredArm, query: ArmQuery) -> str:
    """The command that keeps whole weights of the seed that the query names, or else of all."""
    if not isinstance(query.protocol, str | Path):
        return f"run it with arms=[{stored.name!r}] and save_weights=True"
    study, first = stored.study, min(stored.trials)
    repeats = study.repeat(max(stored.trials)) - study.repeat(first) + 1
    every = {"--first-seed": study.seed(study.reference, study.repeat(first)) or None}
    data_flag, placeholder = study.data.option
    store = query.stores[0] if query.stores else DEFAULT_STORE
    flags = {
        "--protocol": query.protocol
        if _protocol_file(query.protocol, study.data)
        else study.source,
        "--arm": stored.name,
        "--budget": study.budget_name,
        "--steps": study.budget.steps if study.stop_overridden else None,
        "--epochs": study.budget.epochs if study.stop_overridden else None,
        **(every | {"--trials": repeats} if query.seed is None else {"--seed": query.seed}),
        "--backend": study.backend,
        data_flag: None if study.data.canonical else query.data_dir or placeholder,
        "--store": None if store == DEFAULT_STORE or is_published(store) else store,
    }
    words = (str(word) for pair in flags.items() if pair[1] is not None for word in pair)
    return shlex.join(["audit", "run", *words, "--save-weights"])


def _described(chosen: StoredArm, kept: Mapping[int, KeptWeights]) -> list[str]:
    roots = " and ".join(dict.fromkeys(str(each.record.store.root) for each in kept.values()))
    notes = [f"{chosen.name}, {named_seeds(list(kept))}, from {roots}: {chosen.label}"]
    if len(chosen.arm.trial.evaluation_steps) > 1:
        notes.append(f"{chosen.rule}: {_PICKED[chosen.rule]}")
    else:
        notes.append("the last checkpoint, which is the only one that was scored")
    if diverged := [seed for seed, each in kept.items() if each.record.value.status == "diverged"]:
        notes.append(f"{named_seeds(diverged)} diverged after that checkpoint")
    return notes
