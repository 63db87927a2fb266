"""What one run of `audit verify --contribution` checked, and what it left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from audit.checks.verify.replay import Replay
from audit.checks.verify.rescoring import Rescore
from audit.counts import counted


@dataclass
class Coverage:
    records: int
    """How many are new."""
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    """A contribution passes only if this is empty."""

    def __post_init__(self) -> None:
        self.checked.append(f"the files and studies of {counted(self.records, 'new record')}")

    def of_weights(
        self, rescores: Sequence[Rescore], unscored: Mapping[str, int], *, asked: bool
    ) -> None:
        if rescores:
            self.checked.append(f"{sets_of_weights(len(rescores))}, scored again")
        if not asked:
            self.not_checked.append("the weights, because of --no-rescore")
        if unscored:
            amount = sets_of_weights(sum(unscored.values()))
            self.not_checked.append(f"{amount} that cannot be scored here")

    def of_replays(self, replays: Sequence[Replay], sample: int, *, chosen: bool) -> None:
        if replays:
            self.checked.append(f"{counted(len(replays), 'record')}, replayed")
        if chosen:
            self.not_checked.append(
                "a random sample and other records' weights, because of --trial"
            )
        elif not sample:
            self.not_checked.append("any replay, because of --sample 0")
        elif missing := min(sample, self.records) - len(replays):
            self.not_checked.append(f"{counted(missing, 'replay')} that cannot be run here")


def sets_of_weights(amount: int) -> str:
    return f"{counted(amount, 'set')} of weights"
