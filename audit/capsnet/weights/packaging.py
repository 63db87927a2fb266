"""Makes the packaged model and its card from one full-length trial's record."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from audit.analysis.selection import select
from audit.capsnet.weights.reading import load_weights
from audit.errors import InputError
from audit.store.evidence import Evidence
from audit.store.record import RECORD
from audit.store.side_files import model_name
from audit.study.loading import load_protocol
from audit.study.order import load_order
from audit.study.resolution import resolve_study
from audit.study.trial import Trial
from implementations import model_file
from implementations.parameters import trainable_count

# Fixed before the trial was run, so that no test error has a say in what is packaged.
PROTOCOL, ARM, SEED = "mnist-discrepancies", "reported-holdout", 0
CARD = "README.md"


def packaged_trial() -> Trial:
    order = load_order()
    study = resolve_study(load_protocol(PROTOCOL), order.budget, None, order.backend)
    return study.arms[ARM].trial.with_seed(SEED)


def packaged_files(stores: Sequence[Path]) -> dict[Path, bytes]:
    """The model and its card. The same record gives the same bytes."""
    trial, evidence = packaged_trial(), Evidence(stores)
    found = evidence.record(trial.id)
    if not found or not (chosen := select(found.value.evaluations, "best-validation")):
        places = " or ".join(map(str, stores)) or "any store"
        raise InputError(
            "\n".join(sorted(evidence.damaged))
            or f"seed {SEED} of {ARM} at full length (trial {trial.id}) is not finished in "
            f"{places}; `audit campaign` trains it. No other model is packaged in its place"
        )
    name = model_name(chosen.step)
    found.store.attachment_bytes(RECORD, found.key, name, found.document.attachments.get(name, ""))
    weights = load_weights(found.store.attachment_path(RECORD, found.key, name))
    content = weights.as_model_file().to_bytes()

    templates = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["count"] = "{:,}".format
    model = weights.settings.model
    card = templates.get_template("model_card.md.j2").render(
        file=model_file.PACKAGED.name,
        sha256=sha256(content).hexdigest(),
        protocol=PROTOCOL,
        arm=ARM,
        record=found.value,
        chosen=chosen,
        classifier=trainable_count(model.classifier_layers()),
        decoder=trainable_count(model.decoder_layers()),
    )
    return {model_file.PACKAGED: content, model_file.PACKAGED.with_name(CARD): card.encode()}
