"""Where stores are when the user names none."""

from pathlib import Path

DEFAULT_STORE = Path("runs")
PUBLISHED_STORE = Path("reports/evidence")


def default_stores() -> list[Path]:
    """The user's own results, then the published ones, as far as they exist."""
    return [root for root in (DEFAULT_STORE, PUBLISHED_STORE) if root.is_dir()]
