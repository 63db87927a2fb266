"""Table 5 for every seed that its claims count, from the weights that full-length trials keep."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from audit.analysis.results import load_studies
from audit.analysis.variance_verdicts import is_full_length, selected_probes
from audit.probes.equivariance import Resampling, measure_equivariance
from audit.probes.probe import Progress, Setup, unreported
from audit.probes.weights import load_weights
from audit.store.evidence import Evidence
from audit.store.probes import EQUIVARIANCE
from audit.store.record import RECORD
from audit.store.side_files import model_name
from audit.store.store import Store
from audit.study.claims import EquivarianceClaim, load_claims


def unmeasured_models(store: Path) -> list[Path]:
    evidence = Evidence([store])
    probes = [found.value for found in evidence.all(EQUIVARIANCE)]
    claims = [c for c in load_claims().claims.values() if isinstance(c, EquivarianceClaim)]
    arms = {
        (results.id, claim.arm): results.planned(claim.arm)
        for results in load_studies(evidence)
        for claim in claims
        if results.study.protocol == claim.protocol and is_full_length(claim, results)
    }
    models = []
    for arm in arms.values():
        measured = selected_probes(arm, probes)
        for seed, trial in sorted(arm.trials.items()):
            if seed not in measured and (
                chosen := trial.chosen(arm.design.settings.analysis.selection)
            ):
                found = trial.found
                models.append(
                    found.store.attachment_path(RECORD, found.key, model_name(chosen.step))
                )
    return list(dict.fromkeys(models))


def measure_every_seed(
    store: Path, setup: Setup, progress: Progress = unreported
) -> Iterator[Path]:
    """Stores each result as it comes, and yields its file."""
    target, resampling = Store(store), Resampling()
    models = unmeasured_models(store)

    def over_all_seeds(earlier: int, done: int, total: int) -> None:
        progress(earlier * total + done, len(models) * total)

    for earlier, model in enumerate(models):
        moved = partial(over_all_seeds, earlier)
        result = measure_equivariance(load_weights(model), setup, resampling, moved)
        key = result.subject.key(resampling.interpolation, resampling.border)
        target.write(EQUIVARIANCE, key, result)
        yield target.path(EQUIVARIANCE, key)
