"""The trials that a protocol and an arm stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from audit.data.interface import DataIdentity
from audit.data.registry import DATASETS
from audit.errors import InputError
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
    """With counts only."""
    unfinished: Mapping[int, Record]
    notes: Sequence[str]
    """What was passed over."""


def require_same_data(trained_on: DataIdentity, path: Path | None) -> None:
    """`path` is a user's `dataset` or `data_dir`."""
    if trained_on.name not in DATASETS or DATASETS[trained_on.name].identify(path) != trained_on:
        raise InputError(
            f"these trials ran on {trained_on.label}, and {path or 'the default place'} "
            f"holds other data; give theirs as {data_keyword(trained_on)}="
        )


def data_keyword(data: DataIdentity) -> str:
    return data.option[0].removeprefix("--").replace("-", "_")
