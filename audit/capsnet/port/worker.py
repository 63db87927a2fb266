"""Runs a port in a process of its own, where it may print, read `sys.argv` or crash."""

import json
import os
import subprocess
import sys

from audit.capsnet.port.findings import PortReport
from audit.capsnet.port.request import Request
from audit.errors import AuditError, InputError
from audit.runner.workers.process import child_environment

_LOG_LINES = 20


def examine_apart(request: Request) -> PortReport:
    environment = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "3"} | child_environment()
    result = subprocess.run(
        # -P: a user's own `audit` folder must not shadow the package.
        [sys.executable, "-P", "-m", __name__],
        input=request.model_dump_json().encode(),
        capture_output=True,
        env=environment | {"CUDA_VISIBLE_DEVICES": "", "OPENBLAS_NUM_THREADS": "1"},
    )
    if not result.stdout:
        code = result.returncode
        cause = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        log = result.stderr.decode(errors="replace").splitlines()[-_LOG_LINES:]
        raise AuditError("\n".join([f"the check of {request.module} {cause}", *log]))
    reply = json.loads(result.stdout)
    if "bad_input" in reply:
        raise InputError(reply["bad_input"])
    return PortReport.model_validate(reply)


def main() -> None:
    from audit.capsnet.port.examination import examine

    request = Request.model_validate_json(sys.stdin.buffer.read())
    # Whatever the port prints must not land in the reply.
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)
        try:
            json.dump(examine(request).model_dump(mode="json"), replies)
        except InputError as error:
            json.dump({"bad_input": str(error)}, replies)


if __name__ == "__main__":
    main()
