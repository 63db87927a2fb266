"""Applies patches to a data set's own settings, or to plain ones, and checks the result."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields

from audit.data.interface import DataIdentity, DataSettings
from audit.data.registry import DATASETS
from audit.errors import InputError, unknown_name
from audit.study.loading import PLAIN, Raw, load_axes, merged
from audit.study.protocol import SECTIONS, Patch
from audit.study.references import PARTS, is_reference
from audit.study.settings import RATE_KEYS, Settings
from audit.study.validation import Keys, dotted, validated
from implementations.models import NETWORKS, Description, UserNetworkDescription, listed
from implementations.models.base import CapsuleNetwork
from implementations.models.fitting import fitted
from implementations.user_code import UserCode

PlacedPatch = tuple[str, Patch]
"""A patch, after the place in a file where it was written."""

# The task, the decoder and the loss: all that is left to set around a network of the user's own.
_AROUND_NETWORK = {f.name for f in fields(CapsuleNetwork)} - {
    "primary_dimension",
    "class_dimension",
}


def data_settings(dataset: str, values: Raw) -> DataSettings:
    """Of a data set that this release lacks, the settings that all share."""
    if dataset not in DATASETS:
        return DataSettings(**{k: v for k, v in values.items() if k in DataSettings.model_fields})
    settings: DataSettings = DATASETS[dataset].settings_type.model_validate(values)
    return settings


def resolve_settings(
    dataset: str,
    patches: Sequence[PlacedPatch],
    owner: str,
    code: Mapping[str, UserCode] | None = None,
    on: DataIdentity | None = None,
    *,
    plain: bool = False,
) -> Settings:
    """Later patches win. A problem that no single patch caused is put down to `owner`.

    `code` holds what each `FILE.py:NAME` among them names.
    """
    code = code or {}
    own = load_axes(PLAIN if plain else dataset).settings
    network = own_network = NETWORKS[str(own.network)]
    raw = own.model_dump(include=set(SECTIONS))
    for origin, patch in patches:
        raw = merged(raw, patch.model_dump(include=set(SECTIONS)))
        if "kind" in patch.model:
            raise InputError(f"{origin}.model.kind: choose a network with the key 'network'")
        if is_reference(patch.network):
            network = _user_network(code[patch.network], own_network)
        elif patch.network is not None:
            if patch.network not in NETWORKS:
                problem = unknown_name("network", patch.network, [*NETWORKS, "FILE.py:NAME"])
                raise InputError(f"{origin}.network: {problem}")
            network = NETWORKS[patch.network]

    if isinstance(network, UserNetworkDescription):
        _check_model_keys_act(patches, network)
        raw["model"] = {key: value for key, value in raw["model"].items() if key in _AROUND_NETWORK}
    for section, key in PARTS:
        if is_reference(value := raw[section].get(key)):
            raw[section][key] = asdict(code[value])
    if isinstance(raw["training"].get("optimiser"), dict):
        _check_no_rate_is_set(patches)
        raw["training"] = {k: v for k, v in raw["training"].items() if k not in RATE_KEYS}

    def place(keys: Keys) -> str:
        setters = [origin for origin, patch in patches if _sets(patch, keys)]
        return f"{setters[-1] if setters else owner}.{dotted(keys)}"

    data = validated(DATASETS[dataset].settings_type, raw["data"], lambda k: place(("data", *k)))
    fit = fitted(network, on.image_shape, len(on.class_names)) if on and on.image_shape else {}
    raw |= {
        "model": merged(merged(asdict(listed(network)), fit), raw["model"]),
        "data": data.model_dump(mode="json"),
    }
    settings = validated(Settings, raw, place)

    for field in ("image_side", "image_channels", "classes", "objects"):
        has, needs = getattr(settings.model, field), fit.get(field, getattr(own_network, field))
        if has != needs:
            raise InputError(f"{place(('model', field))}: {dataset} needs {needs}, not {has}")
    uses_validation = {
        ("training", "plateau"): settings.training.plateau,
        ("analysis", "selection"): settings.analysis.selection == "best-validation",
        ("analysis", "ensemble"): settings.analysis.ensemble == "validation",
    }
    for keys, used in uses_validation.items():
        if used and not data.holdout:
            raise InputError(f'{place(keys)}: needs validation data; add levels.holdout = "on"')
    return settings


def _user_network(code: UserCode, ours: Description) -> UserNetworkDescription:
    return UserNetworkDescription(network=code, **{k: getattr(ours, k) for k in _AROUND_NETWORK})


def _check_model_keys_act(patches: Sequence[PlacedPatch], network: UserNetworkDescription) -> None:
    """What `settings` says of our networks is for the other arms. In this arm it is a slip."""
    for origin, patch in patches:
        shared = origin.endswith(": settings") and patch.network is None
        for key in () if shared else sorted(patch.model.keys() - _AROUND_NETWORK):
            raise InputError(f"{origin}.model.{key}: does not act on {network.network}; remove it")


def _check_no_rate_is_set(patches: Sequence[PlacedPatch]) -> None:
    optimiser = [p.training["optimiser"] for _, p in patches if "optimiser" in p.training][-1]
    for origin, patch in patches:
        for key in filter(patch.training.__contains__, RATE_KEYS):
            raise InputError(
                f"{origin}.training.{key}: does not act on the optimiser {optimiser}, whose own "
                "rate holds; set the rate and its schedule there, and remove this key"
            )


def _sets(patch: Patch, keys: Keys) -> bool:
    """Whether it sets the value at `keys`, or one inside it or around it."""
    return any(own[: len(keys)] == tuple(keys[: len(own)]) for own in patch.values())
