"""Reads a report back as its readers get it."""

import re
from html import unescape

# Installed with rich. With these two rules it reads Markdown as GitHub does.
from markdown_it import MarkdownIt


def markdown_as_html(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


def text_of(html):
    """The words of a page, without its figures."""
    shown = re.sub(r"<(head|svg)\b.*?</\1>|<!--.*?-->", "", html, flags=re.DOTALL)
    return " ".join(unescape(re.sub(r"<[^>]*>", "", shown)).split())


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
