"""What a data set provides to planning, training and scoring."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt, SerializerFunctionWrapHandler, model_serializer, model_validator

from audit.data.names import Names
from audit.data.preparation import Preparation
from audit.errors import InputError
from audit.schema import Frozen
from implementations.interface import Array, Batch, Labels


def official_names(dataset: str) -> Names | None:
    from audit.data.registry import OFFICIAL  # which imports this module

    return OFFICIAL.get(dataset)


class DataIdentity(Frozen):
    """The content of a data set's files, whatever their names, place and compression."""

    name: str
    """Of the `Dataset` that reads it. This release need not have one of that name."""
    sha256: str
    canonical: bool
    """Whether it is the official data. Other data runs, is labelled so, and decides no claim."""
    train_size: int
    """Examples in an epoch, with nothing held out."""
    train_size_with_holdout: int
    """0 when this data is too small for a holdout."""
    test_size: int
    title: str = ""
    """The data's own name, such as its folder's. Copies under other names are still equal."""
    class_names: tuple[str, ...] = ()
    """By label."""
    image_shape: tuple[int, int, int] | None = None
    """Given where the network follows from the data, and not from the data set's name."""
    preparation: Preparation = Preparation()

    @model_serializer(mode="wrap")
    def _without_plain_preparation(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Data that was read as it stood is stored as earlier releases stored it."""
        values: dict[str, Any] = dump(self)
        if self.preparation == Preparation():
            values.pop("preparation", None)
        return values

    @model_validator(mode="before")
    @classmethod
    def _with_official_names(cls, values: Any) -> Any:
        """Old files hold no names."""
        if not isinstance(values, dict) or not (names := official_names(str(values.get("name")))):
            return values
        title, classes = names
        return {"title": title if values.get("canonical") else "", "class_names": classes} | values

    @property
    def label(self) -> str:
        """What to call it in print. Other data can never be taken for the official set."""
        if self.canonical:
            return self.title or self.name
        if self.title:
            return f"{self.title} (user's data {self.sha256[:8]})"
        names = official_names(self.name)
        return f"{names.title if names else self.name} (not the official data)"

    @property
    def option(self) -> tuple[str, str]:
        """The flag and placeholder by which a command is given its files."""
        return ("--dataset", "PATH") if self.image_shape else ("--data-dir", "DIR")

    def class_name(self, label: int) -> str:
        return self.class_names[label] if label < len(self.class_names) else str(label)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DataIdentity) and self._content() == other._content()

    def __hash__(self) -> int:
        return hash(self._content())

    def _content(self) -> tuple[object, ...]:
        sizes = (self.train_size, self.train_size_with_holdout, self.test_size)
        return self.name, self.sha256, self.canonical, sizes


class DataSettings(Frozen):
    """Settings that all data sets share. Every default is the authors' code's value.

    A trial's identity omits values at their default, so a default never changes.
    """

    holdout_needs: ClassVar[str] = "more training examples"

    holdout: bool = False
    train_examples: PositiveInt | None = None
    """Limits the training set, and so an epoch, so that a whole schedule can run on little data."""
    test_examples: PositiveInt | None = None
    """Limits every test view to a sample that is the same for all seeds and arms."""
    validation_examples: PositiveInt | None = None

    def epoch_size(self, data: DataIdentity) -> int:
        """Raises `InputError` when a holdout is asked for and the data cannot give one."""
        if self.holdout and not data.train_size_with_holdout:
            raise InputError(
                f"this {data.name} data cannot give a holdout, which needs {self.holdout_needs}; "
                "use other data, or arms without a holdout"
            )
        available = self._unlimited_epoch_size(data)
        return min(available, self.train_examples or available)

    def _unlimited_epoch_size(self, data: DataIdentity) -> int:
        return data.train_size_with_holdout if self.holdout else data.train_size

    def training_view_size(self, data: DataIdentity) -> int:
        """Examples in `Pipeline.training_view`."""
        return self.epoch_size(data)

    def held_out(self, data: DataIdentity) -> int:
        """Examples that a holdout sets aside."""
        return data.train_size - data.train_size_with_holdout

    def whole_test(self, data: DataIdentity) -> bool:
        """Whether the test is as large as the paper's."""
        return self.test_examples is None or self.test_examples >= data.test_size

    def acting(self, data: DataIdentity, epochs: int) -> Self:
        """These settings, with any that does nothing in the first `epochs` put to its default."""
        idle: dict[str, None] = {}
        if not self.holdout or (self.validation_examples or 0) >= self.held_out(data):
            idle["validation_examples"] = None
        if (self.train_examples or 0) >= self._unlimited_epoch_size(data):
            idle["train_examples"] = None
        if (self.test_examples or 0) >= data.test_size:
            idle["test_examples"] = None
        return self.model_copy(update=idle)

    def with_small_extra_views(self) -> Self:
        """The same training and the same "test" and "validation", for when only those matter."""
        return self

    @property
    def scored_examples(self) -> tuple[int | None, int | None]:
        return self.test_examples, self.validation_examples

    def for_training(self) -> Self:
        """Without the settings that only change what is scored."""
        limits = dict.fromkeys(("test_examples", "validation_examples"))
        return self.with_small_extra_views().model_copy(update=limits)

    def view_sizes(self, data: DataIdentity) -> dict[str, int]:
        """Images that one pass over each view sends through the network, for planning.

        The keys are those of `Pipeline.views`.
        """
        sizes = {"test": min(data.test_size, self.test_examples or data.test_size)}
        if self.holdout:
            held = self.held_out(data)
            sizes["validation"] = min(held, self.validation_examples or held)
        return sizes


class View(Protocol):
    """A fixed, ordered set of examples to score, made a chunk at a time in constant memory."""

    @property
    def examples(self) -> int: ...

    @property
    def chunks(self) -> int: ...

    def chunk(self, index: int) -> tuple[Array, Labels]:
        """Images (n, patches, height, width, channels) and labels (n, objects).

        An example's score is the mean over its patches. A chunk holds at most about 1,000 images.
        """


class Pipeline(Protocol):
    """A data set under particular settings."""

    @property
    def views(self) -> Mapping[str, View]:
        """ "test", and with a holdout "validation", are scored at every evaluation point.

        Any other view is scored only at the checkpoints that a selection rule picks.
        """

    def training_view(self) -> View:
        """The examples that are trained on, prepared as test examples are: unaugmented."""

    def batches(self, seed: int, epoch: int, batch_size: int, first: int = 0) -> Iterator[Batch]:
        """An epoch's float32 batches from number `first` on, the last one short if need be.

        An example's draws depend on the seed and the epoch, not on `batch_size` or `first`.
        """


SettingsT = TypeVar("SettingsT", bound=DataSettings)


class Dataset(ABC, Generic[SettingsT]):
    """One data set. `directory` is the user's `--data-dir`; bad files raise `InputError`."""

    name: ClassVar[str]
    official: ClassVar[Names | None] = None
    """The title and classes of the published data, if there is such."""
    settings_type: type[SettingsT]
    axes_like: ClassVar[str | None] = None
    """A data set whose axes this one has too, and whose protocols it can take."""

    @property
    def title(self) -> str:
        return self.official.title if self.official else self.name

    @abstractmethod
    def identify(self, directory: Path | None) -> DataIdentity:
        """Check and hash the files. Never downloads: absent files stand for the official ones."""

    def files(self, directory: Path | None) -> tuple[Path, ...]:
        """Those that are read, or will be once they are downloaded."""
        return () if directory is None else (directory,)

    def notes(self, directory: Path | None) -> tuple[str, ...]:
        """What the user should know about how the files were read."""
        return ()

    def test_parts(
        self, directory: Path | None, settings: SettingsT
    ) -> Mapping[str, NDArray[np.int64]]:
        """Parts of the view "test" that deserve a score of their own: titles, and positions."""
        return {}

    def prepare(self, directory: Path | None) -> None:
        """Download and preprocess, where that is needed. Safe to call from several processes."""

    @abstractmethod
    def pipeline(self, directory: Path | None, settings: SettingsT) -> Pipeline:
        """Call `prepare` first. Cheap to call again in one process."""
