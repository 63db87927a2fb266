"""Every relative link in the manual leads to a file, and to an anchor in it."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [
    page.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/*.md", "examples/**/README.md")
    for page in sorted(ROOT.glob(pattern))
]


def html(page):
    return MarkdownIt().enable("table").render(page.read_text(encoding="utf-8"))


def anchors(page):
    """Those that are written out, and those that GitHub gives to headings."""
    text = html(page)
    headings = re.findall(r"<h\d>(.*?)</h\d>", text)
    slugs = (re.sub(r"<.*?>|&\w+;|[^\w -]", "", h).lower().replace(" ", "-") for h in headings)
    return {*slugs, *re.findall(r'\bid="(.*?)"', text)}


def broken_links(page):
    for link in re.findall(r'\b(?:href|src)="(.*?)"', html(page)):
        parts = urlsplit(link)
        if parts.scheme:
            continue
        target = page.parent / unquote(parts.path) if parts.path else page
        if not target.exists() or (
            parts.fragment and unquote(parts.fragment) not in anchors(target)
        ):
            yield link


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_resolves(page):
    assert list(broken_links(ROOT / page)) == []


def test_a_missing_file_or_anchor_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `run` verb's flags\n\n[a](#the-run-verbs-flags) [b](page.md#gone) [c](gone.md) "
        '<img src="gone.svg"> [d](https://example.org/#gone) `[e](code.md)`'
    )
    assert list(broken_links(page)) == ["page.md#gone", "gone.md", "gone.svg"]


def test_the_readme_lists_every_page():
    readme = html(ROOT / "README.md")
    assert [page for page in PAGES if page.startswith("docs/") and page not in readme] == []
