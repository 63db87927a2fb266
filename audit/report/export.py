"""The report's numbers for programs and spreadsheets: results.json and trials.csv."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache

from pydantic import BaseModel, JsonValue

from audit.analysis.findings import Findings, StudyFindings
from audit.analysis.replications import reused
from audit.analysis.results import ArmResults
from audit.analysis.table import table_of
from audit.report import commands
from audit.report.as_tables import spreadsheet_text
from audit.stats.estimators import Estimate

RESULTS_FORMAT = 1

# Few enough that the last bits of a platform's mathematical library do not show.
_SIGNIFICANT_DIGITS = 8


def results_json(sections: Mapping[str, object], files: Sequence[str]) -> str:
    content = {"format": RESULTS_FORMAT, **sections, "files": files}
    return json.dumps(_plain(content), indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def trials_csv(findings: Findings) -> str:
    """A text that a spreadsheet would take for a formula gets an apostrophe in front."""
    table = table_of(study.results for study in findings.studies)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(cache(spreadsheet_text))
    return table.to_csv(index=False, lineterminator="\n", float_format="%.10g")


def study_section(found: StudyFindings, leading: bool) -> dict[str, object]:
    results, study = found.results, found.results.study
    return {
        "id": results.id,
        "name": results.name,
        "protocol": study.protocol,
        "shipped": study.shipped,
        "leading": leading,
        "budget": study.budget_name,
        "planned_trials": study.budget.trials,
        "looks": study.budget.looks,
        "steps": study.budget.steps,
        "epochs": study.budget.epochs,
        "margin": study.budget.margin,
        "exploratory": results.exploratory,
        "backend": study.backend,
        "data": study.data,
        "commands": commands.reproduce_study(results),
        "arms": {name: _arm(arm) for name, arm in results.arms.items()},
        "reused": {arm.name: reused(arm) for arm in results.with_trials if not study.shipped},
        "design": found.design,
        "effects": found.effects,
        "additivity": found.additivity,
        "optimism": found.optimism,
        "holdout_costs": found.holdout_costs,
        "ensembles": found.ensembles,
        "noise": found.noise,
    }


def _arm(arm: ArmResults) -> dict[str, object]:
    return {
        "levels": arm.setup.levels,
        "steps": arm.setup.trial.steps,
        "view": arm.setup.settings.analysis.view,
        "metric": arm.setup.settings.analysis.metric,
        "first_acts_at_epoch": arm.setup.first_acts_at_epoch,
        "same_trials_as": arm.setup.same_trials_as,
        "trials": len(arm.trials),
        "diverged": len(arm.diverged),
        "unfinished": len(arm.unfinished),
        "candidates": arm.candidates,
        "too_short": arm.too_short,
        "error": {rule: arm.error(rule) for rule in arm.rules},
        "views": {
            view: {
                metric: arm.error("last", view, metric) for metric in ("per-object", "all-objects")
            }
            for view in arm.view_sizes
            if arm.setup.trial.model.objects > 1 or view not in ("test", "validation")
        },
    }


def _plain(value: object) -> JsonValue:
    if isinstance(value, float):
        return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, BaseModel):
        return _plain(value.model_dump(mode="json"))
    if isinstance(value, Estimate):
        return _plain(vars(value) | {"interval": value.interval()})
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    assert isinstance(value, Sequence)
    return [_plain(item) for item in value]
