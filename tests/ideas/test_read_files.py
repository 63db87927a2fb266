"""The files that a user's code reads: each is in its identity, or the read is refused."""

import hashlib
import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter

from implementations.user_code import UserCode, UserCodeError
from implementations.user_code.files.kept import MAX_COPIED_BYTES

HEAD = """import json, os, pathlib, sqlite3, sys, tempfile, numpy as np
from pathlib import Path
HERE = Path(__file__).resolve().parent
"""
# A library's reader, whose name does not say that it is one.
UNKNOWN = "import fileinput\ndef f():\n  with fileinput.input({}) as lines: return int(next(lines))"
MEMO = "def f():\n  if not os.path.exists('k.npy'): np.save('k.npy', 3)\n  return np.load('k.npy')"
POOL = """from concurrent.futures import ThreadPoolExecutor
def f():
  with ThreadPoolExecutor() as pool: return int(*pool.map(Path.read_text, [{}]))"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("work/own/sub", "temporary"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    for name in ("path", "meta_path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    Path("own/secret.json").write_text("0")


def read(text):
    """As a worker or a record has it."""
    Path("own/idea.py").write_text(HEAD + text.replace("CWD", str(Path.cwd())))
    adapter = TypeAdapter(UserCode)
    return adapter.validate_json(adapter.dump_json(UserCode.read(Path("own/idea.py"), "f")))


def run(code):
    with code.explained():
        return code.load()()


def write(name, value):
    Path(name).unlink(missing_ok=True)
    if name.endswith(".npy"):
        np.save(name, value)
    elif name.endswith(".db"):
        with closing(sqlite3.connect(name)) as database:
            database.execute(f"create table t as select {value}")
    else:
        Path(name).write_text(str(value))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("own/k.json", "K = json.loads((HERE / 'k.json').read_text())\ndef f(): return K"),
        ("own/k.json", "def f():\n  with (HERE / 'k.json').open('rb') as o: return json.load(o)"),
        ("own/idea.txt", "def f(): return int(Path(__file__).with_suffix('.txt').read_bytes())"),
        ("own/sub/k.npy", "def f(): return np.load(os.path.dirname(__file__) + '/sub/k.npy')"),
        ("k.npy", "def f(): return np.load(os.path.join(HERE.parents[0], 'k.npy'), 'r').item()"),
        ("k.yaml", "def f():\n  with open('k.yaml') as o: return int(o.read())"),
        ("k.npy", "from numpy import load as get\ndef f(): return get(file='CWD/k.npy')"),
        ("own/k03.npy", "N = 3\ndef f(): return np.load(HERE / f'k{N:02}.npy')"),
        ("k1.npy", "def f(): return sum(np.load('k%d.npy' % n) for n in range(1, 2))"),
        ("own/k.npy", "def load(n): return np.load(HERE / n)\ndef f(): return load('k.npy')"),
        ("k.npy", "C = {'w': 'k.npy', 'x': 'own/secret.json'}\ndef f(): return np.load(C['w'])"),
        (
            "k.npy",
            "class A:\n  def __init__(self, p='k.npy'): self.q = p\n"
            "  def forward(self): return np.load(self.q)\ndef f(): return A().forward()",
        ),
        (
            "k.db",
            "def f(): return sqlite3.connect('k.db').execute('select * from t').fetchone()[0]",
        ),
        (
            "k.npy",
            "def get(*, path): return np.load(path)\n"
            "def f(): return get(path='k.npy')\n"
            "def note(path='own/secret.json'): print(path)\nnote()",
        ),
        ("own/k.npy", "READS = [HERE / 'k.npy']\ndef f(): return np.load(HERE / 'K.npy'.lower())"),
        ("own/k.txt", "READS = [HERE / 'k.txt']\n" + UNKNOWN.format("HERE / 'k.txt'")),
        ("own/k.txt", "READS = [HERE / 'k.txt']\n" + POOL.format("HERE / 'k.txt'")),
        ("k.txt", "import linecache\ndef f(): return int(linecache.getline('k.txt', 1))"),
        ("k.npy", MEMO),
        (
            "k.txt",
            "class A:\n  def open(self): pass\n"
            "def f():\n  with open('k.txt') as o: return int(o.read())",
        ),
        ("own/k.npy", MEMO.replace("'k.npy'", "HERE / 'k.npy'")),
    ],
)
def test_an_edit_makes_other_code_and_each_copy_runs_without_the_file(name, text):
    copies = []
    for value in (1, 2):
        write(name, value)
        copies.append(read(text))
    write("own/secret.json", 5)
    assert copies[0].sha256 != copies[1].sha256 == read(text).sha256
    assert len(copies[0].files) == 1
    assert run(copies[0]) == 1
    Path(name).unlink()
    shutil.rmtree("own")
    assert [run(code) for code in copies] == [1, 2]
    assert not list(Path(tempfile.gettempdir()).iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "print('own/secret.json', HERE / 'secret.json')",
        "def unused(): return open(HERE / 'secret.json')",
        "if __name__ == '__main__':\n  open(HERE / 'secret.json')",
        "open('own/secret.json', 'a').close(); Path('own/secret.json').open('w').close()",
        "Path(np.__file__).read_text(); import wave, inspect; inspect.stack()",
        "with tempfile.TemporaryDirectory() as d:\n  np.save(d + '/a', 1); np.load(d + '/a.npy')",
        "tempfile.TemporaryFile().close(); tempfile.NamedTemporaryFile().close()",
        "if not os.path.exists('own'): raise OSError",
    ],
)
def test_code_that_reads_none_of_the_users_files_keeps_none_and_its_identity(text):
    code = read(f"{text}\ndef f(): return 1")
    assert code.sha256 == hashlib.sha256(json.dumps([code.source, []]).encode()).hexdigest()
    assert (code.files, run(code)) == ((), 1)


@pytest.mark.parametrize(
    "body",
    [
        "return int(P.read_text()) if P.exists() else 0",
        "try: return int(P.read_text())\n  except OSError: return 0",
    ],
)
@pytest.mark.parametrize("path", ["HERE / 'k.txt'", "Path('own/k.txt')"])
def test_an_optional_file_counts_from_when_it_is_there(path, body):
    text = f"P = {path}\ndef f():\n  {body}"
    without = read(text)
    assert run(without) == 0
    write("own/k.txt", 7)
    assert (run(without), run(read(text))) == (0, 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(): open(HERE / NAME)", r"line 5: .*READS = \[Path\(__file__\).parent / 'k.txt'\]"),
        ("def f(): sqlite3.connect('own/' + NAME)", r"READS = \['own/k.txt'\]"),
        ("def f(): return (HERE / NAME).exists()", "LOOKS_FOR"),
        (POOL.format("Path('own/k.txt')"), r"READS = \['/.*/own/k.txt'\]"),
        ("from linecache import updatecache\ndef f(): updatecache('own/k.txt')", "READS"),
        ("def f():\n  try: open('CWD/own/' + NAME)\n  except BaseException: pass", "line 6: "),
        (UNKNOWN.format("'own/k.txt'"), r"READS = \['/.*/own/k.txt'\]"),
        ("def f(): return list(HERE.glob('*.txt'))", "folder"),
        ("def f(): return os.listdir()", "folder"),
        ("def f():\n  sys.path.append('own/sub')\n  import elsewhere", "elsewhere.*sys.path"),
    ],
)
def test_a_read_that_its_text_does_not_show_is_refused(text, message):
    write("own/k.txt", 1)
    write("own/sub/elsewhere.py", "")
    code = read(f"NAME = 'K.TXT'.lower()\n{text}")
    assert not code.files
    with pytest.raises(UserCodeError, match=message):
        run(code)


@pytest.mark.parametrize("name", ["walk", "stat", "exists", "glob", "open", "load"])
@pytest.mark.parametrize(
    "definition",
    [
        "def NAME(x): return x\ncall = lambda x: NAME(x)",
        "class A:\n  def NAME(self, x): return x\ncall = lambda x: A().NAME(x)",
        "from beside import NAME\ncall = lambda x: NAME(x)",
    ],
)
def test_its_own_functions_are_no_readers_whatever_their_names(name, definition):
    write("own/beside.py", f"def {name}(x): return x")
    body = "def f(): return [call(x) is x for x in (['a'], 'own/secret.json', HERE)]"
    code = read(f"{definition.replace('NAME', name)}\n{body}")
    assert (code.files, run(code)) == ((), [True] * 3)


def test_a_librarys_reader_gets_the_very_list_that_it_was_given():
    text = "import types\nlibrary = types.SimpleNamespace(load=list.append)\n"
    assert run(read(text + "def f(): x = ['a']; library.load(x, 1); return x")) == ["a", 1]


@pytest.mark.parametrize(
    "text",
    [
        "def f(): return os.path.exists('own/key')",
        "def f(): return (HERE / 'key').is_file()",
        "LOOKS_FOR = [HERE / 'key']\ndef f(): return (HERE / 'KEY'.lower()).exists()",
    ],
)
def test_of_a_file_that_is_only_tested_only_its_presence_is_kept(text):
    without, copies = read(text), []
    for password in ("one", "another"):
        write("own/key", password)
        copies.append(TypeAdapter(UserCode).dump_json(there := read(text)))
    assert copies[0] == copies[1]
    assert there.sha256 != without.sha256
    assert not run(without)
    Path("own/key").unlink()
    assert run(there)


def test_a_file_that_is_measured_counts_by_its_size():
    copies = []
    for value in (10, 20, 300):
        write("own/key", value)
        copies.append(read("def f(): return os.path.getsize('own/key')"))
    assert copies[0].sha256 == copies[1].sha256 != copies[2].sha256
    assert [run(code) for code in copies] == [2, 2, 3]


def test_a_file_that_is_only_seen_to_be_tested_cannot_be_read():
    code = read("os.path.exists('own/secret.json')\n" + UNKNOWN.format("'own/secret.json'"))
    with pytest.raises(UserCodeError, match="READS"):
        run(code)


@pytest.mark.parametrize(
    "text",
    [
        "if not os.path.exists('log'): Path('log').write_text('head')\n"
        "with open('log', 'a') as log: log.write('more')\ndef f(): return 3",
        "LOG = Path('old')\nif LOG.exists(): LOG.unlink()\ndef f(): return 3",
        "if os.path.isfile('old'): os.remove('old')\ndef f(): return 3",
        "if not os.path.exists('out'): os.makedirs('out')\ndef f(): return 3",
    ],
)
def test_its_own_outputs_stay_out_of_its_identity(text):
    write("old", 1)
    first = read(text)
    assert [run(first), run(first)] == [3, 3]
    assert read(text).sha256 == first.sha256


def test_a_file_that_it_makes_when_missing_counts_from_then_on():
    assert run(read(MEMO)) == 3
    made = read(MEMO)
    assert (run(made), read(MEMO).sha256) == (3, made.sha256)


def test_code_from_before_files_were_kept_reads_the_disk():
    write("k.npy", 4)
    source = HEAD + "def f(): return np.load('k.npy') + np.load('K.npy'.lower())"
    stored = {"file": "idea.py", "name": "f", "source": source, "modules": []}
    assert run(TypeAdapter(UserCode).validate_python(stored)) == 8


def test_a_large_file_counts_by_its_digest_and_must_stay_as_it_was():
    text = "def f(): return np.load(HERE / 'k.npy').sum()"
    write("own/k.npy", np.ones(MAX_COPIED_BYTES, "u1"))
    first = read(text)
    assert (first.files[0].content, run(first)) == (None, MAX_COPIED_BYTES)
    write("own/k.npy", np.zeros(MAX_COPIED_BYTES, "u1"))
    assert run(read(text)) == 0
    with pytest.raises(UserCodeError, match=r"k\.npy as it was"):
        run(first)
