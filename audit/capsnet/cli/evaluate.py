import io
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from audit.atomic import write_atomically
from audit.capsnet.cli.probing import (
    ProbeRequest,
    over_seeds,
    probe_options,
    read_request,
    seed_label,
)
from audit.capsnet.cli.weights_options import weights_options
from audit.capsnet.probes.evaluation import evaluate, part_scores
from audit.capsnet.probes.probe import Setup
from audit.capsnet.stored import WEIGHTS_SCORE, WeightsScore
from audit.cli.options import check_suffix
from audit.counts import counted
from audit.errors import InputError


@click.command("evaluate")
@weights_options("every seed, and their mean")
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
def command(scores: Path | None, **options: Any) -> None:
    """Score a weights file, or an arm's seeds, on a test set, and store that for the report."""
    check_suffix("--scores", scores, ".npy")
    request = read_request(**options, every_seed=True)
    first, *others = request.chosen.files
    if others and scores:
        raise InputError("--scores holds one seed's scores; choose that with --seed")
    if others:
        _every_seed(request)
        return
    if scores and scores.exists() and first.exists() and scores.samefile(first):
        raise InputError(f"--scores: {scores} is the weights file; choose another name")
    ((score, lengths),) = request.measured(partial(evaluate, keep_scores=scores is not None))
    request.print_result(score.subject, *_shown(score, request.setup))
    try:
        request.store.write(WEIGHTS_SCORE, score.subject.key(), score)
    finally:
        # A store that cannot be written is no reason to lose the scores as well.
        if scores and lengths is not None:
            np.save(buffer := io.BytesIO(), lengths, allow_pickle=False)
            write_atomically(scores, buffer.getvalue())


def _every_seed(request: ProbeRequest) -> None:
    seeds, lines = [], []
    for score, _ in request.measured(evaluate):
        request.store.write(WEIGHTS_SCORE, score.subject.key(), score)
        text, values = _shown(score, request.setup)
        seeds.append((score.subject, values))
        lines.append(f"{seed_label(score.subject)}: {text}")
    error = over_seeds((values["error_percent"] for _, values in seeds), most=100)
    interval = "{low:.3f} to {high:.3f}".format_map(error["interval"])
    lines.append(f"mean of {len(seeds):,} seeds: {error['mean']:.3f} % (95 % interval {interval})")
    request.print_seeds(seeds, "\n".join(lines), error_percent=error)


def _shown(score: WeightsScore, setup: Setup) -> tuple[str, dict[str, Any]]:
    """As text, and as JSON."""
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
    values["routing"] = score.routing and score.routing.model_dump()
    return text, values


def _in_words(errors: float, examples: int) -> str:
    percent = 100 * errors / examples
    return f"{counted(errors, 'error')} in {counted(examples, 'example')} ({percent:.2f} %)"
