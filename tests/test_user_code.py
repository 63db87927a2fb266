"""`FILE.py:NAME`: what is loaded, and how a failure is shown."""

import sys
from pathlib import Path

import pytest

from implementations.user_code import UserCodeError, load, parse_reference
from implementations.user_code.errors import explained


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)


def written(text, name="My Idea.py"):
    Path(name).write_bytes(text.encode())
    return Path(name)


def test_a_reference_keeps_its_case_and_its_colons():
    assert parse_reference("C:/Ideas/Mine.py:Soft") == (Path("C:/Ideas/Mine.py"), "Soft")


@pytest.mark.parametrize("reference", ["idea.py", "idea:soft", "idea.py:", "idea.py:soft()"])
def test_other_text_is_no_reference(reference):
    with pytest.raises(UserCodeError, match=r"is not FILE\.py:NAME"):
        parse_reference(reference)


def test_a_file_imports_its_neighbours_and_leaves_nothing_behind():
    written("two = 2", "neighbour_a.py")
    written("three = 3", "neighbour_b.py")
    text = "\ufefffrom neighbour_a import two\r\nfrom .neighbour_b import three\r\n"
    assert load(written(text + "def six(): return two * three"), "six")() == 6
    assert not Path("__pycache__").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def Soft(): ...", "My Idea.py defines no 'soft'; did you mean 'Soft'?"),
        ("soft = 3", "soft in My Idea.py is not a function or a class"),
        ("\ndef soft(:", "My Idea.py, line 2: SyntaxError: "),
        ("\n\nimport absent_module", "My Idea.py, line 3: ModuleNotFoundError: No module named"),
        ("raise SystemExit(2)", "My Idea.py, line 1: SystemExit: 2"),
    ],
)
def test_a_file_that_does_not_load_says_why(text, message):
    with pytest.raises(UserCodeError) as caught:
        load(written(text), "soft")
    assert str(caught.value).startswith(message)


def test_a_missing_file_is_named():
    with pytest.raises(UserCodeError, match=r"cannot read absent\.py: No such file"):
        load(Path("absent.py"), "soft")


def test_an_exception_in_a_library_is_shown_at_the_users_lines():
    file = written("import json\ndef inner():\n    json.loads('')\ndef outer():\n    inner()")
    with pytest.raises(UserCodeError) as caught, explained(file):
        load(file, "outer")()
    assert str(caught.value).splitlines() == [
        "My Idea.py, line 3: JSONDecodeError: Expecting value: line 1 column 1 (char 0)",
        "    json.loads('')",
        "  called from My Idea.py, line 5: inner()",
    ]


def test_an_exception_of_our_own_is_not_blamed_on_the_user():
    with pytest.raises(KeyError), explained(written("")):
        raise KeyError
