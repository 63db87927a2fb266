"""A port's report as the terminal shows it."""

import json

from audit.capsnet.port.findings import PortReport


def lines(report: PortReport) -> list[str]:
    text = [f"{report.module} ({report.framework}) against the authors' {report.network} network"]
    part = None
    for n, difference in enumerate(report.differences, start=1):
        if difference.part != part:
            part = difference.part
            text += [
                "",
                f"Differences in the {part}" if part != "training" else "Differences in training",
            ]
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
        return f"FAILED: {count} difference{'s' * (count > 1)} from the authors' code (at 4b337f5)"
    return "FAILED: not all of the network could be checked"
