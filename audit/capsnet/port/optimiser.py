"""A port's optimiser and its schedule, against the authors' Adam."""

import math
from collections.abc import Sequence

import numpy as np

from audit.capsnet.port.findings import PortFindings, Setting, number
from audit.capsnet.port.prepared import PreparedPort
from audit.study.settings import Training

_ADAM = {"β₁": 0.9, "β₂": 0.999, "ε": 1e-7}
_EXAMPLES = {"mnist": 60_000, "smallnorb": 24_300, "multimnist": 600_000}
_AUTHORS = Training()


def check_optimiser(subject: PreparedPort, findings: PortFindings) -> None:
    def differs(text: str, topic: str = "compile", setting: Setting | None = None) -> None:
        findings.differs("optimiser", text, topic, part="training", setting=setting)

    steps = math.ceil(_EXAMPLES[subject.network] / _AUTHORS.batch_size)
    optimiser = subject.port.optimiser(subject.optimiser, _AUTHORS.epochs, steps)
    if optimiser is None:
        findings.not_checked.append(
            "the optimiser and its schedule: give them with --optimiser FILE.py:NAME"
        )
        return
    findings.checked.append("the optimiser's settings")
    findings.not_checked += optimiser.unchecked
    if subject.optimiser and subject.port.optimiser(None, 1, steps):
        findings.not_checked.append("the compiled optimiser, as --optimiser takes its place")
    if optimiser.adam:
        for (name, wanted), found in zip(_ADAM.items(), optimiser.adam, strict=True):
            if not math.isclose(found, wanted, rel_tol=1e-6):
                text = f"Adam's {name} is {number(found, 6)}; the code has Keras's default, "
                differs(text + number(wanted))
        if optimiser.corrects_epsilon:
            findings.notes.append(
                "PyTorch's Adam adds ε after the bias correction, and Keras's before it; "
                "they agree when `eps` is 1e-7 / √(1 − β₂ᵗ) at step t"
            )
    else:
        differs(f"it is {optimiser.name}, not the framework's Adam; the code has Keras's Adam")
    for option, value in optimiser.extras.items():
        differs(f"{option} is {value}; the code has no such option on")
    if optimiser.left_out:
        differs(f"it is not given {', '.join(optimiser.left_out)}; the code trains every tensor")
    if optimiser.rate is None:
        findings.not_checked.append(f"the rates and options of the optimisers in {optimiser.name}")
        return
    if not math.isclose(optimiser.rate, _AUTHORS.learning_rate, rel_tol=1e-5):
        rate = number(optimiser.rate)
        text = f"the learning rate starts at {rate}; the code has {number(_AUTHORS.learning_rate)}"
        differs(text, "rate", ("training.learning_rate", float(rate)))
    if optimiser.rates is None:
        findings.not_checked.append(
            "the learning rate's decay: have --optimiser return a scheduler beside the optimiser"
        )
        return
    findings.checked.append("the learning rate in each of 150 epochs")
    if not optimiser.steady:
        differs("the rate changes within an epoch; the code's changes between them", "schedule")
    for text, setting in _schedule_differences(optimiser.rates):
        differs(text, "schedule", setting)


def _schedule_differences(rates: Sequence[float]) -> list[tuple[str, Setting | None]]:
    decay = round(rates[1] / rates[0], 4) if rates[0] > 0 else 1.0
    unfloored = rates[0] * decay ** np.arange(len(rates))
    floor = float(number(rates[-1])) if rates[-1] > 1.02 * unfloored[-1] else 0.0
    code = f"× {_AUTHORS.lr_decay} an epoch"
    if not (0 < decay <= 1 and np.allclose(rates, np.maximum(unfloored, floor), 1e-2, atol=0)):
        return [(f"the rate does not fall by one factor each epoch; the code's is {code}", None)]
    found: list[tuple[str, Setting | None]] = []
    if decay != _AUTHORS.lr_decay:
        text = f"the rate falls by × {decay:g} an epoch; the code has {code}"
        found.append((text, ("training.lr_decay", decay)))
    if floor != _AUTHORS.lr_floor and (floor or unfloored[-1] < _AUTHORS.lr_floor):
        text = f"the rate has {f'a floor of {number(floor)}' if floor else 'no floor'}"
        wanted = number(_AUTHORS.lr_floor)
        found.append((f"{text}; the code's floor is {wanted}", ("training.lr_floor", floor)))
    return found
