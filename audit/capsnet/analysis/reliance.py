"""What trained networks rely on: their error with parts of the routing switched off afterwards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from audit.analysis.results import ArmResults, percent
from audit.capsnet.analysis.selected_weights import at_selected
from audit.capsnet.stored import RoutingSummary, Subject, WeightsScore
from audit.stats.estimators import Estimate, estimate

SWITCHES: dict[str, dict[str, str]] = {
    "as-trained": {},
    "no-priors": {"log_priors": "off"},
    "uniform-no-priors": {"coupling": "uniform", "log_priors": "off"},
    "uniform": {"coupling": "uniform"},
}


@dataclass(frozen=True)
class Reliance:
    """Of a file that the authors released, or of the seeds that have been scored all four ways."""

    subject: Subject
    """The first network, as trained."""
    by_seed: Mapping[str, Mapping[int, float]]
    """Errors, by the names of `SWITCHES`. A released file stands as seed 0."""
    errors: Mapping[str, Estimate | None]
    routing: RoutingSummary | None
    """The mean over the networks, if each has one."""


def of_seeds(arm: ArmResults, scores: Sequence[WeightsScore]) -> Reliance | None:
    return _reliance({name: at_selected(arm, scores, own) for name, own in SWITCHES.items()})


def of_released(plain: WeightsScore, scores: Sequence[WeightsScore]) -> Reliance | None:
    """On the same test as `plain`."""
    same = [score for score in scores if _question(score) == _question(plain)]
    return _reliance(
        {
            name: dict(enumerate([score for score in same if score.subject.switched == own][:1]))
            for name, own in SWITCHES.items()
        }
    )


def released_scores(scores: Sequence[WeightsScore]) -> list[WeightsScore]:
    """Each of the authors' files, unswitched, on its largest test."""
    plain = (s for s in scores if s.subject.weights.released and not s.subject.switched)
    by_size = sorted(
        plain, key=lambda score: (score.subject.examples, score.subject.data.canonical)
    )
    return list({score.subject.weights.sha256: score for score in by_size}.values())


def _question(score: WeightsScore) -> tuple[object, ...]:
    subject = score.subject
    return subject.weights.sha256, subject.data, subject.view, subject.examples, score.metric


def _reliance(scores: Mapping[str, Mapping[int, WeightsScore]]) -> Reliance | None:
    if not (seeds := sorted(set.intersection(*map(set, scores.values())))):
        return None
    by_seed = {
        name: {seed: percent(own[seed].outcome, own[seed].metric) for seed in seeds}
        for name, own in scores.items()
    }
    plain = [scores["as-trained"][seed] for seed in seeds]
    summaries = [vars(score.routing) for score in plain if score.routing]
    routing = None
    if len(summaries) == len(plain):
        routing = RoutingSummary(**{k: fmean(own[k] for own in summaries) for k in summaries[0]})
    errors = {name: estimate(own.values()) for name, own in by_seed.items()}
    return Reliance(plain[0].subject, by_seed, errors, routing)
