import socket

import pytest

# One framework to a process: these two folders run only when they are named.
collect_ignore = ["pytorch", "tensorflow"]


@pytest.fixture(scope="session", autouse=True)
def isolated_from_the_user(tmp_path_factory):
    """No test reads or writes the user's cache, or reaches a data host."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        patch.setenv("AUDIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("AUDIT_SMALLNORB_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        patch.setenv("no_proxy", "127.0.0.1")
        yield
