"""Which of a log's columns are wanted, and what their names say."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from audit.counts import first_few
from audit.data.files import BadFileError
from audit.study.loading import folded_name

Better = Literal["higher", "lower"]

EPOCHS = ("epoch", "epochs")
STEPS = ("global_step", "step", "steps", "_step", "iteration", "iter")
RUNS = ("seed", "random_seed", "run", "run_id", "run_name", "trial", "fold", "repeat")
# Under any other folder such a name is a metric's, as in `time/epoch`.
_COUNTERS_FOLDERS = re.compile(r"|train(er|ing)?|val(idation)?|eval|test|config|h?params|args")

# A chart that Weights & Biases exports has a column for each run, as `run - metric__MIN`.
CHARTED = re.compile(r"(?P<run>.+) - (?P<metric>.+?)(?P<bound>__MIN|__MAX)?", re.IGNORECASE)

_ACCURACIES = {"acc", "accuracy", "auc", "auroc", "f1", "precision", "recall", "iou", "miou", "map"}
_OVERLAPS = {"dice", "rouge", "ssim", "ndcg", "mrr", "prec"}
_ERROR_RATES = {"err", "error", "errors", "misclassification", "wer", "cer"}
_WORDS: dict[Better, set[str]] = {
    "higher": {*_ACCURACIES, *_OVERLAPS, "bleu", "psnr", "r2", "reward"},
    "lower": {
        *_ERROR_RATES,
        "loss",
        "mse",
        "rmse",
        "mae",
        "nll",
        "perplexity",
        "ppl",
        "crossentropy",
    },
}
_RATES = {*_ACCURACIES, *_OVERLAPS, *_ERROR_RATES, "top"}
_NOT_RATES = {"squared", "absolute", "abs", "square"}
_MOST_LISTED = 60


@dataclass(frozen=True)
class Columns:
    """As the user named them."""

    test: str | None
    validation: str | None = None
    seed: str | None = None
    step: str | None = None

    @property
    def metrics(self) -> list[str]:
        return [name for name in (self.test, self.validation) if name]

    def wants(self, column: str) -> bool:
        names = [column, charted["metric"]] if (charted := CHARTED.fullmatch(column)) else [column]
        asked = [name for name in (*self.metrics, self.seed, self.step) if name]
        return bool(among([column], (*EPOCHS, *STEPS, *RUNS))) or any(
            _could_be(own, name) for own in asked for name in names
        )


def find(asked: str, columns: Iterable[str]) -> str | None:
    """Its exact name, or else the one column that differs in case or in a leading folder."""
    found = [column for column in columns if _could_be(asked, column)]
    whole = [column for column in found if folded_name(column) == folded_name(asked)]
    if asked in found:
        return asked
    if len(found := whole or found) > 1:
        raise BadFileError(f"{asked!r} could be {listed(found)}; name one of them")
    return next(iter(found), None)


def missing(flag: str, asked: str, columns: Iterable[str]) -> BadFileError:
    # No nearest name is offered: to `test_accuracy`, that would be the validation set's.
    return BadFileError(f"{flag}: there is no column {asked!r}. It has {listed(columns)}")


def listed(columns: Iterable[str]) -> str:
    return first_few(list(dict.fromkeys(map(repr, columns))), _MOST_LISTED)


def among(columns: Iterable[str], usual: Sequence[str]) -> list[str]:
    """The columns that have one of these names, in the names' order."""
    found = [
        column
        for column in columns
        if last_part(column) in usual
        and _COUNTERS_FOLDERS.fullmatch(f"/{folded_name(column)}".split("/")[-2])
    ]
    return sorted(found, key=lambda column: usual.index(last_part(column)))


def last_part(column: str) -> str:
    return folded_name(column).rpartition("/")[2].replace(" ", "_")


def better_by_name(column: str) -> Better | None:
    words = _words(column)
    found = [better for better, own in _WORDS.items() if words & own]
    return found[0] if len(found) == 1 and not words & {"neg", "negative"} else None


def is_rate(column: str) -> bool:
    """Whether some would log it as a fraction, and others in percent."""
    words = _words(column)
    return bool(words & _RATES) and not words & _NOT_RATES


def _could_be(asked: str, column: str) -> bool:
    return f"/{folded_name(column)}".endswith(f"/{folded_name(asked)}")


def _words(column: str) -> set[str]:
    """Of `val_acc@1`, `valAcc` and `top5Error` alike."""
    apart = re.sub(r"(?<=[a-z\d])(?=[A-Z][a-z])", " ", column).lower()
    return {*re.findall(r"[a-z]+", apart), *re.findall(r"[a-z]+\d+", apart)}
