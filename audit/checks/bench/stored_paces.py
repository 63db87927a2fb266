"""How fast stored trials ran with a user's code or images, which no benchmark of ours can tell."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from audit.data.interface import DataIdentity
from audit.runner.scheduling.jobs import Job
from audit.runner.trial.task import Computation
from audit.runner.trial.workload import Workload
from audit.store.evidence import Evidence
from audit.store.record import STOCK_KERNELS, Record, kernels_of
from audit.store.store import Store

_MOST_READ = 100


class Pace(NamedTuple):
    """In seconds."""

    step: float
    scored_image: float
    building: float

    def seconds(self, job: Job, steps_done: int, images_done: int) -> float:
        steps, images = job.workload.steps - steps_done, job.workload.scored_images - images_done
        return self.building + steps * self.step + max(0, images) * self.scored_image


def stored_paces(
    jobs: Sequence[Job], store: Store, on_gpu: Callable[[str], bool]
) -> dict[str, Pace]:
    """By arm, from the longest finished trial that ran the same steps in the same way."""
    evidence = Evidence([store.root])
    stored: dict[str, list[tuple[int, str, DataIdentity]]] = defaultdict(list)
    for manifest in evidence.manifests() if jobs else ():
        for name, trials in manifest.trials.items():
            trial = manifest.study.arms[name].trial
            stored[trial.step_id] += [
                (trial.steps, key, manifest.study.data) for key in trials.values()
            ]

    @cache
    def pace(step_id: str, computation: Computation, gpu: bool) -> Pace | None:
        longest = sorted(stored[step_id], key=lambda each: -each[0])
        read = ((evidence.record(key), data) for _, key, data in longest)
        alike = ((f.value, data) for f, data in read if f and _ran_as(f.value, computation, gpu))
        if not (found := list(islice(alike, _MOST_READ))):
            return None
        # Where one ran on compiled kernels, so will this.
        fastest = _pace(*min(found, key=lambda each: _ran_on_stock(each[0])))
        # A machine's first trial also waits for the compiler.
        return fastest._replace(building=min(_pace(*each).building for each in found))

    return {
        arm: own
        for arm, job in {job.arm: job for job in jobs}.items()
        if (own := pace(job.trial.step_id, job.computation, on_gpu(job.trial.backend)))
    }


def _ran_as(record: Record, computation: Computation, on_gpu: bool) -> bool:
    alike = all(
        (each.get("device") == "cuda") == on_gpu
        and each.get("threads") in (None, str(computation.threads))
        for each in record.provenance.environments
    )
    kernels = computation.kernels == "auto" or _ran_on_stock(record)
    return record.status == "finished" and alike and kernels


def _ran_on_stock(record: Record) -> bool:
    return all(kernels_of(each) == STOCK_KERNELS for each in record.provenance.environments)


def _pace(record: Record, data: DataIdentity) -> Pace:
    work, took = Workload.of(record.trial, data, len(record.training_errors)), record.provenance
    return Pace(
        step=took.training_seconds / work.steps,
        scored_image=took.evaluation_seconds / work.scored_images,
        building=took.wall_seconds - took.training_seconds - took.evaluation_seconds,
    )
