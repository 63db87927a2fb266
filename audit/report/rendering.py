"""Fills the templates, and gathers every file that follows from them."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from audit.analysis import effects, noise, optimism
from audit.analysis.ensembles import LEAST_TO_RESAMPLE
from audit.analysis.replications import reused
from audit.analysis.results import percent
from audit.analysis.seed_order import PERMUTATIONS
from audit.capsnet.analysis import networks
from audit.capsnet.analysis.equivariance import by_training
from audit.capsnet.stored import PRIORS_MISFIT, SATURATED_LENGTH
from audit.data.registry import OFFICIAL
from audit.report import commands, curves, highlights, markup
from audit.report.anchors import ANCHORS
from audit.report.as_html import as_html
from audit.report.as_markdown import as_markdown
from audit.report.as_tables import as_csv, as_latex
from audit.report.figures.gallery import Gallery
from audit.report.filters import FILTERS
from audit.report.folder import APPENDIX, APPENDIX_MARKDOWN, CITATION, MARKDOWN, PAGE, SIGNATURE
from audit.stats import looks
from audit.stats.estimators import ONE_LOOK, POWER
from audit.store import agreement
from audit.store.crosscheck import AUTHORS
from audit.store.evidence import UNLISTED_REMEDY
from audit.study.claims import load_claims
from audit.version import __version__


def render(kind: str, context: Mapping[str, Any]) -> dict[str, str | bytes]:
    """`kind` is the folder of templates: "audit", or "study" for one protocol alone."""
    templates, gallery = _templates(), Gallery()
    citation = templates.get_template(CITATION).render(context)
    context = {**context, "draw": gallery, "citation": citation}
    files: dict[str, str | bytes] = {CITATION: citation}
    for file, twin in ((PAGE, MARKDOWN), (APPENDIX, APPENDIX_MARKDOWN)):
        page = markup.parse(templates.get_template(f"{kind}/{file}").render(context))
        title = "".join(next(page.iter("h1")).itertext())
        body = Markup(as_html(page, file, gallery.pictures))
        files[file] = templates.get_template("frame.html").render(title=title, body=body)
        files[twin] = as_markdown(page)
        for table in page.iter("table"):
            if f"{(name := 'tables/' + table.attrib['name'])}.csv" in files:
                raise ValueError(f"two tables are called {name}")
            files |= {f"{name}.csv": as_csv(table), f"{name}.tex": as_latex(table)}
    for picture in gallery.pictures.values():
        files |= {f"figures/{picture.name}.{s}": content for s, content in picture.files.items()}
    return files


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("audit.report"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        # So that a macro can be laid out on several lines, and still stand before a full stop.
        finalize=lambda value: value.strip() if isinstance(value, Markup) else value,
    )
    templates.filters |= FILTERS | ANCHORS
    modules = (agreement, commands, curves, effects, highlights, looks, networks, noise, optimism)
    templates.globals |= {module.__name__.rpartition(".")[2]: module for module in modules}
    templates.globals |= {
        "published": load_claims(),
        "version": __version__,
        "by_training": by_training,
        "percent": percent,
        "reused": reused,
        "AUTHORS": AUTHORS,
        "DATA_NAMES": OFFICIAL,
        "LEAST_TO_RESAMPLE": LEAST_TO_RESAMPLE,
        "ONE_LOOK": ONE_LOOK,
        "PERMUTATIONS": PERMUTATIONS,
        "POWER": POWER,
        "PRIORS_MISFIT": PRIORS_MISFIT,
        "SATURATED_LENGTH": SATURATED_LENGTH,
        "SIGNATURE": SIGNATURE,
        "UNLISTED_REMEDY": UNLISTED_REMEDY,
    }
    return templates
