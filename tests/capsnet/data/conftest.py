import pytest


@pytest.fixture(autouse=True)
def nothing_is_cached(cache):
    """Readers remember what they have read, which would hide a second reading."""
