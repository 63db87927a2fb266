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
from audit.study.loading import ProtocolFile


def registered(manifest: Manifest, file: ProtocolFile, store: Store) -> Manifest:
    """What the first run of the study, or of this version, found in the store stands."""
    study, version = manifest.study, file.version
    if study.paper is None:
        return manifest
    runs = Evidence([store.root]).manifests()
    same = [run for run in runs if run.study.id == study.id]
    same = same or [run for run in runs if run.protocol_version == version]
    registration = next((run.registration for run in same), None) or Registration(
        commit=_last_commit(file.paths), earlier_trials=_earlier_trials(manifest, runs, store)
    )
    written = datetime.now(UTC).isoformat(timespec="microseconds")
    noted = {"registration": registration, "protocol_version": version, "written": written}
    return manifest.model_copy(update=noted)


def _earlier_trials(manifest: Manifest, runs: Sequence[Manifest], store: Store) -> int:
    """Under the protocol's name, or under another name if they are the study's own trials."""
    study = manifest.study
    begun = {*store.keys(RECORD), *(p.name.partition(".")[0] for p in checkpoint_paths(store))}
    planned = (arm.trial.ids(study.planned_seeds(name)) for name, arm in study.arms.items())
    own = {key for ids in planned for key in ids.values()}
    named = (run.trial_ids for run in runs if run.study.protocol == study.protocol)
    return len(own.union(*named) & begun)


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
