"""The one training loop. It can be left between steps or scored chunks, and resumed exactly."""

import itertools
import math
import time
from array import array
from collections.abc import Generator, Iterator
from typing import Literal

import numpy as np

from audit.analysis.selection import selected_steps
from audit.data.interface import Pipeline, View
from audit.runner.trial.keeping import Keeping
from audit.runner.trial.loss_curve import LossCurve
from audit.runner.trial.provenance import timestamp
from audit.runner.trial.scoring import score_view
from audit.runner.trial.snapshots import Snapshots
from audit.runner.trial.stepping import train_on
from audit.runner.trial.task import Computation, Reading
from audit.store.archives import Arrays, pack, unpack
from audit.store.checkpoint import CHECKPOINT, Checkpoint, Scoring
from audit.store.end_states import END_STATE, EndState
from audit.store.record import Evaluation, Outcome, Provenance, Record
from audit.store.side_files import can_keep_scores
from audit.study.plateau import plateau_rate
from audit.study.trial import Trial
from implementations.interface import Network, State

MOST_END_STATE_STEPS = 10_000_000
"""Every checkpoint carries the loss of each step."""
STEP_LOSSES = "step_losses"

_EVERY_POINT = ("test", "validation")
_STATE_PARTS = ("weights", "first_moments", "second_moments", "user_training")


class _DivergedError(Exception):
    pass


def checkpoint_weights(checkpoint: Checkpoint, arrays: Arrays) -> tuple[int, Arrays]:
    """Its latest sound weights, and their step."""
    step, selected = checkpoint.record.steps_done, Snapshots.from_arrays(arrays).weights
    # Once training is over, the network holds whichever checkpoint is being scored.
    if selected and (checkpoint.diverged or step in selected):
        return max(selected), selected[max(selected)]
    return step, state_part(arrays, "weights")


def state_part(arrays: Arrays, part: str) -> Arrays:
    return {key.split("/")[1]: own for key, own in arrays.items() if key.startswith(f"{part}/")}


