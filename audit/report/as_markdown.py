"""A page's tree as Markdown, as GitHub reads it. Text never becomes markup.

markdownify leaves `$`, bare addresses and a cell's `|` in code live, and drops anchors and folds.
"""

import re
from html import escape
from xml.etree.ElementTree import Element

from audit.report import markup
from audit.report.folder import APPENDIX, APPENDIX_MARKDOWN, MARKDOWN, PAGE, SIGNATURE

_TWINS = {PAGE: MARKDOWN, APPENDIX: APPENDIX_MARKDOWN}
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\s*(?:\d+(?=[.)])|(?=[-+])))(.)(?=[\s-]|$)")
# GitHub links bare addresses even across escapes; an empty comment keeps them as text.
_BARE_ADDRESS = re.compile(r"(?i)(?<=www)(?=\.)|(?=://)|(?<=\w)(?=@)")


def as_markdown(page: Element) -> str:
    return f"<!-- {SIGNATURE}. -->\n\n{_block(page)}\n"


def markdown_text(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", _one_line(text))
    escaped = _LIST_MARKER.sub(r"\1\\\2", re.sub(r"!$", r"\\!", escaped))
    return _BARE_ADDRESS.sub("<!---->", escaped)


def markdown_code(text: str) -> str:
    # Between backticks nothing can be escaped, and a bar would still end a table's cell.
    if re.search(r"[`|]", text) or not text.strip():
        return f"<code>{markdown_text(text)}</code>"
    return f"`{_one_line(text)}`"


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]+", " ", text)


def _block(element: Element) -> str:
    match element.tag:
        case tag if tag in markup.GROUPS:
            shown = (part for part in markup.texts(element) if isinstance(part, Element))
            inside = "\n\n".join(filter(None, (_anchor(element), *map(_block, shown))))
            return f"<details>{inside}\n\n</details>" if tag == "details" else inside
        case "summary":
            return f"<summary>{escape(' '.join(''.join(element.itertext()).split()))}</summary>"
        case tag if tag in markup.HEADINGS:
            # In a heading, a leading number starts no list.
            title = re.sub(r"^(\d+)\\\.", r"\1.", _line(element))
            return f"{'#' * int(tag[1])} {_anchor(element)}{title}"
        case tag if tag in markup.PARAGRAPHS:
            return _anchor(element) + _line(element)
        case "ul":
            return "\n".join(f"- {_line(item)}" for item in element)
        case "pre":
            lines = "\n".join(_one_line(line.text or "") for line in element)
            return f"```{element.get('class', 'sh')}\n{lines}\n```"
        case "picture":
            alt, name = markdown_text(element.attrib["alt"]), element.attrib["name"]
            return f"![{alt}](figures/{name}.svg)<br>{_line(element)}"
        case "table":
            heading, *body = (
                [(_anchor(c) + _line(c)).removeprefix("<br>") for c in row]
                for row in markup.rows(element)
            )
            grid = (f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *body))
            return "\n".join((*grid, "", _line(element.findall("caption")[0])))
    raise ValueError(f"unknown block: <{element.tag}>")


def _anchor(element: Element) -> str:
    return f'<a id="{element.attrib["id"]}"></a>' if "id" in element.attrib else ""


def _line(element: Element) -> str:
    line = ""
    for part in markup.texts(element):
        text = markdown_text(part) if isinstance(part, str) else _inline(part)
        line = line.rstrip(" ") + text if text.startswith((" ", "<br>")) else line + text
    return line.strip()


def _inline(element: Element) -> str:
    match element.tag:
        case "a":
            file, mark, anchor = element.attrib["href"].partition("#")
            return f"[{_line(element)}]({_TWINS.get(file, file)}{mark}{anchor})"
        case "b":
            return f"<b>{_line(element)}</b>"
        case "code":
            return markdown_code(element.text or "")
        case "small":
            return f"<br><sub>{_line(element)}</sub>"
        case "span" if markup.has_class(element, "line"):
            return f"<br>{_line(element)}"
        case "span" if markup.has_class(element, "files"):
            return f" {_line(element)}"
        case "span" | "data":
            return _line(element)
    raise ValueError(f"unknown block: <{element.tag}>")
