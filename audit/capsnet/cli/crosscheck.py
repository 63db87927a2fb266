"""`audit crosscheck --module`: checks a user's port, and prints the report."""

import json
import os

import click

from audit.capsnet.port.findings import PortReport
from audit.counts import counted
from audit.runner.workers.process import call_in_child


def check_port(
    module: str,
    networks: tuple[str, ...],
    loss: str | None,
    optimiser: str | None,
    roles: tuple[str, ...],
    as_json: bool,
) -> None:
    pairs = [role.partition("=") for role in roles]
    if not all(tensor for _, _, tensor in pairs):
        raise click.UsageError("--role takes ROLE=TENSOR, such as routing.weights=caps.W")
    request = {
        "module": module,
        "network": networks[0].lower() if networks else None,
        "loss": loss,
        "optimiser": optimiser,
        "roles": [(role.strip(), tensor.strip()) for role, _, tensor in pairs],
    }
    environment = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "3"} | os.environ
    environment |= {"CUDA_VISIBLE_DEVICES": "", "OPENBLAS_NUM_THREADS": "1"}
    name, function = f"the check of {module}", "audit.capsnet.port.examination:answer"
    report = PortReport.model_validate(call_in_child(name, function, request, environment))
    click.echo(report.model_dump_json(indent=2) if as_json else "\n".join(lines(report)))
    if not report.passed:
        raise SystemExit(1)


def lines(report: PortReport) -> list[str]:
    text = [f"{report.module} ({report.framework}) against the authors' {report.network} network"]
    part = None
    for n, difference in enumerate(report.differences, start=1):
        if difference.part != part:
            part = difference.part
            text += ["", f"Differences in {part if part == 'training' else f'the {part}'}"]
        text.append(f"{n:3}. {difference.message}")
        if difference.port_lines:
            text.append(f"     yours: {_by_file(difference.port_lines)}")
    for title, items in (
        (_reproduction(report), [f"{k} = {json.dumps(v)}" for k, v in report.settings.items()]),
        ("Too slight to fail for", report.notes),
        ("Checked", report.checked),
        ("Not checked", report.not_checked),
    ):
        if items:
            text += ["", title, *(f"  {item}" for item in items)]
    return [*text, "", _verdict(report)]


def _by_file(places: tuple[str, ...]) -> str:
    files: dict[str, list[str]] = {}
    for place in places:
        file, _, numbers = place.rpartition(":")
        files.setdefault(file, []).append(numbers)
    return "; ".join(f"{file}:{','.join(numbers)}" for file, numbers in files.items())


def _reproduction(report: PortReport) -> str:
    numbered = enumerate(report.differences, start=1)
    left = [str(n) for n, d in numbered if d.part == "network" and not d.settings]
    if report.reproduced:
        return "In a protocol's arm, these settings reproduce the port's network"
    but = f"; none copies {', '.join(left)}" if left else ""
    return f"In a protocol's arm, these settings copy the port in part{but}"


def _verdict(report: PortReport) -> str:
    if report.passed:
        return "passed: nothing that was checked differs from the authors' code"
    if count := len(report.differences):
        return f"FAILED: {counted(count, 'difference')} from the authors' code (at 4b337f5)"
    return "FAILED: not all of the network could be checked"
