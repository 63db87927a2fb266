"""Puts the page together."""

from collections.abc import Container
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from audit.analysis.selection import RULES, select
from audit.capsnet.capsule_page import drawing
from audit.capsnet.capsule_page.dynamic_routing import contest_in
from audit.capsnet.capsule_page.live_decoder import live_decoder_data
from audit.capsnet.stored import DECODER, GRID_LIMIT, INSPECTION, VIEWS, CapsuleViews, Inspection
from audit.report.filters import number
from audit.store.evidence import Evidence, Found
from audit.store.record import Evaluation
from audit.study.settings import Rule


@dataclass(frozen=True)
class Choice:
    """How inspected weights were chosen among their trial's checkpoints."""

    rules: tuple[Rule, ...]
    """Those that pick the weights' step. The file does not say which of them its user meant."""
    evaluations: tuple[Evaluation, ...]


@dataclass(frozen=True)
class Section:
    anchor: str
    inspection: Inspection
    names: tuple[str, ...]
    views: CapsuleViews | None
    """None if the side file is missing or damaged."""
    live: dict[str, object] | None
    choice: Choice | None


def render_capsule_page(evidence: Evidence, trials: Container[str] | None = None) -> str | None:
    """One self-contained page, to be saved beside index.html. None if nothing was inspected."""
    found = sorted(evidence.all(INSPECTION), key=_order)
    if trials is not None:
        found = [f for f in found if (own := f.value.subject.weights.trial) and own.id in trials]
    if not found:
        return None
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"draw": drawing, "grid_limit": GRID_LIMIT, "contest_in": contest_in}
    templates.filters |= {"number": number, "count": "{:,}".format}
    sections = [_section(evidence, each, n) for n, each in enumerate(found, start=1)]
    return templates.get_template("page.html").render(sections=sections)


def _order(found: Found[Inspection]) -> tuple[bool, str, str, str]:
    subject = found.value.subject
    return subject.model.kind == "capsnet", subject.title.lower(), subject.weights.name, found.key


def _section(evidence: Evidence, found: Found[Inspection], number: int) -> Section:
    subject = found.value.subject
    names = tuple(map(subject.data.class_name, range(subject.model.classes)))
    arrays, decoder = (evidence.attachment(found, name) for name in (VIEWS, DECODER))
    views = CapsuleViews(**arrays) if arrays else None
    live = live_decoder_data(subject.model, views, decoder) if views and decoder else None
    choice = _choice(found.value, evidence)
    return Section(f"weights-{number}", found.value, names, views, live, choice)


def _choice(inspection: Inspection, evidence: Evidence) -> Choice | None:
    """None without the trial's record."""
    weights = inspection.subject.weights
    found = evidence.record(weights.trial.id) if weights.trial else None
    if found is None:
        return None
    evaluations = found.value.evaluations
    picked = {rule: chosen.step for rule in RULES if (chosen := select(evaluations, rule))}
    return Choice(tuple(rule for rule in picked if picked[rule] == weights.step), evaluations)
