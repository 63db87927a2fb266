"""A user's study gets a report of its own, in every file of which their text stays text."""

import csv
import json
import re
import shlex
import shutil
import subprocess

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from audit.cli import main
from audit.report.as_markdown import markdown_code, markdown_text
from audit.report.build import write_report
from tests.report.browser import PHONE_WIDTH
from tests.report.made_up import World, fill, study
from tests.report.reading import (
    broken_links,
    markdown_as_html,
    page_text,
    table,
    text_of,
    written_quickly,
)

pytestmark = pytest.mark.slow

ARM = "=1+1|<script>alert(1)</script>`$\\x{$ 'q' a_b 5% & 漢"
PROSE = "# <img src=x onerror=alert(1)> | **bold** [a](b)\n\n- </details> \x01" + "w" * 150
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
    fill(root / "store", made, range(3), [ARM], World(20, {ARM: -5}))
    fill(root / "store", study(budget="quick"), [0], ["code"], World(6, scores=False))
    write_report([root / "store"], root / "out", "@SUM(a1) ../up")
    return root / "out"


def test_it_leads_with_their_title_arms_and_curves_and_judges_no_paper(out):
    text, results = page_text(out), json.loads((out / "results.json").read_text())
    assert text.startswith("# <img src=x")
    (row,) = table(out, "study-*-effects")
    effect = results["studies"][0]["effects"][ARM]["difference"]
    assert float(row["Effect"]) == pytest.approx(effect["mean"], rel=1e-5)
    assert float(row["Effect: high"]) == pytest.approx(effect["interval"]["high"], rel=1e-5)
    assert "Training loss by step" in (out / "index.html").read_text()
    both = text + page_text(out, "appendix.html")
    assert not re.search(r"(?i)reproduc|verdict|the paper|authors|0\.26|mnist-discrep", both)
    assert (results["claims"], len(results["studies"])) == ({}, 1)
    assert (results["provenance"]["unlisted"], broken_links(out)) == (0, [])


def test_the_audits_report_keeps_it_off_the_first_page(out, tmp_path):
    store = out.parent / "store"
    result = CliRunner().invoke(main, ["report", "--store", str(store), "--out", str(tmp_path)])
    command = "audit report --protocol '@sum(a1) ../up' --out my-report"
    assert command in result.stderr
    assert command in page_text(tmp_path, "appendix.html")
    assert ARM not in page_text(tmp_path)
    assert not broken_links(tmp_path)


def test_the_protocol_may_be_named_by_its_file(out, tmp_path):
    written_quickly([out.parent / "store"], tmp_path, "elsewhere/my file.toml")
    assert page_text(tmp_path) == page_text(out)


def test_an_unknown_protocol_is_refused_with_a_guess(out, tmp_path):
    words = ["report", "--store", str(out.parent / "store"), "--out", str(tmp_path / "new")]
    result = CliRunner().invoke(main, [*words, "--protocol", "mnist-discrepancy"])
    assert (result.exit_code, "mean 'mnist-discrepancies'" in result.stderr) == (2, True)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("twins", [("index.html", "README.md"), ("appendix.html", "appendix.md")])
def test_html_and_markdown(out, twins):
    page, markdown = ((out / name).read_text() for name in twins)
    for html in (page, markdown_as_html(markdown)):
        assert not re.search(r"<script|<img src=x|<strong>bold|href=\"b\"", html)
        assert ARM in text_of(html)
        assert " ".join(PROSE.replace("\x01", "").split()) in text_of(html)
        assert html.count("<details>") == html.count("</details>")
    assert "the same trials as code, so nothing to compare" in page_text(out)
    assert all(path.name.startswith("study-") for path in (out / "figures").iterdir())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex on the PATH")
@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_the_latex_compiles(out, tmp_path, columns):
    # Another script than Latin is for the paper's own preamble to provide.
    preamble = rf"\documentclass[{columns}]{{article}}"
    preamble += r"\usepackage{booktabs}\DeclareUnicodeCharacter{6F22}{?}"
    tables = "\\clearpage\n".join(path.read_text() for path in sorted(out.glob("tables/*.tex")))
    (tmp_path / "a.tex").write_text(f"{preamble}\\begin{{document}}\n{tables}\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "a.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert result.returncode == 0, result.stdout[-2000:]
    assert b"Float too large" not in result.stdout
    assert r"b 5\% \& " in tables


def test_csv(out):
    with (out / "trials.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["arm"] for row in rows} == {"code", "twin", f"'{ARM}"}
    assert {(row["protocol"], row["budget"]) for row in rows} == {("'@sum(a1) ../up", "'-x|y")}
    assert f"'{ARM}" in {row["Arm"] for row in table(out, "study-*-errors")}


def test_commands_keep_each_name_in_one_word(out):
    commands = json.loads((out / "results.json").read_text())["studies"][0]["commands"]
    assert {ARM, "my file.toml", "-x|y"} <= set(shlex.split(commands[1]))


def test_in_a_browser(out, tab):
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
