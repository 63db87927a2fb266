"""The envelope around every stored value: its kind, format version and checksum."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from audit.errors import AuditError, InputError
from audit.schema import Frozen, content_hash

T = TypeVar("T", bound=Frozen)
Migration = Callable[[dict[str, Any]], dict[str, Any]]

_UPGRADE = "upgrade capsnet-audit"
_UNKNOWN_HERE = {
    "extra_forbidden",
    "unexpected_keyword_argument",
    "literal_error",
    "union_tag_invalid",
}


class DamagedError(AuditError):
    """A stored file is cut short, edited, or not what its place says."""


class NewerFormatError(InputError):
    """A later release wrote the file. It is sound, so it must not be set aside."""


def fault(message: str) -> str:
    """What to call a file, given the message of either of those errors."""
    return "too new" if message.endswith(_UPGRADE) else "damaged"


@dataclass(frozen=True)
class Kind(Generic[T]):
    """A kind of stored value. To change its format, append a migration from the one before."""

    name: str
    model: type[T]
    migrations: tuple[Migration, ...] = ()
    misfit: Callable[[T, str], str | None] | None = None
    """Why a value does not belong under a key, though its checksum fits."""
    remembered: bool = False
    """For a kind that is small and often read: a store checks the same bytes only once."""

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    @property
    def folder(self) -> str:
        return f"{self.name}s"


@dataclass(frozen=True)
class Document(Generic[T]):
    value: T
    sha256: str
    attachments: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each side file, by name."""


def seal(kind: Kind[T], value: T, attachments: Mapping[str, str] | None = None) -> bytes:
    body = {
        "kind": kind.name,
        "format": kind.version,
        "attachments": dict(attachments or {}),
        "content": value.model_dump(mode="json"),
    }
    text = json.dumps({"sha256": content_hash(body), **body}, separators=(",", ":"))
    return f"{text}\n".encode()


def unseal(kind: Kind[T], content: bytes, label: object) -> Document[T]:
    """`label` names the file in errors."""
    try:
        body = json.loads(content)
        version, checksum = body["format"], body.pop("sha256")
        if body["kind"] != kind.name:
            raise DamagedError(f"{label}: its kind is {body['kind']!r}, not {kind.name!r}")
        if version > kind.version:
            raise NewerFormatError(
                f"{label}: {kind.name} format {version} is newer than this release reads "
                f"({kind.version}); {_UPGRADE}"
            )
        if content_hash(body) != checksum:
            raise DamagedError(
                f"{label}: does not match its checksum; it was changed after writing"
            )
        fields = body["content"]
        for migrate in kind.migrations[version - 1 :]:
            fields = migrate(fields)
        return Document(kind.model.model_validate(fields), checksum, dict(body["attachments"]))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        # The checksum fits, so whoever wrote a key or a value that is unknown here meant it.
        if first["type"] in _UNKNOWN_HERE:
            raise NewerFormatError(
                f"{label}: {place} is not known to this release; {_UPGRADE}"
            ) from None
        raise DamagedError(
            f"{label}: not a valid {kind.name} file: {place}: {first['msg']}"
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DamagedError(f"{label}: cut short, or not a valid {kind.name} file") from None
