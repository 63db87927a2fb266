"""The rows of `trials.csv`: one for each arm, seed and selection rule."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields

import pandas as pd

from audit.analysis.results import ArmResults, StudyResults, load_studies
from audit.store.evidence import Evidence


@dataclass(frozen=True)
class TrialRow:
    protocol: str
    budget: str
    arm: str
    backend: str
    seed: int
    steps: int
    selection: str
    test_errors: float
    """In examples; a diverged trial scores as chance."""
    test_size: int
    mean_train_loss: float | None
    error_percent: float
    view: str
    metric: str
    selected_step: int | None
    candidates: int
    status: str
    dataset: str
    canonical_data: bool
    study: str
    trial: str
    device: str
    data_name: str


def trials_table(evidence: Evidence) -> pd.DataFrame:
    """Finished and diverged trials. Group by `study`: rows of different studies do not pool."""
    return table_of(load_studies(evidence))


def table_of(studies: Iterable[StudyResults]) -> pd.DataFrame:
    rows = [vars(row) for s in studies for arm in s.with_trials for row in _rows(s, arm)]
    table = pd.DataFrame(rows, columns=[field.name for field in fields(TrialRow)])
    return table.astype({"selected_step": "Int64", "mean_train_loss": float, "test_errors": float})


def _rows(results: StudyResults, arm: ArmResults) -> Iterator[TrialRow]:
    study, analysis = results.study, arm.setup.settings.analysis
    planned_size = arm.setup.trial.data_settings.view_sizes(study.data)["test"]
    size = arm.view_sizes.get(analysis.view, planned_size)
    errors = {rule: arm.errors(rule) for rule in arm.rules}
    for seed, trial in arm.trials.items():
        device = trial.device
        for rule in (rule for rule in errors if seed in errors[rule]):
            chosen = trial.chosen(rule)
            yield TrialRow(
                protocol=study.protocol,
                budget=study.budget_name,
                arm=arm.name,
                backend=arm.setup.trial.backend,
                seed=seed,
                steps=arm.setup.trial.steps,
                selection=rule,
                test_errors=round(errors[rule][seed] * size / 100, 4),
                test_size=size,
                mean_train_loss=trial.record.mean_train_loss,
                error_percent=round(errors[rule][seed], 8),
                view=analysis.view,
                metric=analysis.metric,
                selected_step=chosen.step if chosen else None,
                candidates=arm.candidates,
                status=trial.record.status,
                dataset=study.data.name,
                canonical_data=study.data.canonical,
                study=results.id,
                trial=trial.found.key,
                device=device,
                data_name=study.data.label,
            )
