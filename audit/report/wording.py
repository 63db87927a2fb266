"""Numbers, budgets and studies in words, the same way in every section."""

from collections.abc import Mapping

from audit.analysis.estimators import Estimate
from audit.analysis.results import ArmResults, StudyResults
from audit.data.interface import DataIdentity
from audit.report.document import Code, Link, Note, Number, Text, joined
from audit.study.claims import load_claims

# Below this standard error, in points, two decimals would hide the interval.
_FINE_ERROR = 0.02
_FRAMEWORKS = {"torch": "PyTorch", "tensorflow": "TensorFlow"}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def number(value: float, *, signed: bool = False, digits: int = 2) -> str:
    value = round(value, digits) or 0.0
    return f"{value:{'+' if signed and value else ''}.{digits}f}".replace("-", "−")


def mean(found: Estimate, *, signed: bool = False) -> str:
    return number(found.mean, signed=signed, digits=_digits(found))


def interval(found: Estimate, *, signed: bool = False, gap: bool = False) -> str:
    """The 95 % interval, or why there is none. A `gap` is signed, and cannot be negative."""
    if (bounds := found.interval()) is None:
        return "no interval"
    if not found.standard_error:
        return "no spread"
    # With two or three trials, a t interval can reach past what a percentage can be.
    ends = (max(bounds.low, -100 if signed and not gap else 0), min(bounds.high, 100))
    return " to ".join(number(end, signed=signed, digits=_digits(found)) for end in ends)


def estimated(found: Estimate, *, signed: bool = False, gap: bool = False, unit: str = "") -> Text:
    bounds = interval(found, signed=signed, gap=gap)
    return [Number(mean(found, signed=signed) + unit), " ", Number(f"({bounds})")]


def stacked(found: Estimate, *, signed: bool = False, gap: bool = False) -> Text:
    """For a narrow column: the interval goes under the mean."""
    return [
        Number(mean(found, signed=signed)),
        Note(Number(interval(found, signed=signed, gap=gap))),
    ]


def p_value(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def backend(name: str) -> str:
    return _FRAMEWORKS.get(name, name)


def plain_arm(results: StudyResults, name: str) -> Text:
    """In words that need no knowledge of this project, where there are any."""
    words = load_claims().plain.arms.get(name) if results.study.shipped else None
    return words or ["the arm ", Code(name)]


def data_title(data: DataIdentity) -> str:
    return data.label


def arm_length(arm: ArmResults) -> str:
    trial, epochs = arm.design.trial, arm.design.settings.training.epochs
    done, part = divmod(trial.steps, trial.steps_per_epoch)
    length = count(trial.steps, "step") if part else f"{done} of {count(epochs, 'epoch')}"
    limit = trial.data_settings.train_examples
    return f"{length} on {limit:,} training examples" if limit else length


def stop(results: StudyResults) -> str:
    """Where the study's trials end."""
    budget = results.study.budget
    if results.stopped_early and budget.steps:
        return count(budget.steps, "step")
    if results.stopped_early and budget.epochs:
        return count(budget.epochs, "epoch")
    limit = results.arms[results.study.reference].design.trial.data_settings.train_examples
    return f"the whole schedule on {limit:,} training examples" if limit else "the whole schedule"


def trial_count(results: StudyResults) -> str:
    counts = [len(arm.trials) for arm in results.with_trials]
    if not counts:
        return "no finished trial"
    most = count(max(counts), "trial")
    return most if min(counts) == max(counts) else f"{min(counts):,} to {most}"


def conditions(results: StudyResults, trials: str | None = None, length: str | None = None) -> str:
    """All that a figure from this study must be quoted with."""
    study = results.study
    # With another stop, the budget's name would promise a length that was not run.
    budget = [] if study.stop_overridden else [f"{study.budget_name} budget"]
    parts = [
        data_title(study.data),
        *budget,
        length or stop(results),
        trials or trial_count(results),
    ]
    reference = results.arms[study.reference].design
    if not reference.whole_test and (sample := reference.trial.data_settings.test_examples):
        parts.append(f"{min(sample, study.data.test_size):,} test examples")
    if not study.shipped:
        parts.append("a user's protocol")
    if results.exploratory:
        parts.append("exploratory")
    return ", ".join(parts)


def arm_conditions(results: StudyResults, arm: ArmResults) -> str:
    return conditions(results, count(len(arm.trials), "trial"), arm_length(arm))


def study_name(results: StudyResults) -> str:
    return f"{results.study.protocol} on {backend(results.study.backend)}: {conditions(results)}"


def slug(results: StudyResults) -> str:
    """For file names, in which a user's text has no place."""
    study = results.study
    name = study.protocol if study.protocol in load_claims().paper.protocols else "study"
    return f"{name}-{results.id}"


def study_cell(results: StudyResults, arm: ArmResults) -> Text:
    where = f"{results.study.protocol} on {backend(arm.design.trial.backend)}"
    return [Code(arm.name), f" in {where}", Note(arm_conditions(results, arm))]


def environment(facts: Mapping[str, str]) -> str:
    return ", ".join(f"{key} {value}" for key, value in sorted(facts.items()))


def code_links(places: tuple[str, ...]) -> Text:
    paper = load_claims().paper
    links = (Link(place.rpartition("/")[2], paper.code_url(place)) for place in places)
    return joined(links, last=None)


def _digits(found: Estimate) -> int:
    return 3 if 0 < (found.standard_error or 0) < _FINE_ERROR else 2
