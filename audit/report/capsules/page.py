"""Puts the page together."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from audit.store.evidence import Evidence
from audit.store.probes import INSPECTION


def render_capsule_page(evidence: Evidence) -> str | None:
    """One self-contained page, to be saved beside index.html. None if nothing was inspected."""
    if not (inspections := [found.value for found in evidence.all(INSPECTION)]):
        return None
    templates = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("page.html").render(inspections=inspections)
