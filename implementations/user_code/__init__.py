"""A user's `FILE.py:NAME`.

`source` reads it, and `snapshot` makes it a `UserCode`: a copy that is hashed, stored and sent to
workers. `loader` runs that copy, or a port's file where it lies. `errors` shows a failure at the
user's own lines. `files` brings the files that the code reads into the copy.
"""

from implementations.user_code.errors import UserCodeError, explanation
from implementations.user_code.loader import load
from implementations.user_code.snapshot import UserCode, all_explained
from implementations.user_code.source import parse_reference

__all__ = ["UserCode", "UserCodeError", "all_explained", "explanation", "load", "parse_reference"]
