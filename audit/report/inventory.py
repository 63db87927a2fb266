"""Where a report's numbers come from, and what was stored but could not be counted."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from audit.analysis.findings import Findings
from audit.analysis.replications import Place, Replication, replications
from audit.data.interface import DataIdentity
from audit.schema import content_hash
from audit.store.evidence import Evidence
from audit.store.record import FAILURE, RECORD, Record

_FOLDERS = re.compile(r"""(?<![\w.:/)])(?:[A-Za-z]:\\|~?/)(?:[^\s/\\'"]+[/\\])+""")


@dataclass(frozen=True)
class Mishap:
    trial: str
    protocol: str
    arm: str
    seed: int
    detail: str


@dataclass(frozen=True)
class Environment:
    facts: dict[str, str]
    trials: int


@dataclass(frozen=True)
class Inventory:
    identifier: str
    """A hash of the records and other stored results, and of which study each trial is in."""
    trials: int
    wall_seconds: float
    training_seconds: float
    evaluation_seconds: float
    data: list[DataIdentity]
    environments: list[Environment]
    diverged: list[Mishap]
    failed: list[Mishap]
    unfinished: list[Mishap]
    not_begun: int
    unlisted: int
    """Records that no manifest names."""
    damaged: list[str]
    conflicts: list[Mishap]
    """Trials that have another record, which disagrees with the one that was used."""
    replications: list[Replication]
    year: int | None
    """In which the latest record was written."""

    @property
    def commits(self) -> list[str]:
        return commits_of(each.facts for each in self.environments)

    @property
    def shared_facts(self) -> dict[str, str]:
        """Those that all environments have."""
        facts = [set(each.facts.items()) for each in self.environments]
        return dict(sorted(set.intersection(*facts))) if facts else {}


def commits_of(environments: Iterable[Mapping[str, str]]) -> list[str]:
    """Of this project, as the trials ran."""
    named = (environment.get("commit", "unknown") for environment in environments)
    return [commit for commit in dict.fromkeys(named) if commit != "unknown"]


def without_paths(message: str) -> str:
    """Cuts absolute paths down to file names: a report says nothing of the machine's folders."""
    return _FOLDERS.sub("", message)


def take_inventory(
    findings: Findings,
    evidence: Evidence,
    other_results: Iterable[str] = (),
    other_data: Iterable[DataIdentity] = (),
) -> Inventory:
    """Call it last, so that it knows of every damaged file that was met.

    The other results are those that are no trial's, as their hashes, with the data behind them.
    """
    data = {*(study.results.study.data for study in findings.studies), *other_data}
    arms = [(s.results, arm) for s in findings.studies for arm in s.results.arms.values()]
    # Two studies can each have their own training of one trial.
    trainings = {
        (key, trial.record.provenance.written, trial.record.provenance.wall_seconds): trial
        for study in findings.studies
        for key, trial in study.results.trials.items()
    }
    counted = [trainings[key] for key in sorted(trainings)]
    done, records = {t.found.key: t for t in counted}, [trial.record for trial in counted]
    begun = {arm.asked[seed]: r for _, arm in arms for seed, r in arm.unfinished.items()}
    failures = {found.value.trial.id: found.value.message for found in evidence.all(FAILURE)}
    places: dict[str, Place] = {}
    for results, arm in arms:
        for seed, trial_id in arm.asked.items():
            places.setdefault(trial_id, (results.study.protocol, arm.name, seed))

    def mishaps(details: dict[str, str]) -> list[Mishap]:
        return [
            Mishap(key, *place, details[key]) for key, place in places.items() if key in details
        ]

    stored = {key for store in evidence.stores for key in store.keys(RECORD)}
    asked = sorted((results.id, arm.name, list(arm.asked.values())) for results, arm in arms)
    hashes = [trial.found.document.sha256 for trial in counted]
    repeated = replications(evidence, places)
    return Inventory(
        identifier=content_hash([asked, hashes, sorted(other_results)])[:16],
        trials=len(counted),
        wall_seconds=sum(record.provenance.wall_seconds for record in records),
        training_seconds=sum(record.provenance.training_seconds for record in records),
        evaluation_seconds=sum(record.provenance.evaluation_seconds for record in records),
        data=sorted(data, key=lambda each: (each.name, each.sha256)),
        environments=_environments(records),
        diverged=mishaps({key: _progress(t.record) for key, t in done.items() if t.diverged}),
        failed=mishaps({k: without_paths(why) for k, why in failures.items() if k not in done}),
        unfinished=mishaps({key: _progress(record) for key, record in begun.items()}),
        not_begun=len(places.keys() - done.keys() - begun.keys() - failures.keys() - stored),
        unlisted=len(evidence.unlisted()),
        damaged=_damaged(evidence),
        conflicts=mishaps(
            {r.trial: f"a repeat: {r.disagreement}" for r in repeated if not r.agrees}
        ),
        replications=repeated,
        year=max(
            (int(y) for r in records if (y := r.provenance.written[:4]).isdecimal()), default=None
        ),
    )


def _progress(record: Record) -> str:
    done, steps = record.steps_done, record.trial.steps
    return f"after {done:,} of {steps:,} steps ({100 * done // steps} %)"


def _environments(records: list[Record]) -> list[Environment]:
    seen = Counter(
        facts
        for record in records
        for facts in {tuple(sorted(each.items())) for each in record.provenance.environments}
    )
    return [Environment(dict(facts), trials) for facts, trials in sorted(seen.items())]


def _damaged(evidence: Evidence) -> list[str]:
    """Each file by its place in its store."""
    roots = sorted((f"{store.root}{os.sep}" for store in evidence.stores), key=len, reverse=True)
    messages = set()
    for message in evidence.damaged:
        root = next((root for root in roots if message.startswith(root)), "")
        messages.add(without_paths(message.removeprefix(root)))
    return sorted(messages)
