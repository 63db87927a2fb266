"""A child process's end of its pipes. Run as a module, it answers one `call_in_child`."""

import os
import queue
import threading
import traceback
from pathlib import Path
from pkgutil import resolve_name
from typing import IO

from audit.errors import InputError
from audit.runner.workers.process import WorkerError
from audit.runner.workers.wire import Message, receive, send
from implementations.interface import DeviceError
from implementations.unusable_gpu import UnusableGpuError
from implementations.user_code import UserCodeError


def take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Requests and replies, out of the way of whatever a framework or a user prints or reads."""
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return pipes


def listen_to_driver() -> tuple[queue.SimpleQueue[Message], IO[bytes]]:
    """Its requests, and where the replies go. The process ends when the driver lets go of it."""
    incoming, replies = take_pipes()
    requests = queue.SimpleQueue[Message]()

    def listen() -> None:
        try:
            while True:
                requests.put(receive(incoming))
        finally:
            # The driver has closed the pipe or died: nobody is left to take a result.
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    return requests, replies


def answer(operations: object, request: Message, replies: IO[bytes]) -> None:
    try:
        result = getattr(operations, request["operation"])(**request["arguments"])
        send(replies, {"result": result})
    except Exception as error:
        send(replies, error_message(error))


def error_message(error: Exception) -> Message:
    if isinstance(error, UnusableGpuError):
        return {"unusable_gpu": str(error)}
    if isinstance(error, InputError | DeviceError):
        return {"bad_input": str(error)}
    if isinstance(error, NotImplementedError):
        # It is usually raised bare, and then only its place says what is missing.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{frame.name} is not implemented ({Path(frame.filename).name}:{frame.lineno})"
        return {"unsupported": str(error).strip() or place}
    if isinstance(error, WorkerError):
        return {"error": error.message, "log_tail": error.log_tail}
    if isinstance(error, UserCodeError):
        return {"error": str(error), "log_tail": ""}
    trace = "".join(traceback.format_exception(error))
    return {"error": f"{type(error).__name__}: {error}".splitlines()[0], "log_tail": trace}


if __name__ == "__main__":
    requests, replies = take_pipes()
    request = receive(requests)
    try:
        send(replies, {"result": resolve_name(request["operation"])(**request["arguments"])})
    except Exception as error:
        send(replies, error_message(error))
