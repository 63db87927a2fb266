"""Every check of a port, in the process that has loaded its framework."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from audit.capsnet.port.architecture import check_architecture, check_roles
from audit.capsnet.port.capsules import CapsuleCheck
from audit.capsnet.port.decoder import check_decoder
from audit.capsnet.port.findings import PortFindings, PortReport
from audit.capsnet.port.gradients import check_gradients, check_proportion
from audit.capsnet.port.initial import check_initial_values
from audit.capsnet.port.keras2 import keras2_advice
from audit.capsnet.port.loss import check_loss
from audit.capsnet.port.optimiser import check_optimiser
from audit.capsnet.port.prepared import CallFailedError, PreparedPort
from audit.capsnet.port.side_effects import check_side_effects
from audit.capsnet.port.stem import check_stem
from audit.errors import InputError
from audit.schema import Frozen
from implementations import user_code
from implementations.port import open_port

Function = Callable[..., Any]

_NEVER_CHECKED = (
    "the data, its augmentation, the batch size, the epochs and the choice of checkpoint",
    "what the training loop or a callback adds, such as a penalty, a schedule, or the clipping, "
    "accumulation or averaging of updates",
    "what depends on state outside the model, such as a global count of steps",
    "a hand-written gradient in the loss, in the decoder or of a single tensor",
    "constants that move a stage by less than 1e-4 of its largest value, such as a squash's ε",
)


class Request(Frozen):
    """All but `network` and `roles` are `FILE.py:NAME`."""

    module: str
    network: str | None = None
    loss: str | None = None
    optimiser: str | None = None
    roles: tuple[tuple[str, str], ...] = ()


def answer(**request: Any) -> dict[str, Any]:
    """What `audit crosscheck --module` calls, in a process of its own."""
    return examine(Request(**request)).model_dump(mode="json")


def examine(request: Request) -> PortReport:
    """Whatever fails in the user's files, as they load or later, is theirs to mend."""
    try:
        return _load_and_check(request)
    except InputError as error:
        if advice := keras2_advice(error.__cause__):
            raise InputError("\n".join([str(error), "", *advice])) from error
        raise


def _load_and_check(request: Request) -> PortReport:
    files, loaded = [], {}
    for option in ("module", "loss", "optimiser"):
        if (reference := getattr(request, option)) is not None:
            try:
                file, name = user_code.parse_reference(reference)
                loaded[option] = user_code.load(file, name)
            except user_code.UserCodeError as error:
                raise InputError(f"--{option}: {error}") from error
            files.append(file)
    try:
        return check(request, loaded["module"], loaded.get("loss"), loaded.get("optimiser"))
    except user_code.UserCodeError as error:
        raise InputError(str(error)) from error
    except CallFailedError as error:
        cause = error.__cause__ or error
        shown = _explanation(cause, files) or f"{type(cause).__name__}: {cause}"
        raise InputError(f"{shown}\n{error}") from error
    except (Exception, SystemExit) as error:
        if (explained := _explanation(error, files)) is None:
            raise
        raise InputError(explained) from error


def check(
    request: Request, make: Function, loss: Function | None, optimiser: Function | None
) -> PortReport:
    with np.errstate(all="ignore"):
        subject = PreparedPort(open_port(make), request.network, dict(request.roles), optimiser)
        findings = PortFindings(subject.network)
        if comparable := check_architecture(subject, findings):
            _check_network(subject, findings)
            check_initial_values(subject, findings)
        check_loss(subject, loss, findings)
        check_optimiser(subject, findings)
        check_side_effects(subject, findings)
    findings.not_checked += _NEVER_CHECKED
    tensors = subject.roles.tensors if comparable else {}
    return findings.report(request.module, subject.port.framework, tensors)


def _check_network(subject: PreparedPort, findings: PortFindings) -> None:
    check_roles(subject, findings)
    check_stem(subject, findings)
    inferred = CapsuleCheck(subject.inference, subject.authors, findings)
    if findings.complete:
        findings.checked.append("the primary capsules, the routing and both squashes")
    again = PortFindings(subject.network)
    trained = CapsuleCheck(subject.training, subject.authors, again)
    for key, found in again.found.items():
        if key not in findings.found:
            found.stages = [f"{stage}, in training" for stage in found.stages]
            found.setting = None
            findings.found[key] = found
    random = [step for step in subject.training.flow.steps if step.kind == "random"]
    if random:
        text = "random numbers are drawn, as by dropout; the code draws none"
        findings.differs("in training", text, "stem", random)
    repeatable = trained.head is not None and not random
    call, capsules = (subject.training, trained) if repeatable else (subject.inference, inferred)
    check_gradients(subject, call, capsules, findings)
    if not random:
        check_proportion(subject, subject.training, findings)
    check_decoder(subject, trained.v, inferred.v, findings)


def _explanation(error: BaseException, files: list[Path]) -> str | None:
    return next(filter(None, (user_code.explanation(error, file) for file in files)), None)
