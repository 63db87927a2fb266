"""Where stores are when the user names none."""

from pathlib import Path

DEFAULT_STORE = Path("runs")
CAMPAIGN_STORE = Path("campaign")
PUBLISHED_STORE = Path("reports/evidence")


def default_stores() -> list[Path]:
    """As far as they exist. The published one is first, so that its record of a trial stands."""
    return [root for root in (PUBLISHED_STORE, DEFAULT_STORE) if root.is_dir()]
