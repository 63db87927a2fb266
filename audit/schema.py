"""The base of every validated, stored value, and the hash that names such values."""

import hashlib
import json

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """Immutable, with no unknown keys, and no NaN or infinity (JSON has neither)."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def canonical_json(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def content_hash(value: object) -> str:
    """SHA-256 of plain JSON data, whatever the order of its keys."""
    return hashlib.sha256(canonical_json(value)).hexdigest()
