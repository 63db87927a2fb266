"""A page's tree as HTML that needs no other file."""

import re
from collections.abc import Mapping
from copy import deepcopy
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from audit.report.figures.canvas import Picture, in_page_colours

# With more, a table's rows are stacked on a tablet too.
_COLUMNS_ON_A_TABLET = 5


def as_html(page: Element, file: str, pictures: Mapping[str, Picture]) -> str:
    body = deepcopy(page)
    for element in list(body.iter()):
        if element.tag == "table":
            _table(element)
        elif element.tag == "picture":
            _picture(element, pictures[element.attrib.pop("name")])
        elif element.get("href", "").startswith(f"{file}#"):
            element.set("href", element.attrib["href"].removeprefix(file))
    for block in body.iter():
        if block.tag in ("p", "tr", "li", "div", "h2", "h3"):
            block.tail = "\n"
    html = ElementTree.tostring(body, encoding="unicode", method="html")
    return re.sub(
        r'<svg data-name="([\w-]+)"></svg>', lambda m: in_page_colours(pictures[m[1]].svg), html
    )


def _picture(element: Element, picture: Picture) -> None:
    """A picture that the page draws in its own way is only offered as files."""
    element.tag = "div"
    element.set("class", f"picture {element.get('class', '')}".strip())
    description = element.attrib.pop("alt")
    if element.attrib.pop("inline", "") != "no":
        holder = Element("div", {"role": "img", "aria-label": description})
        SubElement(holder, "svg", {"data-name": picture.name})
        element.insert(0, holder)


def _table(element: Element) -> None:
    """It becomes a box that scrolls if it must, with the caption under it."""
    (heading, *body), caption = element.findall("tr"), element.findall("caption")[0]
    name = element.attrib.pop("name")
    wide = "wide" if len(heading) > _COLUMNS_ON_A_TABLET else ""
    element.tag, caption.tag = "div", "p"
    element.set("class", " ".join(filter(None, ("table", wide, element.get("class")))))
    caption.attrib |= {"class": "small", "id": f"about-{name}"}
    box = Element("div", {"class": "scroll", "tabindex": "0"})
    table = SubElement(box, "table", {"aria-describedby": f"about-{name}"})
    SubElement(table, "thead").append(heading)
    SubElement(table, "tbody").extend(body)
    element[:] = [box, caption]
    for cell in heading:
        cell.set("scope", "col")
    for row in body:
        row[0].tag = "th"
        row[0].set("scope", "row")
        for cell, column in zip(row[1:], heading[1:], strict=True):
            cell.text = (cell.text or "").lstrip()
            if column.find("svg") is None:
                cell.set("data-label", "".join(column.itertext()).strip())
