"""Notes where a protocol is, and whether a paper's was committed before its first trial."""

import hashlib
import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from audit.atomic import write_atomically
from audit.store.checkpoint import checkpoint_paths
from audit.store.clone import GitError, git
from audit.store.evidence import Evidence
from audit.store.manifest import Manifest, Registration
from audit.store.record import RECORD
from audit.store.store import Store
from audit.study.dictionaries import ProtocolText
from audit.study.loading import ProtocolFile, as_file_in


def registered(manifest: Manifest, file: ProtocolFile, store: Store) -> Manifest:
    """What the first run of the study, or of this version, found in the store stands."""
    study, version = manifest.study, file.version
    if file.text and not study.shipped:
        source = os.path.relpath(_kept_file(file.text, store)[0])
        study = study.model_copy(update={"source": source})
        manifest = manifest.model_copy(update={"study": study})
    if study.paper is None:
        return manifest
    runs = Evidence([store.root]).manifests()
    same = [run for run in runs if run.study.id == study.id]
    same = same or [run for run in runs if run.protocol_version == version]
    registration = next((run.registration for run in same), None) or Registration(
        commit=None if file.text else _last_commit(file.paths),
        earlier_trials=_earlier_trials(manifest, runs, store),
    )
    written = datetime.now(UTC).isoformat(timespec="microseconds")
    noted = {"registration": registration, "protocol_version": version, "written": written}
    return manifest.model_copy(update=noted)


def keep_protocol(file: ProtocolFile, store: Store) -> None:
    """One that is in no file gets one, so that the report's commands can name it."""
    if file.text:
        write_atomically(*_kept_file(file.text, store))


def _kept_file(text: ProtocolText, store: Store) -> tuple[Path, bytes]:
    content = as_file_in(folder := store.root / "protocols", text)
    stem = re.sub(r"\W+", "-", text.name.lower()).strip("-")[:40]
    return folder / f"{stem}-{hashlib.sha256(content).hexdigest()[:8]}.toml", content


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
