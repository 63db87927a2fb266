import pytest


@pytest.fixture
def here(work, monkeypatch):
    """The workspace as the working folder, with the fake backend plugged in."""
    monkeypatch.chdir(work.folder)
    monkeypatch.syspath_prepend(work.folder / "site")
    monkeypatch.setenv("PYTHONPATH", work.environment["PYTHONPATH"])
    return work
