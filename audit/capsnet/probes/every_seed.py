"""Table 5 for every seed that its claims count, from the weights that full-length trials keep."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from audit.analysis.results import load_studies
from audit.capsnet.analysis.table_5 import is_full_length, selected_probes
from audit.capsnet.paper import EquivarianceClaim, load_paper
from audit.capsnet.probes.equivariance import Resampling, measure_equivariance, save_equivariance
from audit.capsnet.probes.probe import Progress, Setup, probe_each
from audit.capsnet.stored import EQUIVARIANCE
from audit.capsnet.weights.reading import load_weights
from audit.capsnet.weights.stored_arms import KeptWeights, kept_weights
from audit.errors import InputError
from audit.store.evidence import Evidence
from audit.store.store import Store


def unmeasured_models(store: Path) -> list[Path]:
    evidence = Evidence([store])
    probes = [found.value for found in evidence.all(EQUIVARIANCE)]
    claims = [c for c in load_paper().claims.values() if isinstance(c, EquivarianceClaim)]
    arms = {
        (results.id, claim.arm): results.planned(claim.arm)
        for results in load_studies(evidence)
        for claim in claims
        if results.study.protocol == claim.protocol and is_full_length(claim, results)
    }
    models = []
    for arm in arms.values():
        measured, rule = selected_probes(arm, probes), arm.setup.settings.analysis.selection
        for seed, trial in sorted(arm.trials.items()):
            if seed in measured:
                continue
            if isinstance(kept := kept_weights([trial.found], rule), KeptWeights):
                models.append(kept.checked_path())
            elif kept != "diverged":
                raise InputError(f"{store} lacks the model of trial {trial.found.key}")
    return list(dict.fromkeys(models))


def measure_every_seed(store: Path, setup: Setup, progress: Progress) -> Iterator[Path]:
    """Stores each result as it comes, and yields its file."""
    models = unmeasured_models(store)
    measure = partial(measure_equivariance, resampling=Resampling())
    for result in probe_each(map(load_weights, models), len(models), setup, measure, progress):
        yield save_equivariance(Store(store), result)
