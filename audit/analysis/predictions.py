"""What one checkpoint of a trial predicted for each example.

The classes come from the record's list of mistakes. The stored scores are rounded, so where two
are close the highest need not be the class that was predicted.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from audit.analysis.named_trials import NamedTrials, data_keyword, require_same_data
from audit.analysis.selection import RULES, select
from audit.counts import counted
from audit.data.interface import DataIdentity
from audit.data.registry import DATASETS
from audit.errors import InputError, unknown_name
from audit.seed_lists import named_seeds
from audit.store.evidence import Evidence
from audit.store.record import MAX_DETAILED_EXAMPLES, Evaluation, Record
from audit.store.side_files import SCORES, read_scores
from implementations.interface import Labels


def predictions_table(
    trials: NamedTrials, checkpoint: str | int | None, view: str | None, data_path: Path | None
) -> tuple[pd.DataFrame, list[str]]:
    """Of the lowest seed, with notes. By default on the view that the arm's error is quoted on."""
    if not trials.ended:
        raise InputError(f"{trials.arm}, {named_seeds(sorted(trials.unfinished))}: not finished")
    ended = trials.ended[seed := min(trials.ended)]
    store = Evidence([ended.store.root])
    found = store.record(ended.key)  # Again, for its lists of mistakes.
    assert found is not None
    record, data, place = found.value, trials.study.data, f"{trials.arm} seed {seed}"
    if (objects := record.trial.model.objects) > 1:
        raise InputError(
            f"{place}: its images show {objects} objects each, and a record does not say which of "
            "them was missed; load_model gives the network that does"
        )
    chosen = _evaluation(record, trials.rule if checkpoint is None else checkpoint, place)
    view = view or trials.study.arms[trials.arm].settings.analysis.view
    if (outcome := chosen.views.get(view)) is None:
        raise InputError(
            f"{place}: step {chosen.step:,} was scored on {' and '.join(chosen.views)}, "
            f"and not on {view!r}"
        )
    if outcome.wrong is None or outcome.predicted is None:
        raise InputError(
            f"{place}: a record keeps only counts for more than {MAX_DETAILED_EXAMPLES:,} "
            f"examples, and {view} has {outcome.examples:,}"
        )

    kept = read_scores(store.attachment(found, SCORES) or {}, view, chosen.step)
    labels = (kept[1] if kept else _labels(record, data, view, data_path, place))[:, 0]
    predicted = labels.copy()
    predicted[list(outcome.wrong)] = outcome.predicted
    names = np.array([data.class_name(label) for label in range(record.trial.model.classes)])
    table = pd.DataFrame(
        {
            "arm": trials.arm,
            "seed": seed,
            "step": chosen.step,
            "example": np.arange(len(labels)),
            "label": labels,
            "predicted": predicted,
            "correct": labels == predicted,
            "label_name": names[labels],
            "predicted_name": names[predicted],
        }
    )
    if kept:
        scores = pd.DataFrame(kept[0], columns=[f"score_{name}" for name in names])
        table = pd.concat([table, scores], axis="columns")
    return table, [f"left out: {problem}" for problem in store.damaged]


def _evaluation(record: Record, checkpoint: str | int, place: str) -> Evaluation:
    if not isinstance(checkpoint, str):
        by_step = {evaluation.step: evaluation for evaluation in record.evaluations}
        if checkpoint not in by_step:
            scored = ", ".join(map(str, by_step)) or "none"
            raise InputError(f"{place}: step {checkpoint} was not scored; these were: {scored}")
        return by_step[checkpoint]
    if checkpoint not in RULES:
        raise InputError(f"checkpoint: {unknown_name('rule', checkpoint, RULES)}")
    if checkpoint == "best-validation" and not record.trial.data_settings.holdout:
        raise InputError(f"{place}: best-validation needs a holdout, and the arm has none")
    chosen = select(record.evaluations, checkpoint)
    if chosen is None or (checkpoint == "last" and record.status == "diverged"):
        steps = counted(record.steps_done, "step")
        raise InputError(f"{place} diverged after {steps}, and has no {checkpoint} checkpoint")
    return chosen


def _labels(record: Record, data: DataIdentity, view: str, path: Path | None, place: str) -> Labels:
    """A record holds none, so they are read from the data that it was trained on."""
    if path is None and not data.canonical:
        raise InputError(
            f"{place} kept no labels, so they are read from {data.label}; "
            f"give that as {data_keyword(data)}="
        )
    require_same_data(data, path)
    dataset = DATASETS[data.name]
    dataset.prepare(path)
    examples = dataset.pipeline(path, record.trial.data_settings).views[view]
    return np.concatenate([examples.chunk(index)[1] for index in range(examples.chunks)])
