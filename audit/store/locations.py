"""Where stores are when the user names none."""

from pathlib import Path

DEFAULT_STORE = Path("runs")
CAMPAIGN_STORE = Path("campaign")
PUBLISHED_STORE = Path("reports/evidence")
# An installed package has no evidence.
WHERE_PUBLISHED = f"The published records are in {PUBLISHED_STORE}, in a clone of the source"


def published_store() -> Path:
    """The working folder's, or else that of the clone which this package runs from, if any."""
    return (
        PUBLISHED_STORE if PUBLISHED_STORE.is_dir() else Path(__file__).parents[2] / PUBLISHED_STORE
    )


def is_published(root: Path) -> bool:
    return root.resolve() == published_store().resolve()


def default_stores(*, own_first: bool = False) -> list[Path]:
    """As far as they exist. The first one's record of a trial stands."""
    roots = (DEFAULT_STORE, PUBLISHED_STORE) if own_first else (PUBLISHED_STORE, DEFAULT_STORE)
    return [root for root in roots if root.is_dir()]
