"""Stores of invented results, for tests and measurements. They never go into reports/."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from audit.analysis.selection import ensemble_steps, selected_steps
from audit.atomic import write_atomically
from audit.capsnet.stored import Equivariance, Subject, VarianceShares, WeightsFile
from audit.data.interface import DataIdentity
from audit.schema import content_hash
from audit.store.archives import pack
from audit.store.checkpoint import CHECKPOINT, Checkpoint, checkpoint_path
from audit.store.manifest import MANIFEST, Manifest
from audit.store.record import RECORD, Evaluation, Outcome, Provenance, Record
from audit.store.side_files import SCORES, pack_scores
from audit.store.store import Store
from audit.study.loading import load_protocol
from audit.study.resolution import Stop, resolve_study

LARGEST_LISTED_VIEW = 100_000


@cache
def study(protocol="mnist-discrepancies", budget="standard", backend="torch", **stop):
    return resolve_study(load_protocol(protocol), budget, Stop(**stop) if stop else None, backend)


@cache
def full_length(protocol="mnist-discrepancies", trials=6, looks=(), backend="torch"):
    """The `paper` budget with fewer planned trials and checkpoints, to keep the stores small."""
    made = study(protocol, "paper", backend)

    def thinned(arm):
        trial = arm.trial.model_copy(update={"evaluation_steps": arm.trial.evaluation_steps[-2:]})
        return arm.model_copy(update={"trial": trial})

    arms = {name: thinned(arm) for name, arm in made.arms.items()}
    budget = made.budget.model_copy(update={"trials": trials, "looks": looks})
    return made.model_copy(update={"arms": arms, "budget": budget})


def on_other_data(original):
    data = DataIdentity(
        **original.data.model_dump() | {"sha256": "f" * 64, "canonical": False, "title": ""}
    )
    arms = {
        name: arm.model_copy(
            update={"trial": arm.trial.model_copy(update={"data_sha256": "f" * 64})}
        )
        for name, arm in original.arms.items()
    }
    return original.model_copy(update={"data": data, "arms": arms})


@dataclass
class World:
    """The truth behind the invented errors, in percent."""

    error: float = 2.3
    effects: dict = field(default_factory=dict)
    """By arm, or a design's `axis=level`. Arms that share a training have the first's effect."""
    seed_noise: float = 0.15
    """Shared by the arms of one seed."""
    trial_noise: float = 0.1
    diverged: tuple = ()
    """Pairs of arm and seed, as are the next three."""
    diverged_late: tuple = ()
    """In the last step, after every checkpoint but the last."""
    unfinished: tuple = ()
    absent: tuple = ()
    scores: bool = True
    device: str = "cpu"


def fill(root, made, seeds=None, arms=None, world=None):
    """Writes what `audit run` would for the study `made`, and returns the store.

    Of a design, `seeds` are the repeats.
    """
    store, world = Store(root), world or World()
    seeds = range(made.budget.trials) if seeds is None else seeds
    trials, written = {}, set()
    chosen = {name: arm for name, arm in made.arms.items() if arms is None or name in arms}
    scored = {arm.trial.id for arm in chosen.values() if "scores" in arm.keep and world.scores}
    for name, arm in chosen.items():
        trials[name] = arm.trial.ids(made.seed(name, repeat) for repeat in seeds)
        for seed, key in trials[name].items():
            if key not in written and (name, seed) not in world.absent:
                _write_trial(store, made, name, seed, world, arm.trial.id in scored)
            written.add(key)
    key = f"{made.id}-{content_hash(trials)[:8]}"
    store.write(MANIFEST, key, Manifest(study=made, trials=trials))
    return store


def outcome(wrong, examples, objects=1):
    wrong = tuple(int(position) for position in wrong)
    return Outcome(
        examples=examples,
        objects=objects,
        missed=len(wrong),
        failed=len(set(wrong)),
        wrong=wrong if examples <= LARGEST_LISTED_VIEW else None,
        predicted=(0,) * len(wrong) if examples <= LARGEST_LISTED_VIEW else None,
    )


def record(trial, evaluations, status="finished", device="cpu", done=None):
    done = done or (trial.steps if status == "finished" else trial.steps // 2)
    window = max(10, trial.steps // 100)
    steps = np.arange(window, done + 1, window)
    jitter = _stream(trial.id).normal(1, 0.05, len(steps))
    return Record(
        trial=trial,
        status=status,
        steps_done=done,
        mean_train_loss=0.2,
        loss_window=window,
        losses=tuple(np.round((0.05 + 8 / (steps + 10) ** 0.7) * jitter, 5)),
        evaluations=tuple(evaluation for evaluation in evaluations if evaluation.step <= done),
        provenance=Provenance(
            environments=(
                {"processor": "an invented one", trial.backend: "0.0", "device": device},
            ),
            training_seconds=trial.steps / 20,
            evaluation_seconds=9.0,
            wall_seconds=trial.steps / 20 + 10,
        ),
    )


def equivariance(made, arm, first, seed=0, step=None):
    """Table 5's experiment on that arm's weights, with `first` as every first share."""
    trial = made.arms[arm].trial.with_seed(seed)
    weights = WeightsFile(
        name="weights.npz", sha256=trial.id, format="saved", trial=trial, step=step or trial.steps
    )
    subject = Subject(
        weights=weights,
        # As a full-length trial keeps it.
        model=replace(trial.model, decoder="none") if seed else trial.model,
        switched={},
        data=made.data,
        data_settings=trial.data,
        view="test",
        examples=made.data.test_size,
        whole_test=True,
        backend=trial.backend,
        environment={},
    )

    def shares(*firsts):
        return {
            name: VarianceShares(
                series=10_000,
                first=share,
                deviation=0.05,
                cumulative=tuple(1 - (1 - share) ** k for k in range(1, 17)),
            )
            for name, share in zip(
                ("translation-x", "translation-y", "rotation"), firsts, strict=True
            )
        }

    return Equivariance(
        subject=subject,
        interpolation="bilinear",
        border="zero",
        network=shares(first, first, first),
        random=shares(0.256, 0.256, 0.135),
        gaussian=shares(0.3, 0.3, 0.2),
    )


def _stream(*names):
    return np.random.default_rng(zlib.crc32(repr(names).encode()))


@cache
def _difficulty(view, examples):
    return _stream(view).normal(0, 2, examples)


def _write_trial(store, made, name, seed, world, with_scores):
    trial = made.arms[name].trial.with_seed(seed)
    stream, key = _stream(trial.id), trial.id
    error = world.error + world.effects.get(name, 0) + _stream(seed).normal(0, world.seed_noise)
    error += stream.normal(0, world.trial_noise)
    error += sum(world.effects.get("=".join(pair), 0) for pair in made.factor_levels(name).items())
    sizes = trial.data_settings.view_sizes(made.data)
    sizes = {
        view: min(size, LARGEST_LISTED_VIEW + 1) or sizes["test"] for view, size in sizes.items()
    }

    def scored(view, step):
        examples, objects = sizes[view], trial.model.objects
        early = 0 if step == trial.steps else stream.normal(0, world.trial_noise)
        rate = min(max(error * (trial.steps / step) ** 0.3 + early, 0), 99) / 100
        hardness = _difficulty(view, examples * objects) + stream.random(examples * objects) * 3
        missed = np.argpartition(-hardness, count := round(rate * examples * objects))[:count]
        return outcome(np.sort(missed) // objects, examples, objects)

    always = [view for view in sizes if view in ("test", "validation")]
    evaluations = [
        Evaluation(step=step, views={view: scored(view, step) for view in always})
        for step in trial.evaluation_steps
    ]
    if late := (name, seed) in world.diverged_late:
        evaluations.pop()
    chosen = (
        [e for e in evaluations if e.step in selected_steps(evaluations)]
        if with_scores or len(sizes) > len(always)
        else []
    )
    for evaluation in chosen:
        evaluation.views.update({v: scored(v, evaluation.step) for v in sizes if v not in always})
    if (name, seed) in world.unfinished:
        so_far = record(trial, evaluations, "unfinished")
        state = Checkpoint(
            record=so_far,
            loss_total=0,
            window_total=0,
            partial_views={},
            scoring=None,
            scored_images=0,
        )
        write_atomically(checkpoint_path(store, key, state.position), pack(CHECKPOINT, state, {}))
    elif (name, seed) in world.diverged:
        store.write(RECORD, key, record(trial, evaluations, "diverged"))
    else:
        members = [e for e in chosen if e.step in ensemble_steps(evaluations)]
        side_files = {SCORES: _scores(members, trial.model.classes)} if with_scores else {}
        status, done = ("diverged", trial.steps - 1) if late else ("finished", None)
        made_record = record(trial, evaluations, status, world.device, done)
        if made.arms[name].whole_schedule:
            fit = {e.step: outcome(range(40 + seed), made.data.train_size) for e in members}
            made_record = made_record.model_copy(update={"training_errors": fit})
        store.write(RECORD, key, made_record, side_files)


def _scores(evaluations, classes):
    """Class scores that make the mistakes of the record."""
    scores, labels = {}, {}
    for evaluation in evaluations:
        for view, found in evaluation.views.items():
            if view != "validation" and found.wrong is not None:
                labels[view] = np.tile(np.arange(found.objects), (found.examples, 1))
                values = np.zeros((found.examples, classes), np.float32)
                values[:, : found.objects] = 0.9
                positions, misses = np.unique(np.array(found.wrong, int), return_counts=True)
                for slot in range(found.objects):
                    values[positions[misses > slot], slot] = 0.1
                    values[positions[misses > slot], -1 - slot] = 0.8
                scores[view, evaluation.step] = values
    return pack_scores(scores, labels)
