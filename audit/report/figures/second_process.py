"""Draws figures on a second core. Run as a module, it is the child's end.

`multiprocessing` would run a user's unguarded script again, or fork, which macOS does not allow.
"""

import gc
import os
import pickle
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from audit.report.figures import plots
from audit.report.figures.canvas import Picture, Plot, drawn
from audit.runner.workers.child import error_message, take_pipes
from audit.runner.workers.process import ChildProcess
from audit.runner.workers.wire import receive, send

# At Python's own, a sixth of a report's time goes on looking for garbage.
GC_THRESHOLD = 200_000


class SecondProcess:
    """It draws in the order asked. A figure that it has not begun can be cancelled."""

    def __init__(self) -> None:
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        self._child = ChildProcess("the process that draws figures", [__name__], environment)
        self._thread = ThreadPoolExecutor(1)
        # It loads its fonts on this one, and so holds up no figure while it starts.
        self.submit("first", Plot(plots.strip, ("first", {"first": [0]}), {}))

    def submit(self, name: str, plot: Plot) -> Future[Picture]:
        request = {"name": name, "plot": pickle.dumps(plot)}
        return self._thread.submit(lambda: Picture(name, self._child.call("draw", request)))

    def close(self) -> None:
        self._child.process.kill()
        self._thread.shutdown(cancel_futures=True)
        self._child.close()


if __name__ == "__main__":
    gc.set_threshold(GC_THRESHOLD)
    requests, replies = take_pipes()
    with suppress(EOFError):
        while asked := receive(requests)["arguments"]:
            try:
                send(replies, {"result": drawn(asked["name"], pickle.loads(asked["plot"])).files})
            except Exception as error:
                send(replies, error_message(error))
