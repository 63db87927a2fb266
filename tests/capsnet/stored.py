"""Adds untrained weights to made-up records, as a trial would have kept them."""

from audit.analysis.selection import selected_steps
from audit.store.archives import pack
from audit.store.record import RECORD
from audit.store.side_files import WEIGHTS, SavedWeights, decoder_tensors
from audit.store.store import Store


def keep(root, study, arm, seeds, kind="weights", written=""):
    store = Store(root)
    for seed in seeds:
        trial = study.arms[arm].trial.with_seed(seed)
        document = store.read(RECORD, trial.id)
        files = {
            name: store.attachment_bytes(RECORD, trial.id, name, sha256)
            for name, sha256 in document.attachments.items()
        }
        left_out = decoder_tensors(trial.model) if kind == "model" and seed else ()
        arrays = {k: v for k, v in trial.model.initial_weights(seed).items() if k not in left_out}
        for step in selected_steps(document.value.evaluations):
            files[f"{kind}-{step}"] = pack(WEIGHTS, SavedWeights(trial=trial, step=step), arrays)
        provenance = document.value.provenance.model_copy(update={"written": written})
        record = document.value.model_copy(update={"provenance": provenance})
        store.write(RECORD, trial.id, record, files)
