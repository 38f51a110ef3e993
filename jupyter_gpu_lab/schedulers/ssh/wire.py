"""Messages between the two sides: JSON in which any value may be bytes, which travel unencoded."""

import json
import struct
import zlib
from typing import IO, Any

HEARTBEAT_SECONDS = 4  # the host sends an empty message this often
_SIZES = struct.Struct("!QQ")  # of the compressed JSON, and of the bytes after it
_BYTES = "\0bytes"


def encode(message: object) -> bytes:
    attached: list[bytes] = []

    def attach(value: object) -> dict[str, int]:
        if not isinstance(value, bytes):
            raise TypeError(f"A {type(value).__name__} cannot go in a message.")
        attached.append(value)
        return {_BYTES: len(value)}

    text = zlib.compress(json.dumps(message, default=attach).encode(), 1)
    return b"".join([_SIZES.pack(len(text), sum(map(len, attached))), text, *attached])


def read_message(reader: IO[bytes]) -> Any:
    """Raises EOFError if the stream ends first."""
    text_size, attached_size = _SIZES.unpack(_read(reader, _SIZES.size))
    text = zlib.decompress(_read(reader, text_size))
    attached, start = _read(reader, attached_size), 0

    def detach(value: dict[str, Any]) -> object:
        nonlocal start
        if _BYTES not in value:
            return value
        start += value[_BYTES]
        return attached[start - value[_BYTES] : start]

    return json.loads(text, object_hook=detach)


def _read(reader: IO[bytes], size: int) -> bytes:
    data = reader.read(size)
    if len(data) < size:
        raise EOFError
    return data
