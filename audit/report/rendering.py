"""Fills the templates, and gathers every file that follows from them."""

from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from audit.report import markup
from audit.report.as_html import as_html
from audit.report.as_markdown import as_markdown
from audit.report.as_tables import as_csv, as_latex
from audit.report.filters import FILTERS
from audit.report.folder import APPENDIX, APPENDIX_MARKDOWN, CITATION, MARKDOWN, PAGE
from audit.report.view import Report


def render(report: Report) -> dict[str, str | bytes]:
    templates, gallery = _templates(report.template_packages), report.draw
    files: dict[str, str | bytes] = {file: page.html for file, page in report.further_pages.items()}
    if report.citable:
        files[CITATION] = templates.get_template(CITATION).render(report=report)
    for file, twin in ((PAGE, MARKDOWN), (APPENDIX, APPENDIX_MARKDOWN)):
        page = markup.parse(templates.get_template(f"{report.layout}/{file}").render(report=report))
        title = "".join(next(page.iter("h1")).itertext())
        body = Markup(as_html(page, file, gallery.pictures))
        files[file] = templates.get_template("frame.html").render(
            report=report, title=title, body=body
        )
        files[twin] = as_markdown(page)
        for table in page.iter("table"):
            if f"{(name := 'tables/' + table.attrib['name'])}.csv" in files:
                raise ValueError(f"two tables are called {name}")
            files |= {f"{name}.csv": as_csv(table), f"{name}.tex": as_latex(table)}
    for picture in gallery.pictures.values():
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
