"""Messages between a driver and its worker: JSON, with arrays and bytes sent raw after it."""

import json
import struct
from io import BufferedIOBase
from typing import IO, Any, cast

import numpy as np

Message = dict[str, Any]

_LENGTH = struct.Struct("<Q")


def send(stream: IO[bytes], message: Message) -> None:
    payloads: list[bytes | memoryview] = []

    def detach(value: object) -> object:
        if isinstance(value, bytes):
            payloads.append(value)
            return {"$bytes": len(value)}
        if isinstance(value, np.ndarray | np.generic):
            payloads.append(np.ravel(value).view(np.uint8).data)
            return {"$bytes": value.nbytes, "dtype": value.dtype.str, "shape": value.shape}
        raise TypeError(f"cannot send a {type(value).__name__}")

    header = json.dumps(message, default=detach).encode()
    stream.writelines([_LENGTH.pack(len(header)), header, *payloads])
    stream.flush()


def receive(stream: IO[bytes]) -> Message:
    """Raises `EOFError` when the other side has gone."""

    def read(size: int) -> bytes:
        if len(content := stream.read(size)) < size:
            raise EOFError
        return content

    def attach(table: Message) -> object:
        if "$bytes" not in table:
            return table
        if "dtype" not in table:
            return read(table["$bytes"])
        content = np.empty(table["$bytes"], np.uint8)
        if cast(BufferedIOBase, stream).readinto(content.data) < content.size:
            raise EOFError
        return content.view(table["dtype"]).reshape(table["shape"])

    message: Message = json.loads(read(*_LENGTH.unpack(read(_LENGTH.size))), object_hook=attach)
    return message
