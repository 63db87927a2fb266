"""Fills the templates, and gathers every file that follows from them."""

from collections.abc import Mapping
from functools import cache
from typing import Protocol

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from audit.report import markup
from audit.report.as_html import as_html
from audit.report.as_markdown import as_markdown
from audit.report.as_tables import as_csv, as_latex
from audit.report.figures.gallery import Gallery
from audit.report.filters import FILTERS
from audit.report.folder import APPENDIX, APPENDIX_MARKDOWN, CITATION, MARKDOWN, PAGE
from audit.report.view import Report


class View(Protocol):
    """What a template is given as `report`."""

    @property
    def draw(self) -> Gallery: ...


def render(report: Report) -> dict[str, str | bytes]:
    pages = ((PAGE, MARKDOWN), (APPENDIX, APPENDIX_MARKDOWN))
    packages = report.template_packages
    files = render_pages(report, packages, {f"{report.layout}/{own[0]}": own for own in pages})
    if report.citable:
        files[CITATION] = _templates(packages).get_template(CITATION).render(report=report)
    return files | {file: page.html for file, page in report.further_pages.items()}


def render_pages(
    report: View, packages: tuple[str, ...], pages: Mapping[str, tuple[str, str]]
) -> dict[str, str | bytes]:
    """`pages` gives each template's HTML and Markdown file. Their tables and figures come too."""
    templates, parsed = _templates(packages), {}
    files: dict[str, str | bytes] = {}
    for template, (file, twin) in pages.items():
        page = parsed[file] = markup.parse(templates.get_template(template).render(report=report))
        files[twin] = as_markdown(page)
        for table in page.iter("table"):
            if f"{(name := 'tables/' + table.attrib['name'])}.csv" in files:
                raise ValueError(f"two tables are called {name}")
            files |= {f"{name}.csv": as_csv(table), f"{name}.tex": as_latex(table)}
    pictures = report.draw.pictures()
    for file, page in parsed.items():
        title = "".join(next(page.iter("h1")).itertext())
        body = Markup(as_html(page, file, pictures))
        files[file] = templates.get_template("frame.html").render(
            report=report, title=title, body=body
        )
    for picture in pictures.values():
        files |= {f"figures/{picture.name}.{s}": content for s, content in picture.files.items()}
    return files


@cache
def _templates(packages: tuple[str, ...]) -> Environment:
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in packages]),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        # So that a macro can be laid out on several lines, and still stand before a full stop.
        finalize=lambda value: value.strip() if isinstance(value, Markup) else value,
    )
    templates.filters |= FILTERS
    return templates
