import io
from pathlib import Path
from typing import Any

import click

from audit.atomic import write_atomically
from audit.cli.probing import print_result, probe_options, read_request, shown_progress
from audit.counts import counted
from audit.errors import InputError


@click.command("evaluate")
@probe_options
@click.option(
    "--scores",
    metavar="OUT.npy",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the capsule lengths, as (examples, classes) in the test set's order.",
)
@click.option(
    "--partners",
    metavar="N",
    type=click.IntRange(min=1),
    help="MultiMNIST: pairs for each test digit. The paper has 1000. [default: 1]",
)
def command(store: Path, as_json: bool, scores: Path | None, **request: Any) -> None:
    """Score a weights file on a test set, and store the result for the report."""
    import numpy as np

    from audit.probes.evaluation import evaluate, part_scores
    from audit.store.probes import WEIGHTS_SCORE
    from audit.store.store import Store

    weights, setup = read_request(**request)
    if scores and scores.exists() and scores.samefile(request["weights"]):
        raise InputError(f"--scores: {scores} is the weights file; choose another name")
    with shown_progress() as progress:
        score, lengths = evaluate(weights, setup, progress, keep_scores=scores is not None)

    subject, outcome = score.subject, score.outcome
    errors = int(score.errors) if score.errors % 1 == 0 else score.errors
    percent = 100 * errors / subject.examples
    text = _in_words(errors, subject.examples)
    if outcome.objects > 1:
        text += (
            f"; {counted(outcome.missed, 'object')} missed, in {counted(outcome.failed, 'image')}"
        )
    parts = part_scores(score, setup)
    text += "".join(f"\n  {p.title}: {_in_words(p.errors, p.examples)}" for p in parts)
    values: dict[str, Any] = {"errors": errors, "error_percent": percent, "metric": score.metric}
    values |= {"missed_objects": outcome.missed, "failed_examples": outcome.failed}
    values["parts"] = [part._asdict() for part in parts]
    print_result(subject, setup, text, values, as_json)

    try:
        Store(store).write(WEIGHTS_SCORE, subject.key(), score)
    finally:
        # A store that cannot be written is no reason to lose the scores as well.
        if scores and lengths is not None:
            np.save(buffer := io.BytesIO(), lengths, allow_pickle=False)
            write_atomically(scores, buffer.getvalue())


def _in_words(errors: float, examples: int) -> str:
    percent = 100 * errors / examples
    return f"{counted(errors, 'error')} in {counted(examples, 'example')} ({percent:.2f} %)"
