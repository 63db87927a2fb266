from pathlib import Path

from markdown_it import MarkdownIt


def script(page, name):
    """The block of code in that page whose first line names it."""
    text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
    (code,) = (t.content for t in MarkdownIt().parse(text) if t.content.startswith(f"# {name}\n"))
    return code
