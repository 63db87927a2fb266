"""Whether a change alters a training before it stops, and if not, when it would."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from audit.data.interface import DataIdentity
from audit.errors import InputError
from audit.study.patching import data_settings
from audit.study.plateau import FIRST_ACTIVE_EPOCH
from audit.study.settings import Settings
from audit.study.study import Factor, Study
from audit.study.trial import make_trial


def first_active_epoch(settings: Settings, baseline: Settings, data: DataIdentity) -> int | None:
    """The first epoch in which two arms that begin alike can train differently."""
    own, other = settings.training, baseline.training
    own_data, other_data = (data_settings(data.name, s.data) for s in (settings, baseline))
    if own == other and own_data == other_data:
        return None
    shared_epochs = min(own.epochs, other.epochs)
    for epoch in range(1, shared_epochs + 1):
        if (
            own.rate(epoch - 1) != other.rate(epoch - 1)
            or (own.plateau != other.plateau and epoch >= FIRST_ACTIVE_EPOCH)
            or own_data.acting(data, epoch) != other_data.acting(data, epoch)
        ):
            return epoch
    return shared_epochs + 1 if own.epochs != other.epochs else None


def acting_factor(
    study: Study, axis: str, level: str, settings_at: Callable[[Mapping[str, str]], Settings]
) -> Factor:
    """Switches it in each row. `settings_at` takes the levels of a row."""

    def reading(settings: Settings) -> object:
        trial = make_trial(settings, study.budget, study.data, study.backend)
        return trial, settings.analysis.view, settings.analysis.metric

    code = study.axes[axis].code
    low, idle = study.arms[study.reference].levels.get(axis, code), []
    for arm in study.arms.values():
        other = low if arm.levels.get(axis, code) == level else level
        # A combination that cannot be built is not the row's, and no row needs it.
        with suppress(InputError):
            if reading(switched := settings_at(arm.levels | {axis: other})) == reading(
                arm.settings
            ):
                idle.append(first_active_epoch(arm.settings, switched, study.data))
    acting = len(study.arms) - len(idle)
    return Factor(
        reference_level=low,
        level=level,
        acting_rows=acting,
        first_acts_at_epoch=None if acting else min(filter(None, idle), default=None),
    )
