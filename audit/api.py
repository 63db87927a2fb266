"""The public Python API. Everything else under `audit` may change between releases."""

import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from audit import registry
from audit.checks.bench.plan_summary import PlanSummary, summarise_plan
from audit.data.images import UserImages
from audit.errors import AuditError, InputError, unknown_name
from audit.runner.scheduling.planning import RunOptions
from audit.runner.scheduling.run import RunSummary
from audit.runner.scheduling.run import run as run_trials
from audit.store.evidence import Evidence
from audit.store.locations import default_stores
from audit.study.dictionaries import protocol_text
from audit.study.loading import ProtocolSource

if TYPE_CHECKING:
    import pandas as pd
    from _typeshed import DataclassInstance

    from audit.logs.findings import LogFindings

__all__ = [
    "AuditError",
    "InputError",
    "load_curves",
    "load_model",
    "load_predictions",
    "load_results",
    "plan",
    "read_logs",
    "report",
    "run",
]

Protocol = str | Path | Mapping[str, Any]
"""A shipped protocol's name, a file, or what the file would hold."""
Stores = str | Path | Sequence[str | Path] | None
_Options = TypeVar("_Options", bound="DataclassInstance")


def run(protocol: Protocol, *, quiet: bool = False, **options: Any) -> RunSummary:
    """Train a protocol's trials, as `audit run` does and with its options.

    A failed trial raises nothing: look at the summary's `failed`.
    """
    return run_trials(_run_options(protocol, options), quiet=quiet)


def plan(protocol: Protocol, **options: Any) -> PlanSummary:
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


def load_curves(protocol: Protocol, arm: str | None = None, **which: Any) -> "pd.DataFrame":
    """Training loss, and test and validation error in percent, by arm, seed and step.

    Each arm gives its longest trials. `which` narrows that: `seed`, `budget`, `steps`, `backend`,
    `stores`, and `dataset` or `data_dir`.
    """
    from audit.analysis.learning_curves import curves_table

    arms = registry.find_trials(**_query(protocol, arm or "", which))
    _say(note for trials in arms for note in trials.notes)
    return curves_table(arms)


def load_predictions(
    protocol: Protocol,
    arm: str,
    *,
    checkpoint: str | int | None = None,
    view: str | None = None,
    **which: Any,
) -> "pd.DataFrame":
    """A row for each example that one trial was scored on: the lowest seed, unless `seed` says.

    `checkpoint` is a selection rule or a scored step, and by default the one that `load_model`
    takes. `view="validation"` is a holdout's. `which` is as for `load_curves`.
    """
    from audit.analysis.predictions import predictions_table

    query = _query(protocol, arm, which)
    trials = registry.find_trials(**query)[0]
    table, notes = predictions_table(trials, checkpoint, view, query["data_dir"])
    _say([*trials.notes, *notes])
    return table


def load_model(
    protocol: Protocol,
    arm: str,
    *,
    framework: str | None = None,
    run_code: bool = False,
    **which: Any,
) -> Any:
    """One trial's trained network, as a PyTorch module or a Keras model. Imports that framework.

    The code that the protocol names now may run. Any other stored code needs `run_code`.
    `which` is as for `load_curves`, with the lowest seed by default.
    """
    query = _query(protocol, arm, which) | {"run_code": run_code is True}
    model, notes = registry.load_model(framework, **query)
    _say(notes)
    return model


def report(out: str | Path, stores: Stores = None, *, protocol: Protocol | None = None) -> None:
    """Write the report into `out`, as `audit report` does."""
    from audit.report.build import write_report

    roots = _roots(stores, own_first=protocol is not None)
    write_report(roots, Path(out), None if protocol is None else str(_source(protocol)))


def read_logs(
    paths: str | Path | Iterable[str | Path],
    test: str | None = None,
    validation: str | None = None,
    *,
    out: str | Path | None = None,
    **options: Any,
) -> "LogFindings":
    """What `audit logs` finds, with its options. The result's `curves()` is a DataFrame."""
    from audit.logs.findings import Question, analyse_logs

    asked = _checked(Question, {"test": test, "validation": validation, **options})
    given = [paths] if isinstance(paths, str | Path) else paths
    found = analyse_logs([Path(path).expanduser() for path in given], asked)
    _say(found.notes)
    if out is not None:
        from audit.logs.page import write_page

        write_page(found, Path(out))
    return found


def _source(protocol: Protocol) -> ProtocolSource:
    return protocol_text(protocol) if isinstance(protocol, Mapping) else protocol


@dataclass(frozen=True)
class _Which:
    """What tells an arm's stored trials apart."""

    seed: int | None = None
    budget: str | None = None
    steps: int | None = None
    backend: str | None = None
    stores: Stores = None
    dataset: Path | None = None
    data_dir: Path | None = None


def _query(protocol: Protocol, arm: str, options: dict[str, Any]) -> dict[str, Any]:
    which = _checked(_Which, options)
    if which.dataset and which.data_dir:
        raise InputError("give dataset or data_dir, not both")
    return vars(which) | {
        "protocol": _source(protocol),
        "arm": arm,
        "stores": _roots(which.stores, own_first=True),
        "dataset": which.dataset and UserImages.name,
        "data_dir": (place := which.dataset or which.data_dir) and place.absolute(),
    }


def _say(notes: Iterable[str]) -> None:
    sys.stderr.writelines(f"note: {note}\n" for note in dict.fromkeys(notes))


def _run_options(protocol: Protocol, options: dict[str, Any]) -> RunOptions:
    return _checked(RunOptions, {"protocol": _source(protocol), **options})


def _checked(kind: type[_Options], options: dict[str, Any]) -> _Options:
    known = [field.name for field in fields(kind)]
    for name in options:
        if name not in known:
            raise InputError(unknown_name("option", name, known))
    # NumPy's numbers and arrays, and pandas' columns.
    plain = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in options.items()}
    try:
        return TypeAdapter(kind).validate_python(plain)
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
