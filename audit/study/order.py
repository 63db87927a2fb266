"""An order of work: which arms are trained, one after another, and when each stops."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from audit.schema import Frozen
from audit.study import limits
from audit.study.loading import load_protocol, read_toml, shipped_protocols, shipped_toml
from audit.study.protocol import Budget, Name
from audit.study.validation import dotted, validated

REGISTERED = "campaign/order.toml"


class OrderStep(Frozen):
    protocol: str
    """A shipped protocol, or a file relative to the order's folder."""
    arm: Name | None = None
    """Without one, the protocol's whole design is trained, and there is no other stop."""
    seeds: int | None = Field(None, ge=1, le=limits.TRIALS)
    """So many seeds, from 0 …"""
    until_claim: Name | None = None
    """… or look after look, until this error rate is decided …"""
    until_effect: bool = False
    """… or until the arm's effect has a direction or a size."""

    @model_validator(mode="after")
    def _one_stop(self) -> Self:
        stops = [bool(self.seeds), bool(self.until_claim), self.until_effect].count(True)
        if self.arm is None and stops:
            raise ValueError("name the arm; for a design, give the protocol alone")
        if self.arm is not None and stops != 1:
            raise ValueError("give one of seeds, until_claim and until_effect")
        return self


class Order(Frozen):
    budget: Name = "paper"
    backend: Name = "torch"
    steps: tuple[OrderStep, ...] = Field(min_length=1)


def load_order(path: Path | None = None) -> Order:
    """The registered order, or the one in a file."""
    raw = shipped_toml(REGISTERED) if path is None else read_toml(path)
    order = validated(Order, raw, lambda keys: f"{path or REGISTERED}: {dotted(keys)}")
    if path is None:
        return order
    steps = tuple(
        step
        if step.protocol.lower() in shipped_protocols()
        else step.model_copy(update={"protocol": str(path.parent / step.protocol)})
        for step in order.steps
    )
    return order.model_copy(update={"steps": steps})


def registered_budget() -> Budget:
    """That of the registered order's first step."""
    order = load_order()
    return load_protocol(order.steps[0].protocol).protocol.budgets[order.budget]
