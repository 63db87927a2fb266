"""The public Python API. Everything else under `audit` may change between releases."""

import warnings
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from audit.checks.bench.plan_summary import PlanSummary, summarise_plan
from audit.errors import AuditError, InputError, unknown_name
from audit.runner.scheduling.planning import RunOptions
from audit.runner.scheduling.run import RunSummary
from audit.runner.scheduling.run import run as run_trials
from audit.store.evidence import Evidence
from audit.store.locations import default_stores

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["AuditError", "InputError", "load_results", "plan", "report", "run"]

Stores = str | Path | Sequence[str | Path] | None


def run(protocol: str | Path, *, quiet: bool = False, **options: Any) -> RunSummary:
    """Train a protocol's trials, as `audit run` does and with its options.

    A failed trial raises nothing: look at the summary's `failed`.
    """
    return run_trials(_run_options(protocol, options), quiet=quiet)


def plan(protocol: str | Path, **options: Any) -> PlanSummary:
    """What `run` would train, as `audit plan --json` shows it."""
    return summarise_plan(_run_options(protocol, options))


def load_results(stores: Stores = None) -> "pd.DataFrame":
    """The rows of `trials.csv`: one for each arm, seed and selection rule."""
    from audit.analysis.table import trials_table

    evidence = Evidence(_roots(stores))
    table = trials_table(evidence)
    for problem in sorted(evidence.damaged):
        warnings.warn(f"left out: {problem}", stacklevel=2)
    for conflict in evidence.conflicts():
        warnings.warn(f"conflict: {conflict}", stacklevel=2)
    return table


def report(out: str | Path, stores: Stores = None, *, protocol: str | Path | None = None) -> None:
    """Write the report into `out`, as `audit report` does."""
    from audit.report.build import write_report

    roots = _roots(stores, own_first=protocol is not None)
    write_report(roots, Path(out), None if protocol is None else str(protocol))


def _run_options(protocol: str | Path, options: dict[str, Any]) -> RunOptions:
    known = [field.name for field in fields(RunOptions)]
    for name in options:
        if name not in known:
            raise InputError(unknown_name("option", name, known))
    try:
        return TypeAdapter(RunOptions).validate_python({"protocol": protocol, **options})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{first['loc'][0]}={first['input']!r}: {first['msg']}") from None


def _roots(stores: Stores, *, own_first: bool = False) -> list[Path]:
    if stores is None:
        return default_stores(own_first=own_first)
    roots = [Path(stores)] if isinstance(stores, str | Path) else [Path(root) for root in stores]
    for root in roots:
        if not root.is_dir():
            raise InputError(f"there is no store at {root}")
    return roots
