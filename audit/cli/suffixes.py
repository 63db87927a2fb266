"""An option that writes one format takes no name that promises another."""

from pathlib import Path

from audit.errors import InputError


def check_suffix(flag: str, path: Path | None, suffix: str) -> None:
    """A name without a suffix promises nothing, and passes."""
    if path and path.suffix.lower() not in ("", suffix):
        raise InputError(
            f"{flag} writes only {suffix} files, not {path.suffix}; "
            f"name it {path.with_suffix(suffix)}"
        )
