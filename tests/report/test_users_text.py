"""Text from a user's protocol stays text in every file of the report."""

import csv
import json
import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from audit.report.build import write_report
from audit.report.render import markdown_code, markdown_text
from tests.report.browser import PHONE_WIDTH, tab  # noqa: F401
from tests.report.made_up import World, fill, study
from tests.report.reading import markdown_as_html, text_of

ARM = "=1+1|<script>alert(1)</script>`$\\x{$ 'q' 漢"
PROSE = "# <img src=x onerror=alert(1)> | **bold** [a](b)\n\n- </details> " + "w" * 150
PROTOCOL = f"""
name = "@sum(a1) ../up"
title = {json.dumps(PROSE)}
description = {json.dumps(PROSE)}
dataset = "mnist"
arms.code = {{}}
arms.twin = {{}}
budgets."-x|y" = {{ trials = 2, steps = 10, data.test_examples = 100 }}

[arms.{json.dumps(ARM)}]
description = {json.dumps(PROSE)}
training.learning_rate = 0.001
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root = tmp_path_factory.mktemp("user")
    (root / "my file.toml").write_text(PROTOCOL)
    made = study(root / "my file.toml", "-x|y")
    fill(root / "store", made, arms=["code", "twin"], world=World(20))
    fill(root / "store", made, range(3), [ARM], World(20))
    write_report([root / "store"], root / "out")
    return root / "out"


def test_html_and_markdown(out):
    page = (out / "index.html").read_text()
    for html in (page, markdown_as_html((out / "README.md").read_text())):
        assert not re.search(r"<script|<img src=x|<strong>bold|href=\"b\"", html)
        assert ARM in text_of(html)
        assert " ".join(PROSE.split()) in text_of(html)
        assert html.count("<details>") == html.count("</details>")
        assert "the same trials as code, so nothing to compare" in text_of(html)
    assert all(path.name.startswith("study-") for path in (out / "figures").iterdir())


def test_csv(out):
    with (out / "trials.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["arm"] for row in rows} == {"code", "twin", f"'{ARM}"}
    assert {(row["protocol"], row["budget"]) for row in rows} == {("'@sum(a1) ../up", "'-x|y")}


def test_commands_keep_each_name_in_one_word(out):
    commands = json.loads((out / "results.json").read_text())["studies"][0]["commands"]
    assert {ARM, "my file.toml", "-x|y"} <= set(shlex.split(commands[1]))


def test_in_a_browser(out, tab):  # noqa: F811
    page = tab.open(out / "index.html", PHONE_WIDTH)
    page.evaluate("document.querySelectorAll('details').forEach(fold => { fold.open = true })")
    assert page.locator("script, img").count() == 0
    assert (tab.errors, tab.requests, tab.sideways_scroll()) == ([], [], 0)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text("ab1 \n\\`*_{}[]()<>|&~$#!-+.:/@=;", min_size=1, max_size=12).filter(str.strip))
def test_any_text_survives_markdown(text):
    words = " ".join(text.split())
    for markdown in (
        f"x{markdown_code(text)}",
        f"| x{markdown_code(text)} |\n| --- |",
        f"| x{markdown_text(text)} |\n| --- |",
    ):
        assert text_of(markdown_as_html(markdown))[1:].strip() == words
    html = markdown_as_html(f"<i></i>\n\n{markdown_text(text).strip()}")
    assert set(re.findall(r"<(\w+)", html)) <= {"p", "i"}
    assert text_of(html) == words
