"""Notes whether a paper's protocol was committed before its first trial."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from audit.store.checkpoint import checkpoint_paths
from audit.store.clone import GitError, git
from audit.store.evidence import Evidence
from audit.store.manifest import Manifest, Registration
from audit.store.record import RECORD
from audit.store.store import Store


def registered(manifest: Manifest, paths: Sequence[Path], store: Store) -> Manifest:
    """What the study's first run in this store found stands, whatever is committed later."""
    study = manifest.study
    if study.paper is None:
        return manifest
    runs = (run for run in Evidence([store.root]).manifests() if run.study.id == study.id)
    registration = next((run.registration for run in runs), None)
    if registration is None:
        begun = {*store.keys(RECORD), *(p.name.partition(".")[0] for p in checkpoint_paths(store))}
        seeds = {*range(study.budget.trials), *(s for own in manifest.trials.values() for s in own)}
        own = {key for arm in study.arms.values() for key in arm.trial.ids(seeds).values()}
        registration = Registration(commit=_last_commit(paths), earlier_trials=len(own & begun))
    written = datetime.now(UTC).isoformat(timespec="microseconds")
    return manifest.model_copy(update={"registration": registration, "written": written})


def _last_commit(paths: Sequence[Path]) -> str | None:
    files = [f":(literal){path.expanduser().resolve()}" for path in paths]
    folder = paths[0].resolve().parent
    try:
        git(folder, "ls-files", "--error-unmatch", "--", *files)
        if git(folder, "status", "--porcelain", "--", *files):
            return None
        return git(folder, "log", "-1", "--format=%H", "--no-show-signature", "--", *files).strip()
    except GitError:
        return None
