import shutil

import pytest

from tests.runner.harness import Workspace


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The tiny protocol, run once on the fake backend with nothing in its way."""
    workspace = Workspace(tmp_path_factory.mktemp("undisturbed"))
    workspace.run()
    assert len(workspace.results()) == 4
    return workspace


@pytest.fixture
def stored(work, undisturbed):
    shutil.copytree(undisturbed.folder / "runs", work.folder / "runs")
    return work