class TrialLoop:
    """One trial on one network, from its beginning or from a checkpoint."""

    def __init__(
        self,
        trial: Trial,
        keep: Keeping,
        network: Network,
        pipeline: Pipeline,
        checkpoint: bytes | None = None,
        start: State | None = None,
        *,
        with_end_state: bool = False,
    ) -> None:
        """`start` is for a network whose description does not know all its initial values."""
        self.trial = trial
        self.status: Literal["finished", "diverged", "unfinished"] = "unfinished"
        self.curve = LossCurve.of(trial)
        self.snapshots = Snapshots()
        self.scored_images = 0
        self.at_end_state = False
        """True for one yield, if the losses for an end state are all there."""
        self._keep = keep
        self._network = network
        self._pipeline = pipeline
        self._evaluations: list[Evaluation] = []
        self._training_errors: dict[int, Outcome] = {}
        self._diverged = False
        self._partial_views: dict[str, Outcome] = {}
        self._scoring: Scoring | None = None
        self._earlier = Provenance()
        self._training_seconds = self._evaluation_seconds = 0.0
        if checkpoint is None:
            network.restore(start or State(trial.model.initial_weights(trial.seed)))
            if with_end_state and trial.steps <= MOST_END_STATE_STEPS:
                self.curve.each_step = array("d")
        else:
            self._resume(*unpack(CHECKPOINT, checkpoint, "the checkpoint"))

    def work(self) -> Iterator[None]:
        """Yields wherever a checkpoint may be taken."""
        try:
            if not self._diverged:
                for step in self.trial.evaluation_steps[len(self._evaluations) :]:
                    yield from self._train_until(step)
                    yield from self._evaluate(step)
        except _DivergedError:
            # The checkpoints from before are kept as a finished trial's are.
            self._diverged, self._partial_views, self._scoring = True, {}, None
        self.snapshots.keep_only(selected_steps(self._evaluations))
        try:
            yield from self._score_selected_checkpoints()
            yield from self._score_training_set()
        except _DivergedError:
            self._diverged = True
        self.status = "diverged" if self._diverged else "finished"

    def reading(self) -> Reading:
        return Reading.of(
            self.curve.steps, self.scored_images, self.curve.points, self._evaluations
        )

    def record(self, environment: dict[str, str], wall_seconds: float) -> Record:
        """The arguments describe the time since this object was made."""
        earlier = self._earlier
        moved = () if environment in earlier.environments else (environment,)
        return Record(
            trial=self.trial,
            status=self.status,
            steps_done=self.curve.steps,
            mean_train_loss=self.curve.mean,
            loss_window=self.curve.window,
            losses=self.curve.points,
            evaluations=tuple(self._evaluations),
            epoch_losses=tuple(self.curve.epoch_means),
            training_errors=self._training_errors,
            provenance=Provenance(
                environments=(*earlier.environments, *moved),
                training_seconds=round(earlier.training_seconds + self._training_seconds, 3),
                evaluation_seconds=round(earlier.evaluation_seconds + self._evaluation_seconds, 3),
                wall_seconds=round(earlier.wall_seconds + wall_seconds, 3),
                # The benchmark tells by this whether brief scorings overlapped.
                written=timestamp("milliseconds"),
            ),
        )

    def checkpoint(self, record: Record) -> bytes:
        checkpoint = Checkpoint(
            record=record,
            loss_total=self.curve.total,
            window_total=self.curve.window_total,
            partial_views=self._partial_views,
            scoring=self._scoring,
            scored_images=self.scored_images,
            epoch_total=self.curve.epoch_total,
            diverged=self._diverged,
        )
        return pack(CHECKPOINT, checkpoint, self._arrays(self.snapshots))

    def end_state(self, record: Record, computation: Computation) -> bytes:
        """Without a second copy of the last weights."""
        earlier = {s: kept for s, kept in self.snapshots.weights.items() if s != self.trial.steps}
        arrays = self._arrays(Snapshots(earlier, self.snapshots.scored))
        return pack(END_STATE, EndState(record=record, computation=dict(computation)), arrays)

    def _arrays(self, snapshots: Snapshots) -> Arrays:
        state = self._network.state()
        arrays = {
            f"{part}/{name}": values
            for part in _STATE_PARTS
            for name, values in getattr(state, part).items()
        }
        if self.curve.each_step is not None:
            arrays[STEP_LOSSES] = np.array(self.curve.each_step)
        return {**arrays, "adam_step": np.array(state.step), **snapshots.to_arrays()}

    def _resume(self, checkpoint: Checkpoint, arrays: Arrays) -> None:
        self.curve = LossCurve.resumed(checkpoint)
        if STEP_LOSSES in arrays:
            self.curve.each_step = array("d", arrays[STEP_LOSSES].tobytes())
        self.snapshots = Snapshots.from_arrays(arrays)
        self._evaluations = list(checkpoint.record.evaluations)
        self._partial_views = dict(checkpoint.partial_views)
        self._training_errors = dict(checkpoint.record.training_errors)
        self._diverged = checkpoint.diverged
        self._scoring = checkpoint.scoring
        self.scored_images = checkpoint.scored_images
        self._earlier = checkpoint.record.provenance
        parts = {part: state_part(arrays, part) for part in _STATE_PARTS}
        self._network.restore(State(step=int(arrays["adam_step"]), **parts))

    def _train_until(self, stop: int) -> Iterator[None]:
        trial = self.trial
        while self.curve.steps < stop:
            started = time.perf_counter()
            epoch, first = divmod(self.curve.steps, trial.steps_per_epoch)
            rate = self._rate(epoch)
            batches = self._pipeline.batches(trial.seed, epoch, trial.batch_size, first)
            wanted = itertools.islice(batches, stop - self.curve.steps)
            for losses in train_on(self._network, wanted, rate):
                self._training_seconds += time.perf_counter() - started
                for loss in losses:
                    if not math.isfinite(loss):
                        raise _DivergedError
                    self.curve.add(loss)
                yield
                started = time.perf_counter()

    def _rate(self, epoch: int) -> float:
        trial = self.trial
        if not trial.plateau:
            return trial.rate(epoch)
        epoch_ends = (e for e in self._evaluations if e.step % trial.steps_per_epoch == 0)
        outcomes = (evaluation.views["validation"] for evaluation in epoch_ends)
        return plateau_rate(trial.rates[epoch], [1 - o.errors() / o.examples for o in outcomes])

    def _evaluate(self, step: int) -> Iterator[None]:
        for name in _EVERY_POINT:
            if name in self._pipeline.views and name not in self._partial_views:
                view = self._pipeline.views[name]
                self._partial_views[name] = yield from self._score(view, (name, step))
        self._evaluations.append(Evaluation(step=step, views=self._partial_views))
        self._partial_views = {}
        self.snapshots.weights[step] = dict(self._network.state().weights)
        # A longer trial may skip this evaluation, and then needs what it displaces.
        if step < self.trial.steps:
            self.snapshots.keep_only(selected_steps(self._evaluations))
        elif self.curve.each_step is not None:
            self.at_end_state = True
            yield
            self.at_end_state = False

    def _score_selected_checkpoints(self) -> Iterator[None]:
        views = self._pipeline.views
        for step in selected_steps(self._evaluations):
            index = self.trial.evaluation_steps.index(step)
            for name in [name for name in views if name not in self._evaluations[index].views]:
                if views[name] is views["test"]:
                    outcome = self._evaluations[index].views["test"]
                    # A view that is too large has kept none.
                    if scored := self.snapshots.scored.get(("test", step)):
                        self.snapshots.scored[name, step] = scored
                else:
                    self._network.restore(State(self.snapshots.weights[step]))
                    outcome = yield from self._score(views[name], (name, step))
                outcomes = {**self._evaluations[index].views, name: outcome}
                self._evaluations[index] = Evaluation(step=step, views=outcomes)

    def _score_training_set(self) -> Iterator[None]:
        for step in self._keep.model_steps(self._evaluations):
            if step not in self._training_errors:
                self._network.restore(State(self.snapshots.weights[step]))
                self._training_errors[step] = yield from self._score(self._pipeline.training_view())

    def _score(
        self, view: View, kept_as: tuple[str, int] | None = None
    ) -> Generator[None, None, Outcome]:
        started = time.perf_counter()
        for scores, labels, images, progress in score_view(self._network, view, self._scoring):
            self.scored_images += images
            if not np.isfinite(scores).all():
                raise _DivergedError
            self._scoring = progress
            if kept_as and can_keep_scores(view.examples, scores.shape[1]):
                self.snapshots.scored.setdefault(kept_as, []).append((scores, labels))
            self._evaluation_seconds += time.perf_counter() - started
            yield
            started = time.perf_counter()
        assert self._scoring is not None
        outcome, self._scoring = self._scoring.so_far, None
        return outcome
