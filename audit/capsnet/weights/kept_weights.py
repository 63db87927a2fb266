"""Finds the file in which a trial keeps its weights at a rule's checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from audit.analysis.results import TrialResult
from audit.errors import InputError
from audit.store.documents import DamagedError
from audit.store.evidence import Found
from audit.store.record import RECORD, Record
from audit.store.side_files import model_name, weights_name
from audit.study.settings import Rule

Absence = Literal["not finished", "diverged", "weights not kept"]
NOT_KEPT: Absence = "weights not kept"


@dataclass(frozen=True)
class KeptWeights:
    record: Found[Record]
    name: str
    """Of the side file."""

    @property
    def path(self) -> Path:
        return self.record.store.attachment_path(RECORD, self.record.key, self.name)

    def checked_path(self) -> Path:
        """Of a file that is the one which its record names."""
        found = self.record
        try:
            sha256 = found.document.attachments[self.name]
            found.store.attachment_bytes(RECORD, found.key, self.name, sha256)
        except DamagedError as error:
            raise InputError(f"{error}; `audit run --repair` trains it again") from None
        return self.path


def kept_weights(copies: Sequence[Found[Record]], rule: Rule) -> KeptWeights | Absence:
    """From the first of a trial's records that has them: a published one may not."""
    for found in copies:
        if chosen := TrialResult(found, None).chosen(rule):
            names = [model_name(chosen.step), weights_name(chosen.step)]
            # Only seed 0's model has the decoder.
            for name in reversed(names) if found.value.trial.seed else names:
                kept = KeptWeights(found, name)
                if name in found.document.attachments and kept.path.exists():
                    return kept
    if not copies:
        return "not finished"
    return NOT_KEPT if TrialResult(copies[0], None).chosen(rule) else "diverged"
