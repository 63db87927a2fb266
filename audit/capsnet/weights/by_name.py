"""Chooses the stored weights that a protocol and an arm stand for."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from audit.analysis.results import of_protocol
from audit.capsnet.weights.permission import Permission
from audit.capsnet.weights.reading import Weights, load_weights
from audit.capsnet.weights.stored_arms import NOT_KEPT, Absence, KeptWeights, StoredArm, stored_arms
from audit.data.images import UserImages
from audit.data.interface import DataIdentity
from audit.data.registry import DATASETS
from audit.errors import InputError
from audit.seed_lists import named_seeds
from audit.store.evidence import Evidence
from audit.store.locations import default_stores
from audit.store.manifest import Manifest
from audit.study.loading import ProtocolFile, folded_name, load_protocol
from audit.study.resolution import arm_settings
from audit.study.settings import Rule, Settings

_PICKED: dict[Rule, str] = {
    "best-test": "the checkpoint with the fewest test errors, so chosen on the test set",
    "best-validation": "the checkpoint with the fewest validation errors",
    "last": "the last checkpoint",
}


@dataclass(frozen=True)
class ArmQuery:
    protocol: str
    arm: str
    budget: str | None = None
    seed: int | None = None
    stores: Sequence[Path] = ()
    """By default the user's own, and then the published evidence."""
    dataset: str | None = None
    data_dir: Path | None = None
    run_code: bool = False
    """Whether code that is not now in the protocol's file may run too."""


@dataclass(frozen=True)
class ArmWeights:
    stored: StoredArm
    seeds: Mapping[int, KeptWeights]
    left_out: Mapping[int, Absence]
    notes: Sequence[str]
    """What was chosen, and what was passed over."""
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
        arms = stored_arms(_manifests(evidence, query), folded_name(query.arm), stores)
        arms, data_notes = _on_one_data_set(arms, query)
        arms, version_notes = _of_one_version(arms, query.protocol)
        chosen, length_notes = _longest(arms, query)
    except InputError as error:
        searched = f"Searched: {', '.join(map(str, roots)) or 'no store; name one with --store'}"
        raise InputError("\n".join([str(error), *unreadable(), searched])) from None

    if query.seed is not None:
        seeds, left_out = [query.seed], {}
    elif every_seed:
        seeds, left_out = list(chosen.weights), chosen.absent
    else:
        seeds = [min(chosen.weights)]
        left_out = {seed: why for seed, why in chosen.absent.items() if seed < seeds[0]}
    kept = {seed: chosen.weights[seed] for seed in seeds}
    notes = [*_described(chosen, kept), *data_notes, *version_notes, *length_notes]
    notes += [f"left out: {_why_absent(left_out)}"] if left_out else []
    file = _protocol_file(query.protocol, chosen)
    permission = Permission(query.run_code, list(file.code.values()) if file else None)
    return ArmWeights(chosen, kept, left_out, _with_remedy(notes) + unreadable(), permission)


def _manifests(evidence: Evidence, query: ArmQuery) -> list[Manifest]:
    """Those of runs that asked for the arm, at the budget if one is named."""
    manifests, protocol = evidence.manifests(), query.protocol
    # Files of one name in two folders can hold different protocols.
    with suppress(InputError):
        if (name := load_protocol(protocol).protocol.name) in {m.study.protocol for m in manifests}:
            protocol = name
    manifests = of_protocol(manifests, protocol)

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


def _of_one_version(arms: list[StoredArm], protocol: str) -> tuple[list[StoredArm], list[str]]:
    """As the protocol now defines the arm, or else as it was last run."""
    budgets_own = {key for arm in arms for key in arm.study.budget.data}

    def version(settings: Settings) -> object:
        data = arms[0].arm.trial.changed_data(settings.data)
        own = {key: value for key, value in data.items() if key not in budgets_own}
        return settings.model_dump(exclude={"data"}), own

    def having(settings: Settings) -> list[StoredArm]:
        return [arm for arm in arms if version(arm.arm.settings) == version(settings)]

    defined = _as_defined(protocol, arms[0])
    if defined and (current := having(defined)):
        passed_over = "runs of the arm with other settings than it has now are passed over"
        return current, [passed_over] * (len(current) < len(arms))
    latest = having(max(arms, key=lambda arm: arm.recency).arm.settings)
    if defined:
        return latest, [f"{protocol} has changed since: this is the arm as it was last run"]
    several = "the arm was run with several settings: this is the latest"
    return latest, [several] * (len(latest) < len(arms))


def _protocol_file(protocol: str, stored: StoredArm) -> ProtocolFile | None:
    """None if the protocol cannot be read now, which does not keep its weights from use."""
    data = stored.study.data
    try:
        file = load_protocol(protocol, data.name if data.name == UserImages.name else None)
    except InputError:
        return None
    return replace(file, data=data)


def _as_defined(protocol: str, stored: StoredArm) -> Settings | None:
    with suppress(InputError):
        if file := _protocol_file(protocol, stored):
            return arm_settings(file).get(stored.name)
    return None


def _longest(arms: list[StoredArm], query: ArmQuery) -> tuple[StoredArm, list[str]]:
    """Of those with weights. A budget that is named stands for its own stop, as last run."""

    def usable(arm: StoredArm) -> bool:
        return bool(arm.weights) if query.seed is None else query.seed in arm.weights

    def rank(arm: StoredArm) -> tuple[bool, int]:
        own_stop = query.budget is not None and not arm.study.stop_overridden
        return own_stop, 0 if own_stop else arm.arm.trial.steps

    with_weights = list(filter(usable, arms))
    if not with_weights:
        seed = "" if query.seed is None else f"seed {query.seed} of "
        lines = [f"  {a.label}: {_lack(a, query.seed)}" for a in sorted(arms, key=rank)[::-1]]
        heading = f"no weights of {seed}{arms[0].name} are stored:"
        raise InputError("\n".join([heading, *_with_remedy(lines)]))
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


def _with_remedy(lines: list[str]) -> list[str]:
    remedy = "`audit run --save-weights` keeps every seed's weights"
    return [*lines, remedy] if any(f"({NOT_KEPT})" in line for line in lines) else lines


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
