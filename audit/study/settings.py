"""Everything that an arm can set. Every default is the authors' code's value.

A protocol with a `[paper]` lays plain settings over them first: see `patching.resolve_settings`.
"""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from audit.schema import Frozen
from audit.study import limits
from implementations.models import Description, listed
from implementations.user_code import UserCode

Rule = Literal["best-test", "best-validation", "last"]
Metric = Literal["per-object", "all-objects"]
Model = Annotated[Description, Field(discriminator="kind"), AfterValidator(listed)]

RATE_KEYS = ("learning_rate", "lr_decay", "lr_floor", "plateau")
"""What a user's optimiser decides for itself."""


class Training(Frozen):
    epochs: int = Field(150, ge=1, le=limits.EPOCHS)
    batch_size: int = Field(16, ge=1, le=limits.BATCH_SIZE)
    learning_rate: float = Field(5e-4, gt=0)
    lr_decay: float = Field(0.97, gt=0, le=1)
    lr_floor: float = Field(5e-5, ge=0)
    plateau: bool = False
    optimiser: Literal["adam"] | UserCode = "adam"
    loss: Literal["default"] | UserCode = "default"
    """By default, cross-entropy for logits and the margin loss for capsules."""

    @property
    def user_code(self) -> dict[str, UserCode]:
        return {key: value for key, value in vars(self).items() if isinstance(value, UserCode)}

    @model_serializer(mode="wrap")
    def _only_what_acts(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        idle = {"optimiser", "loss"} - self.user_code.keys()
        idle.update(RATE_KEYS if "optimiser" in self.user_code else ())
        return {key: value for key, value in dump(self).items() if key not in idle}

    def rate(self, epoch: int) -> float:
        """The rate in an epoch counted from 0, before any plateau factor."""
        # Rounded so that a trial's identity does not hang on the last bit of a platform's pow().
        return float(f"{max(self.learning_rate * self.lr_decay**epoch, self.lr_floor):.10g}")


class Analysis(Frozen):
    """How an arm's records are read. None of it changes what is trained."""

    selection: Rule = "best-test"
    view: str = "test"
    """The test view that the arm's error is quoted on."""
    metric: Metric = "per-object"
    ensemble: Literal["none", "test", "validation", "all"] = "none"
    """What an ensemble's members are chosen on."""
    ensemble_threshold: float | None = Field(None, ge=0, le=1)
    """The paper's rule: members are the trials whose accuracy is above this …"""
    ensemble_size: int | None = Field(None, ge=1)
    """… or else the best so many."""


class Settings(Frozen):
    model: Model
    data: dict[str, JsonValue]
    """Every value of the data set's own settings class."""
    training: Training = Training()
    analysis: Analysis = Analysis()
