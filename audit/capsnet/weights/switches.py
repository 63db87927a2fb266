"""Switches the protocols' axes on weights that are already trained."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from audit.capsnet.weights.formats.named_tensors import first_misfit
from audit.capsnet.weights.reading import Weights
from audit.errors import InputError, unknown_name
from audit.study.loading import load_axes, load_protocol, merged, shipped_protocols
from audit.study.patching import resolve_settings
from audit.study.protocol import Axis, Level
from audit.study.settings import Settings
from audit.study.validation import validated
from implementations.models import NETWORKS, closest_network

Setting = tuple[str, str]
"""A section of the settings, and a key in it."""

_TRAINING_ONLY = {
    *(("model", key) for key in ("decoder_mask", "stop_gradient")),
    *(("data", key) for key in ("augmentation", "holdout", "pairs", "shuffle")),
    *(("analysis", key) for key in ("ensemble", "selection")),
}


def parse_switches(texts: Iterable[str]) -> dict[str, str]:
    switches: dict[str, str] = {}
    for text in texts:
        axis, _, level = (part.strip() for part in text.lower().partition("="))
        if not axis or not level:
            raise InputError(f"--set: expected AXIS=LEVEL, such as coupling=uniform, not {text!r}")
        if switches.setdefault(axis, level) != level:
            raise InputError(f"--set: {axis} is set to both {switches[axis]} and {level}")
    return switches


def switch(weights: Weights, switches: Mapping[str, str]) -> tuple[Settings, dict[str, str]]:
    """The settings to run under, and those of the switches that changed anything."""
    axes = _axes(weights.dataset)
    settings = _with_own_view(weights.settings, axes)
    acted = {}
    for name, level in sorted(switches.items()):
        place = f"--set {name}={level}"
        if name not in axes:
            switchable = [known for known, axis in axes.items() if _settings_of(axis)]
            raise InputError(f"{place}: {unknown_name('axis', name, switchable)}")
        try:
            changed = _at_level(settings, weights.dataset, axes[name], level)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        if problem := first_misfit(changed.model, weights.arrays):
            raise InputError(f"{place}: this level needs weights trained for it: {problem}")
        if changed != settings:
            settings, acted[name] = changed, level
    return settings, acted


def _axes(dataset: str) -> dict[str, Axis]:
    protocols = (load_protocol(name).protocol for name in shipped_protocols())
    own = (p.axes.items() for p in protocols if p.dataset == dataset)
    return load_axes(dataset).axes | {name: axis for axes in own for name, axis in axes}


def _changes(level: Level) -> dict[Setting, Any]:
    """What the level sets, as far as that acts after training."""
    return {
        (section, key): value
        for section in ("model", "data", "analysis")
        for key, value in getattr(level, section).items()
        if (section, key) not in _TRAINING_ONLY
    }


def _settings_of(axis: Axis) -> set[Setting]:
    return {setting for level in axis.levels.values() for setting in _changes(level)}


def _with_own_view(settings: Settings, axes: Mapping[str, Axis]) -> Settings:
    """A trial does not say which test view its arm is quoted on, but its data settings do."""
    for level in (level for axis in axes.values() for level in axis.levels.values()):
        if "view" in level.analysis and level.data and level.data.items() <= settings.data.items():
            analysis = settings.analysis.model_copy(update={"view": level.analysis["view"]})
            settings = settings.model_copy(update={"analysis": analysis})
    return settings


def _at_level(settings: Settings, dataset: str, axis: Axis, level: str) -> Settings:
    if level not in axis.levels:
        raise InputError(unknown_name("level", level, axis.levels))
    if not (touched := _settings_of(axis)):
        raise InputError("this axis acts in training or selection, not on trained weights")
    raw, authors = settings.model_dump(), resolve_settings(dataset, [], dataset).model_dump()
    if settings.model.kind != authors["model"]["kind"]:
        authors["model"] = asdict(NETWORKS[closest_network(settings.model)])
    changes = _changes(axis.levels[level])
    for section, key in touched:
        if key not in raw[section]:
            raise InputError(f"{settings.model.kind} has no such axis")
        # A level is a change to the authors' settings, and the weights may have had another.
        raw[section][key] = authors[section][key]
        if (section, key) in changes:
            raw[section] = merged(raw[section], {key: changes[section, key]})
    return validated(Settings, raw, lambda keys: str(keys[-1]))
