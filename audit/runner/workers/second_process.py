"""Gives work that needs no framework to a second core. Run as a module, it is the child's end.

`multiprocessing` would run a user's unguarded script again, or fork, which is unsafe on macOS.
"""

import gc
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

from audit.runner.workers.child import take_pipes
from audit.runner.workers.process import ChildProcess, WorkerLostError
from audit.runner.workers.wire import receive, send

T = TypeVar("T")

# At Python's own, a sixth of a report's time goes on looking for garbage.
GC_THRESHOLD = 200_000

_submit: ContextVar[Callable[[bytes], Future[bytes]] | None] = ContextVar("submit", default=None)


def later(work: Callable[[], T]) -> Callable[[], T]:
    """The same work, which a second process may do meanwhile. It must change nothing.

    What that has not begun, or has failed at, is done here. So errors are raised as they are.
    """
    if (submit := _submit.get()) is None:
        return work
    elsewhere = submit(pickle.dumps(work))

    def result() -> T:
        if elsewhere.cancel() or isinstance(elsewhere.exception(), WorkerLostError):
            return work()
        done: T = pickle.loads(elsewhere.result())
        return done

    return result


def gathered(ordered: Iterable[Callable[[], T]]) -> list[T]:
    """Those of `later`, in order. This process begins with the last, as the other has the first."""
    return [result() for result in reversed(list(ordered))][::-1]


@contextmanager
def second_process() -> Iterator[None]:
    """It does the work of `later` in the order asked, until some fails."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    child = ChildProcess("the second process", [__name__], environment)
    with closing(child), ThreadPoolExecutor(1) as thread:
        token = _submit.set(lambda work: thread.submit(child.call, "do", {"work": work}))
        try:
            yield
        finally:
            _submit.reset(token)
            child.process.kill()


if __name__ == "__main__":
    gc.set_threshold(GC_THRESHOLD)
    requests, replies = take_pipes()
    with suppress(EOFError):
        while True:
            work = pickle.loads(receive(requests)["arguments"]["work"])
            send(replies, {"result": pickle.dumps(work())})
