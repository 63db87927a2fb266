"""Sends a document through the HTML and Markdown templates. Text never becomes markup."""

import re
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from audit.report.document import Document
from audit.report.figures.canvas import in_page_colours
from audit.report.folder import SIGNATURE

FIGURES = "figures"

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\s*(?:\d+(?=[.)])|(?=[-+])))(.)(?=[\s-]|$)")
# GitHub links bare addresses even across escapes; an empty comment keeps them as text.
_BARE_ADDRESS = re.compile(r"(?i)(?<=www)(?=\.)|(?=://)|(?<=\w)(?=@)")


def render_html(document: Document) -> str:
    return _render("page.html.j2", document, autoescape=True)


def render_markdown(document: Document) -> str:
    return re.sub(r"\n{3,}", "\n\n", _render("page.md.j2", document, autoescape=False))


def markdown_text(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", one_line(text))
    escaped = _LIST_MARKER.sub(r"\1\\\2", re.sub(r"!$", r"\\!", escaped))
    return _BARE_ADDRESS.sub("<!---->", escaped)


def markdown_code(text: str) -> str:
    # Between backticks nothing can be escaped, and a bar would still end a table's cell.
    if re.search(r"[`|]", text) or not text.strip():
        return f"<code>{markdown_text(text)}</code>"
    return f"`{one_line(text)}`"


def one_line(text: str) -> str:
    return re.sub(r"[ \x00-\x1f\x7f\x85\u2028\u2029]+", " ", text)


def _render(template: str, document: Document, *, autoescape: bool) -> str:
    environment = Environment(
        loader=PackageLoader("audit.report"),
        autoescape=autoescape,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "kind": lambda value: type(value).__name__,
        "in_page_colours": in_page_colours,
        "md": markdown_text,
        "md_code": markdown_code,
        "one_line": one_line,
        "url": lambda url: quote(url, safe=":/#"),
    }
    page = environment.get_template(template)
    return page.render(document=document, figures=FIGURES, signature=SIGNATURE)
