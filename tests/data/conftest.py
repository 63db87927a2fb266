import socket

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Every test has its own cache, and a mirror that refuses connections."""
    monkeypatch.setenv("AUDIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AUDIT_SMALLNORB_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        yield tmp_path / "cache"
