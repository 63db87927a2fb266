"""Progress of work other than training."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from audit.durations import format_duration

_QUIET_SECONDS = 30


@contextmanager
def shown_progress(what: str = "test examples") -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal; elsewhere a plain line now and then."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if console.is_terminal:
        with Progress(console=console, transient=True) as bar:
            task = bar.add_task(what, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    began = said = time.monotonic()

    def say(done: int, total: int) -> None:
        nonlocal said
        if (now := time.monotonic()) - said >= _QUIET_SECONDS and done < total:
            said, left = now, format_duration((now - began) * (total - done) / done)
            click.echo(f"{done:,} of {total:,} {what} ({left} left)", err=True)

    yield say
