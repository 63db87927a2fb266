"""What a network's description says without any training: counts and shapes."""

import math
from dataclasses import dataclass
from functools import cache

from audit.analysis.verdicts import ClaimResult, Counts, Judgement
from audit.capsnet.paper import CountClaim
from audit.study.loading import load_protocol
from audit.study.resolution import arm_settings
from audit.study.settings import Settings
from implementations.models import Description
from implementations.parameters import operation_count, trainable_count


@dataclass(frozen=True)
class LayerFacts:
    name: str
    output_shape: tuple[int, ...]
    parameters: int
    operations: int


@dataclass(frozen=True)
class NetworkFacts:
    """Trainable parameters, and operations for one image. The decoder is left out of both."""

    parameters: int
    operations: int
    layers: tuple[LayerFacts, ...]


@cache
def shipped_settings(protocol: str) -> dict[str, Settings]:
    """By arm, for one of the package's own protocols."""
    return arm_settings(load_protocol(protocol))


def network_facts(model: Description) -> NetworkFacts:
    layers = model.classifier_layers()
    each = tuple(
        LayerFacts(x.name, x.output_shape, trainable_count([x]), operation_count([x]))
        for x in layers
    )
    return NetworkFacts(trainable_count(layers), operation_count(layers), each)


def arm_network(protocol: str, arm: str) -> NetworkFacts:
    return network_facts(shipped_settings(protocol)[arm].model)


def prints_as(count: float, printed: int, last_digit: int) -> bool:
    """Whether cutting or rounding `count` to a multiple of `last_digit` gives `printed`."""
    units = count / last_digit
    return printed in (math.floor(units) * last_digit, math.floor(units + 0.5) * last_digit)


def judge_count(claim: CountClaim) -> ClaimResult:
    def of(protocol: str, arm: str) -> int:
        facts = arm_network(protocol, arm)
        return facts.parameters if claim.kind == "parameters" else facts.operations

    def count(arm: str) -> float:
        if (rival := claim.rival) is None:
            return of(claim.protocol, arm)
        share = 100 * of(claim.protocol, arm) / of(rival.protocol, rival.arm)
        return share if rival.figure == "share" else 100 - share

    code, text = count(claim.arm), count(claim.text_arm) if claim.text_arm else None
    fits = prints_as(code, claim.value, claim.last_digit)
    text_fits = None if text is None else prints_as(text, claim.value, claim.last_digit)
    judgement = Judgement("reproduced" if fits else "not reproduced", arm=claim.arm)
    return ClaimResult(claim, judgement, counts=Counts(code, text, text_fits))
