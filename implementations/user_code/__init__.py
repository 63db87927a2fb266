"""A user's `FILE.py:NAME`: reading it, running it, and blaming its own lines when it fails."""

from implementations.user_code.loading import (
    UserCodeError,
    explained,
    explanation,
    load,
    parse_reference,
)
from implementations.user_code.snapshot import UserCode

__all__ = ["UserCode", "UserCodeError", "explained", "explanation", "load", "parse_reference"]
