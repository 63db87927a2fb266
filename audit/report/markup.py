"""A rendered template as a tree: the one source of a page, its Markdown and its tables' files.

Templates write well-formed HTML from the tags below, and two things of their own: `<table name>`,
whose first row is its heading, and `<picture name>`, which stands for a drawn figure.
"""

import re
from collections.abc import Iterator
from itertools import zip_longest
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from audit.report.figures.canvas import FORMATS

GROUPS = {"body", "header", "main", "section", "footer", "figure", "details"}
HEADINGS = ("h1", "h2", "h3", "h4")
PARAGRAPHS = {"p", "nav", "figcaption"}
_BLOCKS = {*GROUPS, *HEADINGS, *PARAGRAPHS, "summary", "ul", "pre", "table", "picture"}
_INLINE = {"a", "b", "code", "data", "small", "span", "svg"}
_PARTS = {"ul": {"li"}, "pre": {"code"}, "table": {"caption", "tr"}, "tr": {"th", "td"}}

PAGE_ONLY = "page-only"
"""The class of what only the HTML page shows."""

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_SPACES = re.compile(r"[ \t\r\n]+")


def parse(html: str) -> Element:
    """Without what is empty, and with links to each table's and figure's files."""
    body = ElementTree.fromstring(f"<body>{_NOT_XML.sub(' ', html)}</body>")
    _tidy(body)
    return body


def has_class(element: Element, name: str) -> bool:
    return name in element.get("class", "").split()


def rows(table: Element) -> list[list[Element]]:
    """The heading first, and without the columns that only the page shows."""
    return [[c for c in row if not has_class(c, PAGE_ONLY)] for row in table.findall("tr")]


def texts(element: Element) -> Iterator[str | Element]:
    """Its text and its children, in order."""
    yield element.text or ""
    for child in element:
        if not has_class(child, PAGE_ONLY):
            yield child
        yield child.tail or ""


def _tidy(element: Element) -> None:
    if element.tag in ("code", "svg"):
        return
    holds_blocks = element.tag in GROUPS or element.tag in _PARTS
    allowed = _BLOCKS if element.tag in GROUPS else _PARTS.get(element.tag, _INLINE)
    element.text = _tidy_text(element.text, holds_blocks)
    kept: list[Element] = []
    for child in element:
        if child.tag not in allowed:
            raise ValueError(f"unknown block: <{child.tag}> inside <{element.tag}>")
        child.tail = _tidy_text(child.tail, holds_blocks)
        _tidy(child)
        if child.tag == "picture":
            _add_links(child, "Figure", "figures", FORMATS)
        if child.tag == "table" and not _keep_filled(child):
            continue
        if child.tag in ("p", "li", "ul", "small", "pre") and _is_empty(child):
            _keep_tail(element, kept, child)
            continue
        kept.append(child)
    element[:] = [child for child, after in zip_longest(kept, kept[1:]) if not _bare(child, after)]


def _bare(element: Element, after: Element | None) -> bool:
    """A subheading with nothing under it, to which no link can lead."""
    if element.tag not in HEADINGS[2:] or "id" in element.attrib:
        return False
    return after is None or after.tag in HEADINGS[: HEADINGS.index(element.tag) + 1]


def _keep_tail(parent: Element, earlier: list[Element], dropped: Element) -> None:
    if earlier:
        earlier[-1].tail = f"{earlier[-1].tail}{dropped.tail}"
    else:
        parent.text = f"{parent.text}{dropped.tail}"


def _tidy_text(text: str | None, between_blocks: bool) -> str:
    if between_blocks and text and text.strip():
        raise ValueError(f"unknown block: the text {text.strip()!r} is in no paragraph")
    return "" if between_blocks else _SPACES.sub(" ", text or "")


def _is_empty(element: Element) -> bool:
    return not (len(element) or (element.text or "").strip())


def _keep_filled(table: Element) -> bool:
    """Drops the columns that have nothing under their heading. False if no row is there."""
    heading, *body = table.findall("tr")
    if any(len(row) != len(heading) for row in body):
        raise ValueError(f"table {table.get('name')}: a row does not match the heading")
    filled = [not all(_is_empty(row[n]) for row in body) for n in range(len(heading))]
    for row in (heading, *body):
        row[:] = [cell for cell, keep in zip(row, filled, strict=True) if keep]
    if (caption := table.find("caption")) is None:
        raise ValueError(f"table {table.get('name')}: it has no caption")
    _add_links(caption, "Table", "tables", ("csv", "tex"), table.attrib["name"])
    return bool(body)


def _add_links(
    element: Element, what: str, folder: str, suffixes: tuple[str, ...], name: str = ""
) -> None:
    links = SubElement(element, "span", {"class": "files"})
    links.text = f" {what}: "
    for suffix in suffixes:
        link = SubElement(links, "a", href=f"{folder}/{name or element.attrib['name']}.{suffix}")
        link.text = "LaTeX" if suffix == "tex" else suffix.upper()
        link.tail = "" if suffix == suffixes[-1] else ", "
