"""One training run, described by exactly what changes its result."""

import hashlib
import math
from collections.abc import Iterable
from typing import Any, Self

from pydantic import Field, JsonValue, PositiveInt, TypeAdapter, model_validator
from pydantic_core import PydanticKnownError

from audit.data.interface import DataIdentity, DataSettings
from audit.data.registry import DATASETS, default_settings
from audit.schema import Frozen, canonical_json, content_hash
from audit.study.patching import data_settings
from audit.study.plateau import FIRST_ACTIVE_EPOCH
from audit.study.protocol import Budget
from audit.study.settings import Model, Settings
from audit.version import NUMERICS_VERSION
from implementations.models import listed
from implementations.registry import BUILT_IN
from implementations.user_code import UserCode

_ID_LENGTH = 20
_USER_CODE = TypeAdapter(UserCode)


class Trial(Frozen):
    numerics: int
    backend: str
    seed: int = Field(ge=0)
    dataset: str
    data_sha256: str
    data: dict[str, JsonValue]
    data_defaults: dict[str, JsonValue] = Field(default_factory=dict)
    """So that a release without this data set can still work out the identity."""
    model: Model
    batch_size: PositiveInt
    steps: PositiveInt
    steps_per_epoch: PositiveInt
    rates: tuple[float, ...]
    """For each epoch that starts before the stop. A user's optimiser has its own instead."""
    plateau: bool
    evaluation_steps: tuple[int, ...]
    backend_sha256: str | None = None
    """Of a plug-in's code. The numerics version answers for the built-in backends."""
    optimiser: UserCode | None = Field(None, exclude_if=lambda code: code is None)
    loss: UserCode | None = Field(None, exclude_if=lambda code: code is None)

    @model_validator(mode="before")
    @classmethod
    def _with_known_defaults(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("dataset") in DATASETS:
            return values | {"data_defaults": default_settings(values["dataset"])}
        return values

    @model_validator(mode="after")
    def _readable_data(self) -> Self:
        if not self.data_defaults:
            raise PydanticKnownError("literal_error", {"expected": " or ".join(DATASETS)})
        data_settings(self.dataset, self.data)
        return self

    @property
    def data_settings(self) -> DataSettings:
        return data_settings(self.dataset, self.data)

    def changed_data(self, values: dict[str, JsonValue]) -> dict[str, JsonValue]:
        """Those of these settings of its data set that are not at their default."""
        defaults = self.data_defaults
        changed = {k: v for k, v in values.items() if k not in defaults or defaults[k] != v}
        code = _augmentation(values)
        return changed | {"augmentation": _named(code)} if code else changed

    @property
    def user_code(self) -> dict[str, UserCode]:
        """All that it runs, by the key that each was given for."""
        own = {"optimiser": self.optimiser, "loss": self.loss}
        own["augmentation"] = _augmentation(self.data)
        return self.model.user_code | {key: code for key, code in own.items() if code}

    def rate(self, epoch: int) -> float:
        """NaN beside a user's optimiser, which does not read it."""
        return math.nan if self.optimiser else self.rates[epoch]

    @property
    def runs_users_code(self) -> bool:
        """In its network or its training, or as its backend."""
        return bool(self.user_code) or self.backend not in BUILT_IN

    @property
    def id(self) -> str:
        return content_hash(self._identity())[:_ID_LENGTH]

    def ids(self, seeds: Iterable[int]) -> dict[int, str]:
        """`with_seed(seed).id` for each, hashing the schedule, which may be long, only once."""
        start, key, end = canonical_json(self._identity() | {"seed": 0}).rpartition(b'"seed":0')
        shared, ids = hashlib.sha256(start + key[:-1]), {}
        for seed in seeds:
            digest = shared.copy()
            digest.update(b"%d%b" % (seed, end))
            ids[seed] = digest.hexdigest()[:_ID_LENGTH]
        return ids

    def _identity(self) -> dict[str, Any]:
        # Defaults stay out, so that adding a setting leaves the stored trials their identity.
        identity = self.model_dump(mode="json", exclude_defaults=True, exclude={"data_defaults"})
        identity["model"]["kind"] = listed(self.model).kind
        identity["model"] |= {part: _named(code) for part, code in self.model.user_code.items()}
        identity |= {key: _named(code) for key, code in self.user_code.items() if key in identity}
        identity["data"] = self.changed_data(self.data)
        return identity

    def with_seed(self, seed: int) -> "Trial":
        return self.model_copy(update={"seed": seed})

    @property
    def step_id(self) -> str:
        """Equal for trials whose steps run the same code on batches as large."""
        identity, keys = self._identity(), ("model", "batch_size", "backend", "optimiser", "loss")
        return content_hash([identity["data"].get("augmentation"), *map(identity.get, keys)])

    def beginning_id(self, steps: int, data: DataIdentity) -> str:
        """Equal for trials that train alike for so long from one seed, however they are scored."""
        epochs = math.ceil(steps / self.steps_per_epoch)
        values = self.data_settings.acting(data, epochs).for_training()
        cut = {
            "seed": 0,
            "steps": steps,
            "data": values.model_dump(mode="json"),
            "rates": self.rates[:epochs],
            "plateau": self.plateau and epochs >= FIRST_ACTIVE_EPOCH,
            "evaluation_steps": (),
        }
        return self.model_copy(update=cut).id


def _augmentation(data: dict[str, JsonValue]) -> UserCode | None:
    value = data.get("augmentation")
    return _USER_CODE.validate_python(value) if isinstance(value, dict) else None


def _named(code: UserCode) -> dict[str, JsonValue]:
    """Its file's name and place are no part of an identity."""
    return {"name": code.name, "sha256": code.sha256}


def make_trial(
    settings: Settings,
    budget: Budget,
    data: DataIdentity,
    backend: str,
    backend_sha256: str | None = None,
) -> Trial:
    """The trial for seed 0: the beginning of the real schedule, up to the budget's stop."""
    training, code = settings.training, settings.training.user_code
    values = data_settings(data.name, settings.data)
    steps_per_epoch = math.ceil(values.epoch_size(data) / training.batch_size)
    schedule = training.epochs * steps_per_epoch
    steps = min(schedule, budget.steps or (budget.epochs or training.epochs) * steps_per_epoch)
    epochs = math.ceil(steps / steps_per_epoch)
    plateau = training.plateau and epochs >= FIRST_ACTIVE_EPOCH

    points = {steps}
    if budget.evaluate == "every-epoch" or plateau:
        points.update(range(steps_per_epoch, steps, steps_per_epoch))
    if values.holdout:
        window, count = min(budget.holdout_window or steps, steps), budget.holdout_points
        points.update(steps - back * window // count for back in range(count))
    return Trial(
        numerics=NUMERICS_VERSION,
        backend=backend,
        backend_sha256=backend_sha256,
        seed=0,
        dataset=data.name,
        data_sha256=data.sha256,
        data=values.acting(data, epochs).model_dump(mode="json"),
        model=settings.model,
        batch_size=training.batch_size,
        steps=steps,
        steps_per_epoch=steps_per_epoch,
        rates=() if "optimiser" in code else tuple(map(training.rate, range(epochs))),
        plateau=plateau,
        evaluation_steps=tuple(sorted(points)),
        optimiser=code.get("optimiser"),
        loss=code.get("loss"),
    )
