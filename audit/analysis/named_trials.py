"""The trials that a protocol and an arm stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from audit.store.evidence import Found
from audit.store.record import Record
from audit.study.settings import Rule
from audit.study.study import Study


@dataclass(frozen=True)
class NamedTrials:
    """They differ in nothing but their seed."""

    arm: str
    study: Study
    rule: Rule
    """The one that picks the checkpoint whose weights the name stands for."""
    ended: Mapping[int, Found[Record]]
    unfinished: Mapping[int, Record]
    notes: Sequence[str]
    """What was passed over."""
