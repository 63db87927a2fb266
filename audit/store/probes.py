"""What `audit evaluate`, `audit equivariance` and `audit inspect` learn from a weights file."""

from typing import Literal, Self

from pydantic import JsonValue, NonNegativeInt, PositiveInt, model_validator

from audit.data.interface import DataIdentity
from audit.data.registry import DATASETS
from audit.schema import Frozen, content_hash
from audit.store.documents import Kind
from audit.store.record import Outcome
from audit.study.settings import Metric, Model
from audit.study.trial import Trial

Transformation = Literal["translation-x", "translation-y", "rotation"]

# Of the files in bin/ of the authors' repository, those that we have had in hand.
_RELEASED_SHA256 = {"c7fbd8cc0f17b611c7f09c99c606a07c8f1bd0d9847b120b05fb0e2c91fe008b"}


class WeightsFile(Frozen):
    name: str
    """Without its folder. Like `note`, it is the user's text."""
    sha256: str
    format: Literal["keras", "saved"]
    trial: Trial | None = None
    """Weights saved by `audit run` say which trial they come from, and after how many steps."""
    step: NonNegativeInt | None = None
    note: str = ""

    @model_validator(mode="after")
    def _saved_weights_name_their_trial(self) -> Self:
        if (self.format == "saved") != (self.trial is not None and self.step is not None):
            raise ValueError("saved weights, and no others, have a trial and a step")
        return self

    @property
    def released(self) -> bool:
        """Whether this is known to be a file that the authors published."""
        return self.sha256 in _RELEASED_SHA256

    @property
    def origin(self) -> str:
        """Whose weights they are and how long they trained, as a phrase."""
        if self.released:
            return "the authors' released weights"
        if self.trial is None or self.step is None:
            return "a Keras file, which does not say how long it was trained"
        epochs = self.step / self.trial.steps_per_epoch
        return (
            f"trained by this audit for {self.step:,} steps ({epochs:.3g} epochs), "
            f"seed {self.trial.seed}, on {self.trial.backend}"
        )


class Subject(Frozen):
    """The weights, network and data behind a result."""

    weights: WeightsFile
    model: Model
    """As it was run, with the switches applied."""
    switched: dict[str, str]
    """Axis to level, for each axis that was switched after training."""
    data: DataIdentity
    data_settings: dict[str, JsonValue]
    view: str
    examples: PositiveInt
    whole_test: bool
    """Whether the examples are as many as the paper's test has."""
    backend: str
    environment: dict[str, str]

    @property
    def network_title(self) -> str:
        return "CapsNet" if self.model.kind == "capsnet" else "Efficient-CapsNet"

    @property
    def data_title(self) -> str:
        title = DATASETS[self.data.name].title
        return title if self.data.canonical else f"{title} (not the official data)"

    @property
    def key(self) -> str:
        """The same for the same question, so that asking it again replaces the answer."""
        asked = self.model_dump(mode="json", include={"switched", "view", "examples", "backend"})
        return content_hash([self.weights.sha256, self.data.name, self.data.sha256, asked])[:20]


class WeightsScore(Frozen):
    subject: Subject
    metric: Metric
    outcome: Outcome

    @property
    def errors(self) -> float:
        return self.outcome.errors(self.metric)


class VarianceShares(Frozen):
    """How the variance of a series of capsules falls on its principal components.

    All values are fractions. Each is a mean over `series`: one for each image, or each draw.
    """

    series: PositiveInt
    first: float
    """The first component's share: the figure in the paper's Table 5."""
    deviation: float | None
    """The standard deviation of `first` between series. None for a single one."""
    cumulative: tuple[float, ...]
    """The share of the first 1, 2, … components."""

    @property
    def standard_error(self) -> float | None:
        return None if self.deviation is None else self.deviation / self.series**0.5


class Equivariance(Frozen):
    subject: Subject
    interpolation: str
    border: str
    network: dict[Transformation, VarianceShares]
    random: dict[Transformation, VarianceShares]
    """Series of the same lengths, made of independent uniform vectors."""
    gaussian: dict[Transformation, VarianceShares]
    """The same with Gaussian vectors, the other reading of the paper's "random"."""


class Inspection(Frozen):
    """Its arrays are in the side files `VIEWS` and, for the live decoder, `DECODER`."""

    subject: Subject
    outcome: Outcome
    decoder_error: float | None
    """The largest change of a pixel, on a scale of 0 to 1, that was seen from rounding the
    decoder's weights. None without a live decoder."""


VIEWS = "views"
DECODER = "decoder"

WEIGHTS_SCORE = Kind("evaluation", WeightsScore)
EQUIVARIANCE = Kind("equivariance", Equivariance)
INSPECTION = Kind("inspection", Inspection)
