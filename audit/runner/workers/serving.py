"""A process's side of the wire: it takes requests, and answers each with a result or an error."""

import os
import queue
import threading
import traceback
from pathlib import Path
from typing import IO

from audit.errors import InputError
from audit.runner.workers.process import WorkerError
from audit.runner.workers.wire import Message, receive, send
from implementations.interface import DeviceError
from implementations.user_code import UserCodeError

Requests = queue.SimpleQueue[Message]


def connect_to_driver() -> tuple[Requests, IO[bytes]]:
    """Its requests, and where the replies go. The process ends when the driver lets go of it."""
    # Whatever a framework prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests = Requests()
    listener = (os.fdopen(os.dup(0), "rb"), requests)
    threading.Thread(target=_listen, args=listener, daemon=True).start()
    return requests, replies


def _listen(stream: IO[bytes], requests: Requests) -> None:
    try:
        while True:
            requests.put(receive(stream))
    finally:
        # The driver has closed the pipe or died: nobody is left to take a result.
        os._exit(0)


def answer(operations: object, request: Message, replies: IO[bytes]) -> None:
    try:
        result = getattr(operations, request["operation"])(**request["arguments"])
        send(replies, {"result": result})
    except Exception as error:
        send(replies, explained(error))


def explained(error: Exception) -> Message:
    if isinstance(error, InputError | DeviceError):
        return {"bad_input": str(error)}
    if isinstance(error, NotImplementedError):
        # It is usually raised bare, and then only its place says what is missing.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{frame.name} is not implemented ({Path(frame.filename).name}:{frame.lineno})"
        return {"unsupported": str(error).strip() or place}
    if isinstance(error, UserCodeError):
        return {"error": str(error), "traceback": ""}
    if isinstance(error, WorkerError):
        return {"error": error.message, "traceback": error.log_tail}
    trace = "".join(traceback.format_exception(error))
    return {"error": f"{type(error).__name__}: {error}".splitlines()[0], "traceback": trace}
