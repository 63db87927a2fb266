"""A report replaces the one before it, and never a file of the user's."""

import json

import pytest
from click.testing import CliRunner

from audit.atomic import WriteError, write_atomically
from audit.cli import main
from audit.errors import InputError
from audit.report import folder
from audit.report.folder import SIGNATURE, write_folder

pytestmark = pytest.mark.slow

OPTIONAL = [
    "appendix.html",
    "capsules.html",
    "audit.bib",
    *(f"tables/claims.{kind}" for kind in ("csv", "tex")),
    *(f"figures/seeds.{kind}" for kind in ("pdf", "png", "svg")),
]


def report(edition, optional=OPTIONAL):
    """With the marks that every release has written."""
    files = {name: b"\x89" + edition.encode() for name in optional}
    files["index.html"] = f'<meta content="Written by capsnet-audit">{edition}'.encode()
    files["README.md"] = f"<!-- {SIGNATURE}. -->{edition}".encode()
    files["trials.csv"] = f"protocol,budget,arm,backend\n{edition}".encode()
    names = [*files, "results.json"]
    results = {"format": 1, "identifier": edition, "provenance": {}, "files": names}
    return files | {"results.json": json.dumps(results).encode()}


def put(out, files):
    for name, content in files.items():
        write_atomically(out / name, content)


def held(out):
    return {str(p.relative_to(out)): p.read_bytes() for p in out.rglob("*") if p.is_file()}


@pytest.mark.parametrize("name", [*report("new"), "tables", "figures/seeds.png/mine.txt"])
def test_a_file_of_the_users_in_the_way_stops_everything(tmp_path, name):
    put(tmp_path, {name: b"mine"})
    with pytest.raises(InputError, match=name.removesuffix("/mine.txt")):
        write_folder(tmp_path, report("new"))
    assert held(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("name", report("new"))
def test_so_does_one_put_into_an_earlier_report(tmp_path, name):
    before = report("old", ["figures/stale.svg"]) | {name: b"mine"}
    put(tmp_path, before)
    with pytest.raises(InputError, match=name):
        write_folder(tmp_path, report("new"))
    assert held(tmp_path) == before


@pytest.mark.parametrize(
    "theirs",
    [b'{"files": ["results.json", "trials.csv"]}', b"[]", b"\xff", b"[" * 100_000],
    ids=["other keys", "a list", "not text", "too deep"],
)
def test_the_command_names_the_users_results_and_trials(tmp_path, theirs):
    own = {"results.json": theirs, "trials.csv": b"protocol,budget,arm,mine\n"}
    put(tmp_path, own)
    result = CliRunner().invoke(main, ["report", "--out", str(tmp_path), "--store", str(tmp_path)])
    assert result.exit_code == 2
    assert f"results.json, {tmp_path}/trials.csv are not from an earlier report" in result.stderr
    assert held(tmp_path) == own


def test_our_stale_files_go_and_the_users_stay(tmp_path):
    out, own = tmp_path / "out", {"figures/mine.png": b"1", "notes.txt": b"2", "paper.bib": b"3"}
    put(out, report("old", [*OPTIONAL, "notes.txt", "../beside.html"]) | own)
    write_folder(out, report("new", []))
    assert held(out) == report("new", []) | own
    assert (tmp_path / "beside.html").exists()
    assert not (out / "tables").exists()


@pytest.mark.parametrize("written", range(len(report("cut"))))
def test_a_report_that_was_cut_short_is_replaced(tmp_path, monkeypatch, written):
    put(tmp_path, report("old", ["figures/stale.svg"]))
    room = iter(range(written))

    def write_until_full(path, content):
        if next(room, None) is None:
            raise WriteError("the disk is full")
        write_atomically(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(folder, "write_atomically", write_until_full)
        with pytest.raises(WriteError):
            write_folder(tmp_path, report("cut"))
    write_folder(tmp_path, report("new", OPTIONAL[:4]))
    assert held(tmp_path) == report("new", OPTIONAL[:4])


def test_a_file_that_the_next_report_would_not_know_is_a_bug(tmp_path):
    for files in (report("new", ["notes.txt"]), report("new") | {"unlisted.html": b""}):
        with pytest.raises(ValueError, match="not a report's names"):
            write_folder(tmp_path, files)
    assert not held(tmp_path)
