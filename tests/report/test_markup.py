"""From a template's tags to Markdown, CSV and LaTeX."""

import re

import pytest

from audit.report.as_markdown import as_markdown
from audit.report.as_tables import as_csv, as_latex
from audit.report.markup import parse

TABLE = """<table name="t"><caption>About 5 % &amp; more.</caption>
<tr><th>Arm</th><th>Nothing</th><th>Effect</th><th class="page-only">Plot</th></tr>
<tr><td><code>=a_b%&amp;</code><small>[1] $x$</small></td><td> <small> </small></td>
<td><data value="-0.481" data-low="-0.58" data-high="-0.38">−0.48 (−0.58 to −0.38)</data></td>
<td class="page-only"><svg/></td></tr></table>"""


@pytest.mark.parametrize(
    "html",
    [
        "<aside>a</aside>",
        "<p><em>a</em></p>",
        "<p><ul/></p>",
        "<section>loose words</section>",
        "<ul><p>a</p></ul>",
    ],
)
def test_an_unknown_block_is_an_error(html):
    with pytest.raises(ValueError, match="unknown block"):
        parse(html)


def test_a_ragged_table_is_an_error():
    with pytest.raises(ValueError, match="does not match"):
        parse('<table name="t"><caption/><tr><th/><th/></tr><tr><td>a</td></tr></table>')


def test_what_is_empty_is_dropped():
    page = parse('<p> </p><ul><li/></ul><table name="t"><caption/><tr><th>a</th></tr></table>')
    assert not len(page)


def test_a_subheading_with_nothing_under_it_is_dropped_unless_a_link_can_lead_to_it():
    page = parse('<h3>a</h3><p/><h3 id="b">b</h3><h3>c</h3><h4>d</h4><p>e</p><h4>f</h4><h3>g</h3>')
    assert [block.text for block in page] == ["b", "c", "d", "e"]


def test_csv_holds_numbers_and_no_formula():
    assert as_csv(parse(TABLE)[0]).splitlines() == [
        "Arm,Arm: note,Effect,Effect: low,Effect: high",
        "'=a_b%&,[1] $x$,-0.481,-0.58,-0.38",
    ]


def test_csv_gives_further_numbers_columns_and_lines_rows():
    lines = "".join(
        f'<span class="line">{n}: <data value="{v}">x</data></span>' for n, v in ("a1", "b2")
    )
    seeds = (
        '<data value="3" data-name="seed 0">x</data> <data value="4" data-name="seed 1">x</data>'
    )
    heading = "<caption/><tr><th>Effect</th><th>Errors</th></tr>"
    page = parse(f'<table name="t">{heading}<tr><td>{lines}</td><td>{seeds}</td></tr></table>')
    assert as_csv(page[0]).splitlines() == [
        "Effect,Effect: note,Errors: seed 0,Errors: seed 1",
        "1,a,3,4",
        "2,b,3,4",
    ]


def test_latex_holds_text_as_text():
    latex = as_latex(parse(TABLE)[0]).replace(r"\allowbreak{}", "")
    assert r"\caption{About 5 \% \& more.}" in latex
    assert "\\toprule\nArm & Effect \\\\\n\\midrule\n" in latex
    assert r"\texttt{=a\_b\%\&} {[}{[}1{]} \$x\$] & $-$0.48 (" in latex


@pytest.mark.parametrize(("rows", "words", "floats"), [(30, 1, 1), (100, 1, 3), (30, 40, 2)])
def test_a_latex_table_taller_than_a_page_continues_under_its_heading(rows, words, floats):
    body = "".join(f"<tr><td>row{n}</td><td>{'word ' * words}</td></tr>" for n in range(rows))
    heading = "<caption>Long.</caption><tr><th>Name</th><th>Text</th></tr>"
    latex = as_latex(parse(f'<table name="t">{heading}{body}</table>')[0])
    assert latex.count(r"\begin{table") == latex.count("Name") == floats
    assert re.findall(r"row(\d+)", latex) == list(map(str, range(rows)))
    assert (r"\begin{table*}" in latex) == (words > 1)
    assert latex.count(r"\label{tab:t}") == 1
    assert latex.count(r"\ref{tab:t}, continued") == floats - 1


def test_latex_may_break_an_address_after_a_slash():
    latex = as_latex(parse(TABLE.replace("About", "example.org/name"))[0])
    assert r"example.org/\allowbreak{}name" in latex


def test_markdown_leaves_out_what_only_the_page_shows():
    assert "| Arm | Effect |\n| --- | --- |\n| `=a_b%&`<br><sub>" in as_markdown(parse(TABLE))
