"""The model descriptions to check, derived from the shipped protocols."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from audit.errors import InputError, unknown_name
from audit.study.arms import level_patches
from audit.study.loading import ProtocolFile, load_protocol, shipped_protocols
from audit.study.patching import resolve_settings
from audit.study.resolution import arm_settings
from implementations.models import NETWORKS, Description, closest_network


@dataclass(frozen=True)
class Case:
    network: str
    variant: str | None
    """A level as `axis=level`, or an arm. None for the network as the authors' code has it."""
    dataset: str
    description: Description

    @property
    def name(self) -> str:
        return f"{self.network}/{self.variant}" if self.variant else self.network


def all_cases() -> list[Case]:
    """One for each distinct description: those of the axes' levels, then those of the arms."""
    files = [load_protocol(name) for name in shipped_protocols()]
    cases: dict[Description, Case] = {}
    for descriptions in (level_descriptions, _arm_descriptions):
        for file in files:
            for label, description in descriptions(file):
                network = closest_network(description)
                variant = None if description == NETWORKS[network] else label
                if any((c.network, c.variant) == (network, variant) for c in cases.values()):
                    variant = f"{file.source}/{label}"
                case = Case(network, variant, file.protocol.dataset, description)
                cases.setdefault(description, case)
    order = list(NETWORKS)
    return sorted(cases.values(), key=lambda c: (order.index(c.network), c.variant is not None))


def select_cases(networks: Sequence[str] = (), names: Sequence[str] = ()) -> list[Case]:
    """The cases of these networks and those with these names; with neither, all of them."""
    cases = all_cases()
    networks, names = [n.lower() for n in networks], [n.lower() for n in names]
    for what, asked, known in (
        ("network", networks, list(NETWORKS)),
        ("case", names, [case.name for case in cases]),
    ):
        for name in asked:
            if name not in known:
                raise InputError(f"--{what}: {unknown_name(what, name, known)}")
    return [c for c in cases if c.network in networks or c.name in names] or cases


def level_descriptions(file: ProtocolFile) -> Iterator[tuple[str, Description]]:
    """Each level that touches the model, whether or not an arm uses it."""
    protocol = file.protocol
    for axis_name, axis in protocol.axes.items():
        for name, level in axis.levels.items():
            if level.model or level.network:
                levels = level_patches(file, {**level.needs, axis_name: name})
                patches = [(file.source, protocol.settings), *levels]
                settings = resolve_settings(protocol.dataset, patches, file.source)
                yield f"{axis_name}={name}", settings.model


def _arm_descriptions(file: ProtocolFile) -> Iterator[tuple[str, Description]]:
    return ((name, settings.model) for name, settings in arm_settings(file).items())
