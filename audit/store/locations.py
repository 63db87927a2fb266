"""Where stores are when the user names none."""

from pathlib import Path

DEFAULT_STORE = Path("runs")
CAMPAIGN_STORE = Path("campaign")
PUBLISHED_STORE = Path("reports/evidence")


def published_store() -> Path:
    """The working folder's, or else that of the clone which this package runs from, if any."""
    return (
        PUBLISHED_STORE if PUBLISHED_STORE.is_dir() else Path(__file__).parents[2] / PUBLISHED_STORE
    )


def default_stores() -> list[Path]:
    """As far as they exist. The published one is first, so that its record of a trial stands."""
    return [root for root in (PUBLISHED_STORE, DEFAULT_STORE) if root.is_dir()]
