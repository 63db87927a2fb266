"""What was found, and which of our switches says the same."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import JsonValue

from audit.capsnet.port.citations import citations
from audit.counts import first_few
from audit.schema import Frozen
from audit.study.loading import load_axes
from implementations.port import TracedStep

Part = Literal["network", "initial values", "training"]
Setting = tuple[str, JsonValue]

# A setting acts on so many stages at once, so it describes a port only if all of them have it.
_STAGES_OF = {
    "model.norm_order": 4,
    "model.activation": 4,
    "model.normalisation": 4,
    "model.squash": 2,
}


class Difference(Frozen):
    message: str
    part: Part
    stages: tuple[str, ...]
    where: tuple[str, ...]
    """In the authors' code."""
    port_lines: tuple[str, ...]
    switch: str | None
    """The axis that this is a level of, if any."""
    settings: dict[str, JsonValue]
    """What a protocol sets to train with this difference. Empty if nothing does."""


class PortReport(Frozen):
    passed: bool
    module: str
    framework: str
    network: str
    differences: tuple[Difference, ...]
    reproduced: bool
    """Whether every stage was compared, and the settings cover each difference in the network."""
    switches: dict[str, str]
    settings: dict[str, JsonValue]
    notes: tuple[str, ...]
    """Differences too slight to fail for, which come with the framework's stock layers."""
    checked: tuple[str, ...]
    not_checked: tuple[str, ...]
    tensors: dict[str, tuple[str, ...]]
    """The port's tensors, by our names for their roles."""


@dataclass
class Finding:
    """A `Difference` while its stages are still being gathered."""

    part: Part
    setting: Setting | None
    stages: list[str] = field(default_factory=list)
    steps: list[TracedStep] = field(default_factory=list)

    @property
    def settings(self) -> dict[str, JsonValue]:
        if self.setting and len(set(self.stages)) == _STAGES_OF.get(self.setting[0], 1):
            return dict([self.setting])
        return {}


class PortFindings:
    """The same words about several stages make one difference."""

    def __init__(self, network: str) -> None:
        self.network = network
        self.found: dict[tuple[str, str], Finding] = {}
        self.notes: list[str] = []
        self.checked: list[str] = []
        self.not_checked: list[str] = []
        self.complete = True

    def differs(
        self,
        stage: str,
        text: str,
        topic: str,
        steps: Sequence[TracedStep] = (),
        *,
        part: Part = "network",
        setting: Setting | None = None,
    ) -> None:
        """`topic` is a key of `citations`, and `steps` are where the port does it."""
        found = self.found.setdefault((text, topic), Finding(part, setting))
        found.stages.append(stage)
        found.steps += steps

    def unexplained(
        self, stage: str, expected: str, topic: str, steps: Sequence[TracedStep]
    ) -> None:
        done = dict.fromkeys(s.operation for s in steps if s.kind != "layout")
        doing = f"; the port's operations there are {', '.join(done)}" if done else ""
        text = f"differs in a way that no switch reproduces: the code has {expected}{doing}"
        self.differs(stage, text, topic, steps)

    def gave_up(self, what: str) -> None:
        """A part of the classifier could not be compared, so the port cannot pass."""
        self.complete = False
        self.not_checked.append(what)

    def report(
        self, module: str, framework: str, tensors: dict[str, tuple[str, ...]]
    ) -> PortReport:
        axes = load_axes(self.network).axes
        settings = dict(item for f in self.found.values() for item in f.settings.items())
        levels = {
            (axis, level): {".".join(keys): value for keys, value in patch.values().items()}
            for axis in axes
            for level, patch in axes[axis].levels.items()
        }
        differences = []
        for (text, topic), found in self.found.items():
            switch = next(
                (a for (a, _), sets in levels.items() if found.setting in [*sets.items()]), None
            )
            where = (axes[switch].where if switch else ()) or (citations(self.network)[topic],)
            stages = tuple(dict.fromkeys(found.stages))
            named = f" (`{switch}`)" if switch else ""
            differences.append(
                Difference(
                    message=f"{joined(stages)}: {text}{named}, at {', '.join(where)}",
                    part=found.part,
                    stages=stages,
                    where=where,
                    port_lines=tuple(_line_ranges(found.steps)),
                    switch=switch,
                    settings=found.settings,
                )
            )
        differences.sort(key=lambda d: ("network", "initial values", "training").index(d.part))
        return PortReport(
            passed=self.complete and not differences,
            module=module,
            framework=framework,
            network=self.network,
            differences=tuple(differences),
            reproduced=self.complete
            and all(d.settings for d in differences if d.part == "network"),
            switches={
                axis: level
                for (axis, level), sets in sorted(levels.items(), key=lambda item: len(item[1]))
                if sets and all(setting in settings.items() for setting in sets.items())
            },
            settings=settings,
            notes=tuple(dict.fromkeys(self.notes)),
            checked=tuple(dict.fromkeys(self.checked)),
            not_checked=tuple(dict.fromkeys(self.not_checked)),
            tensors=tensors,
        )


def number(value: float, digits: int = 3) -> str:
    """As people write hyperparameters: 0.392, 1e-3."""
    value += 0.0  # Never −0.
    if 0 < abs(value) < 0.00995:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        return f"{float(mantissa):g}e{int(exponent)}"
    return f"{float(f'{value:.{digits}g}'):g}"


def some_of(names: Sequence[str]) -> str:
    return first_few(list(dict.fromkeys(names)), 4)


def joined(stages: Sequence[str]) -> str:
    """`stem.block1, stem.block2, stem.block3` as `stem.block1–3`."""
    numbers: dict[tuple[str, str], list[str]] = {}
    for stage in stages:
        if numbered := re.fullmatch(r"((?:stem|decoder)\.[a-z]+)(\d)(.*)", stage):
            numbers.setdefault((numbered[1], numbered[3]), []).append(numbered[2])
        else:
            numbers[stage, ""] = [""]
    return ", ".join(
        before + n + after
        for (before, after), ns in numbers.items()
        for n in ([f"{ns[0]}–{ns[-1]}"] if len(ns) > 1 and "".join(ns) in "123456789" else ns)
    )


def _line_ranges(steps: Iterable[TracedStep]) -> list[str]:
    lines: dict[str, set[int]] = {}
    for step in steps:
        if step.line and step.kind != "layout":
            lines.setdefault(step.line[0], set()).add(step.line[1])
    ranges = []
    for file, numbers in lines.items():
        path = Path(file)
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        for first in sorted(n for n in numbers if n - 1 not in numbers):
            last = min(n for n in numbers if n >= first and n + 1 not in numbers)
            ranges.append(f"{shown}:{first}" + (f"-{last}" if last > first else ""))
    return ranges
