"""What `audit evaluate`, `audit equivariance` and `audit inspect` learn from a weights file."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from numpy.typing import NDArray
from pydantic import JsonValue, NonNegativeInt, PositiveInt, model_validator

from audit.counts import counted
from audit.data.interface import DataIdentity
from audit.schema import Frozen, content_hash
from audit.store.documents import Kind
from audit.store.record import Outcome
from audit.study.patching import data_settings
from audit.study.settings import Metric, Model
from audit.study.trial import Trial
from implementations.models import NETWORKS, Description, closest_network
from implementations.registry import BUILT_IN

Transformation = Literal["translation-x", "translation-y", "rotation"]

COLOUR_CHANNELS = 3

GRID_LIMIT = 2.0
"""How many standard deviations from its mean the live decoder lets a value go."""

PRIORS_MISFIT = (
    "the log priors were learned beside another coupling, and can cancel this one. "
    "That is an artefact: switch log_priors=off too"
)


class WeightsFile(Frozen):
    name: str
    """Without its folder. Like `note`, it is the user's text."""
    sha256: str
    format: Literal["keras", "torch", "safetensors", "saved"]
    released: bool = False
    """Whether it is, byte for byte, one of the four files that the authors published."""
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
    def framework(self) -> str:
        """Of a file that `audit run` did not save."""
        return {"torch": "PyTorch", "keras": "Keras"}.get(self.format, self.format)

    @property
    def origin(self) -> str:
        """Whose weights they are and how long they trained, as a phrase."""
        if self.released:
            return "the authors' released weights"
        if self.trial is None or self.step is None:
            return f"a {self.framework} file, which does not say how long it was trained"
        epochs = f"{self.step / self.trial.steps_per_epoch:.3g}"
        unit = "epoch" if epochs == "1" else "epochs"
        return (
            f"trained by this audit for {counted(self.step, 'step')} ({epochs} {unit}), "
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
        codes = ", ".join(map(str, self.model.user_code.values()))
        if not codes:
            return self.model.title
        return codes if self.model.kind == "user" else f"{self.model.title} with {codes}"

    @property
    def title(self) -> str:
        switches = "".join(f", {axis}={level}" for axis, level in self.switched.items())
        return f"{self.network_title} on {self.data.label}{switches}"

    @property
    def runs_users_code(self) -> bool:
        """In scoring the weights or in training them. A plug-in counts."""
        trial, scoring = self.weights.trial, self.model.user_code or self.backend not in BUILT_IN
        return bool(scoring) or (trial is not None and trial.runs_users_code)

    @property
    def trained_on_other_data(self) -> bool:
        """As far as is known: only saved weights say."""
        return self.weights.trial is not None and self.weights.trial.data_sha256 != self.data.sha256

    @property
    def priors_misfit(self) -> bool:
        """Whether log priors that were learned beside one coupling are added to another."""
        return "coupling" in self.switched and getattr(self.model, "log_priors", False)

    @property
    def trained_model(self) -> Description:
        """As it was run, with the decoder that was trained and only left out of the file."""
        trial = self.weights.trial
        if trial and self.model.decoder == "none" and not self.model.returns_logits:
            return replace(self.model, decoder=trial.model.decoder)
        return self.model

    @property
    def departures(self) -> dict[str, object]:
        """The network's and the data's settings that are not those of the authors' code."""
        authors = vars(NETWORKS[closest_network(self.model)])
        model = {k: v for k, v in vars(self.trained_model).items() if v != authors.get(k)}
        model.pop("kind", None)
        trained = self.weights.trial.data if self.weights.trial else {}
        kept = {name: trained[name] for name in ("holdout", "train_examples") if name in trained}
        data = data_settings(self.data.name, self.data_settings | kept)
        limits = {"test_examples", "validation_examples", "partners"}
        changed = data.model_dump(exclude_defaults=True, exclude=limits)
        return model | {name: getattr(data, name) for name in changed}

    def key(self, *options: str) -> str:
        """The same for the same question, so that asking it again replaces the answer."""
        settings = data_settings(self.data.name, self.data_settings)
        asked = [self.switched, settings.model_dump(mode="json", exclude_defaults=True), options]
        files = [self.weights.sha256, self.data.name, self.data.sha256]
        return content_hash([files, asked, self.backend])[:20]


SATURATED_LENGTH = 0.99


class RoutingSummary(Frozen):
    """Of self-attention routing as it was trained, over the first examples of the test set."""

    examples: PositiveInt
    log_prior: float
    """The mean of those that were learned."""
    true_coupling: float
    """The true class's mean coupling, before the log priors are added."""
    primary_length: float
    saturated: float
    """The share of the primary capsules that are longer than `SATURATED_LENGTH`."""


class WeightsScore(Frozen):
    subject: Subject
    metric: Metric
    outcome: Outcome
    routing: RoutingSummary | None = None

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


DEFAULT_INTERPOLATION, DEFAULT_BORDER = "bilinear", "zero"


class Equivariance(Frozen):
    subject: Subject
    interpolation: str
    """Of rotations: "bilinear", "bicubic" or "nearest"."""
    border: str
    """What comes in from outside the image: "zero", or its "edge" repeated."""
    network: dict[Transformation, VarianceShares]
    random: dict[Transformation, VarianceShares]
    """Series of the same lengths, made of independent uniform vectors."""
    gaussian: dict[Transformation, VarianceShares]
    """The same with Gaussian vectors, the other reading of the paper's "random"."""

    @property
    def has_default_method(self) -> bool:
        """Only these decide a claim, so that nobody can pick a method by its result."""
        return (self.interpolation, self.border) == (DEFAULT_INTERPOLATION, DEFAULT_BORDER)


class Inspection(Frozen):
    """Its arrays are in the side files `VIEWS` and, for the live decoder, `DECODER`."""

    subject: Subject
    outcome: Outcome
    decoder_error: float | None
    """The largest change of a pixel, on a scale of 0 to 1, that was seen from rounding the
    decoder's weights. None without a live decoder."""


@dataclass(frozen=True, kw_only=True)
class CapsuleViews:
    """The side file `VIEWS`. It lacks what the network lacks.

    Pictures are (side, side) bytes, of the first channel; in colour, with an axis of three after
    those. Positions count in the subject's view.
    """

    input_range: NDArray[Any]
    """The values that an input picture's 0 and 255 stand for."""
    inputs: NDArray[Any]
    """(samples, side, side): the first examples of each class, class by class."""
    positions: NDArray[Any]
    labels: NDArray[Any]
    """(samples, objects)"""
    predicted: NDArray[Any]
    """(samples, objects), longest first."""
    reconstructions: NDArray[Any] | None = None
    """(samples, objects, side, side), from the predicted classes' capsules."""

    mistake_inputs: NDArray[Any]
    mistake_positions: NDArray[Any]
    mistake_labels: NDArray[Any]
    mistake_lengths: NDArray[Any]

    perturbed_samples: NDArray[Any] | None = None
    """Which samples had their longest capsule perturbed."""
    offsets: NDArray[Any] | None = None
    perturbed: NDArray[Any] | None = None
    """(those samples, dimension, offsets, side, side)"""

    counts: NDArray[Any]
    """(classes,): how many true-class capsules the statistics below come from."""
    means: NDArray[Any]
    """(classes, dimension)"""
    deviations: NDArray[Any]
    components: NDArray[Any]
    """(classes, component, dimension): principal axes, each one standard deviation long."""
    raw_edges: NDArray[Any]
    raw_histograms: NDArray[Any]
    """(classes, dimension, bins)"""
    standard_edges: NDArray[Any]
    standard_histograms: NDArray[Any]

    coupling: NDArray[Any] | None = None
    """Self-attention: (classes, lower capsules), for the first sample, before the log priors."""
    true_coupling: NDArray[Any] | None = None
    """The same shape: each class's row is its mean over the examples of that class."""
    coupling_range: NDArray[Any] | None = None
    """The least and the greatest coefficient."""
    coupling_examples: NDArray[Any] | None = None
    """How many examples those two come from."""
    log_priors: NDArray[Any] | None = None

    routed_classes: NDArray[Any] | None = None
    """Dynamic routing, for the first sample: the two classes that end longest."""
    routed_predictions: NDArray[Any] | None = None
    """(2, lower capsules, 2): along the class's final capsule, and the widest way across it."""
    routed_couplings: NDArray[Any] | None = None
    """(iterations, 2, lower capsules)"""
    routed_lengths: NDArray[Any] | None = None
    """(iterations, classes)"""


VIEWS = "views"
DECODER = "decoder"
"""For each layer: `NAME.kernel` as whole numbers, times `NAME.scale`, and `NAME.bias`."""

WEIGHTS_SCORE = Kind("evaluation", WeightsScore)
EQUIVARIANCE = Kind("equivariance", Equivariance)
INSPECTION = Kind("inspection", Inspection)
