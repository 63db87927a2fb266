"""Writes the README's findings from the published results: python tools/readme.py"""

import json
import re
import textwrap
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from audit.capsnet.paper import load_paper
from audit.study.loading import load_axes

ROOT = Path(__file__).parents[1]

_PART = re.compile(r"(<!-- (\w+), from tools/readme\.md\.j2 -->\n).*?(<!-- end -->)", re.DOTALL)


def with_findings(readme: str, results: dict[str, Any]) -> str:
    """Each marked part becomes the template's macro of that name."""
    templates = Environment(loader=FileSystemLoader(ROOT / "tools"), undefined=StrictUndefined)
    templates.filters["signed"] = lambda value, places: f"{value:+.{places}f}".replace("-", "−")
    studies = {study["name"]: study for study in results["studies"]}
    context = results | {"studies": studies, "names": load_paper().arm_names}
    context["in_the_paper"] = [f"{key}={a.paper}" for key, a in load_axes("mnist").axes.items()]
    macros = templates.get_template("readme.md.j2").make_module(context)
    return _PART.sub(lambda part: part[1] + _laid_out(getattr(macros, part[2])()) + part[3], readme)


def _laid_out(text: str) -> str:
    """A blank line in the template ends an item of the list."""
    items = (" ".join(item.split()) for item in re.split(r"\n\s*\n(?=\s*- )", text))
    wrapper = textwrap.TextWrapper(
        width=110, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return "".join(wrapper.fill(re.sub(r" (?=[,.:;])", "", item)) + "\n" for item in items if item)


if __name__ == "__main__":
    published = json.loads((ROOT / "reports/published/results.json").read_bytes())
    page = ROOT / "README.md"
    page.write_text(with_findings(page.read_text("utf-8"), published), "utf-8")
