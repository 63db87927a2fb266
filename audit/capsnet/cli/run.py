"""What `audit run` says of the weights that it has stored, or has not."""

import shlex
from contextlib import suppress
from pathlib import Path

from audit.errors import InputError
from audit.runner.scheduling.planning import RunOptions
from audit.store.evidence import Evidence
from audit.store.locations import DEFAULT_STORE
from audit.store.manifest import Manifest
from audit.store.record import RECORD
from audit.store.side_files import weights_step


def weights_hint(options: RunOptions, manifest: Manifest, trained: bool) -> str | None:
    if command := evaluate_command(options, manifest):
        return f"To use the weights: {command}"
    if trained and not (options.save_weights or manifest.study.is_users):
        how = "`audit evaluate --protocol NAME --arm NAME`"
        return f"No weights were kept. With --save-weights, {how} can use them."
    return None


def evaluate_command(options: RunOptions, manifest: Manifest) -> str | None:
    """For the first arm that has weights, if any has. The user's own code comes first."""
    store = Path(options.store)
    side_files = (path.name.split(".") for path in (store / RECORD.folder).glob("*.*.npz"))
    with_weights = {parts[0] for parts in side_files if weights_step(parts[1]) is not None}
    for arm in sorted(
        manifest.trials, key=lambda arm: not manifest.study.arms[arm].trial.user_code
    ):
        if with_weights.isdisjoint(manifest.trials[arm].values()):
            continue
        if naming := _naming(options, manifest, arm):
            flags = naming | {
                "--dataset": options.dataset,
                "--data-dir": options.data_dir,
                "--backend": options.backend,
            }
            words = (str(word) for pair in flags.items() if pair[1] is not None for word in pair)
            unnamed_code = "--weights" in flags and manifest.study.arms[arm].trial.model.user_code
            return shlex.join(["audit", "evaluate", *words, *["--run-code"] * bool(unnamed_code)])
    return None


def _naming(options: RunOptions, manifest: Manifest, arm: str) -> dict[str, object] | None:
    """The fewest flags that find this run's trials, and not longer ones of the same arm."""
    from audit.capsnet.weights.by_name import ArmQuery, find_weights
    from audit.capsnet.weights.stored_arms import StoredArm

    store, study = Path(options.store), manifest.study
    own = StoredArm(arm, study, manifest.trials[arm], [Evidence([store])])
    if not own.weights:
        return None
    seed, kept = min(own.weights.items())
    protocol, dataset = str(options.protocol), None if options.dataset is None else study.data.name
    for stores in ([], [store]) if store == DEFAULT_STORE else ([store],):
        for budget in (None, study.budget_name):
            query = ArmQuery(protocol, arm, budget, None, stores, dataset, options.data_path)
            with suppress(InputError):
                found = find_weights(query, every_seed=True).seeds.get(seed)
                if found and found.path == kept.path:
                    flags = {"--protocol": protocol, "--arm": arm, "--budget": budget}
                    return {**flags, "--store": store if stores else None}
    # No name reaches a shorter --steps beside a longer trial of its budget.
    return {"--weights": kept.path, "--store": None if store == DEFAULT_STORE else store}
