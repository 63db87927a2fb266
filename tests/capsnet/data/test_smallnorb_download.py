"""Downloads, from a loopback server whose tiny files stand in for the official ones."""

import gzip
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pooch.core
import pytest

from audit.capsnet.data.smallnorb import official
from audit.data.registry import DATASETS
from audit.errors import InputError
from tests.data.synthetic import write_smallnorb

NORB = DATASETS["smallnorb"]
NAMES = [f"{name}.gz" for name in official.HASHES]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested.append(self.path[1:])
        content = (self.server.folder / self.path[1:]).read_bytes()
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.send_response(503 if fault == "busy" else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"cut": content[:9], "wrong": content[::-1]}.get(fault, content))

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.requested, server.faults = tmp_path / "served", [], []
        write_smallnorb(server.folder, 5, 5, compress=True)
        stand_ins = [stand_in(name, server.folder) for name in official.HASHES]
        monkeypatch.setattr(official, "HASHES", dict(stand_ins))
        monkeypatch.setenv("AUDIT_SMALLNORB_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def stand_in(name, folder):
    content = (folder / f"{name}.gz").read_bytes()
    digests = (hashlib.sha256(form).hexdigest() for form in (gzip.decompress(content), content))
    return name, official.Hashes(*digests)


def test_first_use_downloads_once_into_the_cache(server, cache, capsys):
    promised = NORB.identify(None)
    assert server.requested == []
    with ThreadPoolExecutor(2) as callers:
        list(callers.map(NORB.prepare, [None, None]))
    assert server.requested == NAMES
    assert sorted(path.name for path in (cache / "smallnorb").iterdir()) == sorted(NAMES)
    assert (NORB.identify(None).sha256, NORB.identify(None).canonical) == (promised.sha256, True)
    output = capsys.readouterr()
    assert output.out == ""
    assert all(name in output.err for name in NAMES)
    assert "%" not in output.err


def test_only_missing_files_are_fetched_into_the_named_folder(server, tmp_path):
    write_smallnorb(folder := tmp_path / "mine", 5, 5)
    (folder / NAMES[2]).with_suffix("").unlink()
    NORB.prepare(folder)
    assert server.requested == [NAMES[2]]
    assert (folder / NAMES[2]).is_file()


def test_a_terminal_gets_a_progress_bar(server, monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    NORB.prepare(None)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["busy", "cut", "wrong"])
def test_passing_faults_are_retried(fault, server):
    server.faults = [fault] * 2
    NORB.prepare(None)
    assert server.requested == NAMES[:1] * 2 + NAMES


@pytest.mark.parametrize(("fault", "reason"), [("busy", "answered 503"), ("wrong", "checksum")])
def test_a_lasting_fault_keeps_only_the_good_files(fault, reason, server, tmp_path):
    server.faults = [None] + [fault] * 3
    with pytest.raises(InputError, match=reason) as caught:
        NORB.prepare(tmp_path / "new")
    assert [path.name for path in (tmp_path / "new").iterdir()] == NAMES[:1]
    assert [name for name in NAMES if name in str(caught.value)] == NAMES[1:]


def test_without_a_network_it_says_which_files_to_put_where(cache):
    with pytest.raises(InputError, match="Connection refused") as caught:
        NORB.prepare(None)
    assert all(part in str(caught.value) for part in [*NAMES, str(cache / "smallnorb")])
