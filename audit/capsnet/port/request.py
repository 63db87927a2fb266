"""Asks for the check of a port, which runs in a process of its own."""

import os

from audit.capsnet.port.findings import PortReport
from audit.runner.workers.process import call_in_child
from audit.schema import Frozen


class Request(Frozen):
    """All but `network` and `roles` are `FILE.py:NAME`."""

    module: str
    network: str | None = None
    loss: str | None = None
    optimiser: str | None = None
    roles: tuple[tuple[str, str], ...] = ()


def examine_in_child(request: Request) -> PortReport:
    environment = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "3"} | os.environ
    environment |= {"CUDA_VISIBLE_DEVICES": "", "OPENBLAS_NUM_THREADS": "1"}
    name, function = f"the check of {request.module}", "audit.capsnet.port.examination:answer"
    return PortReport.model_validate(
        call_in_child(name, function, request.model_dump(), environment)
    )
