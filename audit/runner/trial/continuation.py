"""Turns a shorter trial's end state into the checkpoint that a longer one would have there."""

from pathlib import Path

from audit.analysis.selection import selected_steps
from audit.runner.trial.loop import STEP_LOSSES, state_part
from audit.runner.trial.loss_curve import LossCurve
from audit.runner.trial.snapshots import Snapshots
from audit.store.archives import pack, unpack
from audit.store.checkpoint import CHECKPOINT, Checkpoint, Position
from audit.store.end_states import END_STATE
from audit.store.record import Evaluation, Record
from audit.study.trial import Trial


def shared_steps(shorter: Trial, longer: Trial) -> list[int]:
    """Those at which both are scored, on the same examples."""
    scorings = {each.data_settings.scored_examples for each in (shorter, longer)}
    taken = set(shorter.evaluation_steps) if len(scorings) == 1 else set()
    return [step for step in longer.evaluation_steps if step in taken]


def taken_over(shorter: Record, longer: Trial) -> list[Evaluation]:
    steps = set(shared_steps(shorter.trial, longer))
    return [evaluation for evaluation in shorter.evaluations if evaluation.step in steps]


def continued_position(shorter: Record, longer: Trial) -> Position:
    outcomes = (own for each in taken_over(shorter, longer) for own in each.views.values())
    return Position(shorter.steps_done, sum(outcome.examples for outcome in outcomes))


def continued_checkpoint(end_state: Path, longer: Trial) -> bytes:
    end, arrays = unpack(END_STATE, end_state, end_state)
    shorter, evaluations = end.record, taken_over(end.record, longer)
    curve, snapshots = LossCurve.of(longer), Snapshots.from_arrays(arrays)
    for loss in arrays[STEP_LOSSES].tolist():
        curve.add(loss)
    state = {key: arrays[key] for key in arrays.keys() - snapshots.to_arrays().keys()}
    snapshots.weights[shorter.steps_done] = dict(state_part(arrays, "weights"))
    snapshots.keep_only(selected_steps(evaluations))
    so_far = {
        "loss_window": curve.window,
        "losses": curve.points,
        "evaluations": tuple(evaluations),
    }
    checkpoint = Checkpoint(
        record=shorter.model_copy(update={"trial": longer, **so_far}),
        loss_total=curve.total,
        window_total=curve.window_total,
        partial_views={},
        scoring=None,
        scored_images=continued_position(shorter, longer).scored_images,
        epoch_total=curve.epoch_total,
    )
    return pack(CHECKPOINT, checkpoint, {**state, **snapshots.to_arrays()})
