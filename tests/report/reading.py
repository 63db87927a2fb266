"""Reads a report back as its readers get it."""

import csv
import re
from html import unescape
from unittest.mock import patch

# Installed with rich. With these two rules it reads Markdown as GitHub does.
from markdown_it import MarkdownIt

from audit.report import build
from audit.report.build import write_report
from audit.report.figures import canvas
from audit.report.figures.canvas import FORMATS, Picture

_BLOCK_ENDS = r"(?=</(?:p|li|t[dh]|h\d|summary|nav|figcaption)>|<small|<sub>)"


def written_quickly(stores, out, protocol=None):
    """Figures are plotted and left blank, since saving them takes most of a report's time."""
    blank = dict.fromkeys(FORMATS, b"<svg></svg>")
    with (
        patch.object(canvas, "exported", lambda name, _: Picture(name, blank)),
        patch.object(build, "usable_cores", lambda: 1),
    ):
        write_report(stores, out, protocol)
    return out


def markdown_as_html(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


def text_of(html):
    """The words of a page, without its figures."""
    shown = re.sub(r"<(head|svg)\b.*?</\1>|<!--.*?-->", "", html, flags=re.DOTALL)
    return " ".join(unescape(re.sub(r"<[^>]*>", "", re.sub(_BLOCK_ENDS, " ", shown))).split())


def page_text(out, name="index.html"):
    return text_of((out / name).read_text("utf-8"))


def table(out, name):
    """The rows of the one table whose name matches."""
    (path,) = (out / "tables").glob(f"{name}.csv")
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def broken_links(out):
    """Those within the report that lead to no file, or to no place in it."""
    files, broken = files_in(out), []
    pages = {name: files[name].decode() for name in files if name.endswith((".html", ".md"))}
    pages |= {n: markdown_as_html(text) for n, text in pages.items() if n.endswith(".md")}
    for name, html in pages.items():
        for file, anchor in re.findall(r'<a [^>]*href="(?!https:)([^"#]*)#?([^"]*)"', html):
            target = file or name
            if target not in files or (anchor and pages[target].count(f' id="{anchor}"') != 1):
                broken.append(f"{name}: {file}#{anchor}")
    return broken


def linked_numbers(out):
    """Each one's value, and its anchor in the appendix."""
    pages = "".join((out / name).read_text("utf-8") for name in ("index.html", "appendix.html"))
    return re.findall(r'<data value="([^"]*)"[^>]*><a href="[^"#]*#([^"]*)"', pages)


def misleading_links(out):
    """Those from a number to anything but a table's row whose one mean is that number."""
    rows = re.findall(r"<tr\b.*?</tr>", (out / "appendix.html").read_text("utf-8"), re.DOTALL)
    means = {
        anchor: re.findall(r'data-label="(?:Mean|Ours|Effect)"><data value="([^"]*)"', row)
        for row in rows
        for anchor in re.findall(r' id="([^"]*)"', row)
    }
    return [(value, to) for value, to in linked_numbers(out) if means.get(to) != [value]]


def unfit_exports(out):
    """Files with a hash in their name, no title, a cut label, or several values in a cell."""
    unfit = []
    for path in (*out.glob("tables/*"), *out.glob("figures/*.svg")):
        text = path.read_text("utf-8")
        faults = {
            "hash": re.search("[0-9a-f]{12}", path.name + "".join(re.findall("label{.*", text))),
            "no title": path.suffix == ".tex" and r"\caption{\textbf{" not in text,
            "cut label": path.suffix == ".svg" and re.search(r"…|\[\.\.\.\]", text),
        }
        if path.suffix == ".csv":
            cells = (c for row in table(out, path.stem) for k, c in row.items() if ":" not in k)
            several = r"[-+−]?\d+\.\d+\D{0,4}[ ±(][-+−]?\d"
            faults["several values"] = any(re.match(several, cell) for cell in cells)
        unfit += [f"{path.name}: {fault}" for fault, found in faults.items() if found]
    return unfit
