"""Whether this machine has what a stored trial needs to be run again, and where its data is."""

from functools import cache
from pathlib import Path

from audit.data.images import UserImages
from audit.data.interface import DataIdentity
from audit.data.registry import DATASETS
from audit.errors import InputError
from audit.store.record import Record
from audit.version import NUMERICS_VERSION
from implementations.registry import is_installed, plug_in_sha256


class Prerequisites:
    def __init__(
        self, data_dir: Path | None = None, dataset: Path | None = None, *, run_code: bool = False
    ) -> None:
        """The arguments are `audit verify`'s options."""
        self._data_dir, self._dataset = data_dir, dataset and dataset.absolute()
        self._run_code = run_code
        self._plug_in_sha256 = cache(plug_in_sha256)
        self._data: dict[str, DataIdentity | None] = {}
        if self._dataset:
            self._data[UserImages.name] = DATASETS[UserImages.name].identify(self._dataset)

    def obstacle(self, record: Record, *, training: bool = True) -> str | None:
        """Why records such as this cannot be trained here, or only scored, if they cannot."""
        trial = record.trial
        if trial.numerics != NUMERICS_VERSION:
            return "they have another numerics version"
        if trial.dataset not in DATASETS:
            return f"this release cannot read their data set, {trial.dataset}"
        if (trial if training else trial.model).user_code and not self._run_code:
            return "they hold a user's code, which only --run-code runs"
        if not is_installed(trial.backend):
            return f"{trial.backend} is not installed"
        if trial.backend_sha256 not in (None, self._plug_in_sha256(trial.backend)):
            return f"they used another version of the backend {trial.backend}"
        data = self.data(trial.dataset)
        if data and data.sha256 == trial.data_sha256:
            return None
        if not record.data or record.data.canonical:
            return f"they used another copy of {trial.dataset}; see --data-dir"
        given = f", not {data.label}" if data and self.place(trial.dataset) else ""
        return f"they used {record.data.label}{given}; give it as {' '.join(record.data.option)}"

    def place(self, dataset: str) -> Path | None:
        return self._dataset if dataset == UserImages.name else self._data_dir

    def data(self, dataset: str) -> DataIdentity | None:
        if dataset not in self._data:
            try:
                self._data[dataset] = DATASETS[dataset].identify(self.place(dataset))
            except InputError:
                # One --data-dir cannot hold every data set that a store has used.
                self._data[dataset] = None
        return self._data[dataset]
