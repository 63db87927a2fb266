"""What `status`, `verify` and `report` all say about records without a manifest."""

from collections.abc import Sequence

from audit.store.evidence import UNLISTED_REMEDY

_MOST_NAMED = 20


def unlisted_line(trials: Sequence[str]) -> str:
    names, more = ", ".join(trials[:_MOST_NAMED]), len(trials) - _MOST_NAMED
    rest = f" and {more:,} more" if more > 0 else ""
    return (
        f"in no readable manifest, so not counted: the records of {names}{rest}. {UNLISTED_REMEDY}"
    )
