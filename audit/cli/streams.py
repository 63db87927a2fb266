"""Standard output and error that survive any locale, and a reader that leaves early."""

import codecs
import io
import sys
from typing import Any


class _Pipe(io.FileIO):
    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            # As after `| head`. The work goes on, and the exit status is the work's.
            return len(content)


def steady_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        # A program that calls us may have put streams of its own there.
        if stream is None or stream is not getattr(sys, f"__{name}__"):
            continue
        stream.flush()
        # An ASCII locale is nearly always an unset one, so UTF-8 is written, as click does.
        is_ascii = codecs.lookup(stream.encoding).name == "ascii"
        steady = io.TextIOWrapper(
            io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False)),
            encoding="utf-8" if is_ascii else stream.encoding,
            errors="backslashreplace",
            line_buffering=True,
        )
        setattr(sys, name, steady)
