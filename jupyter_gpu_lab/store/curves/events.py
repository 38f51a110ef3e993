"""The scalars in TensorBoard's event files.

TensorBoard's own loader imports NumPy, and TensorFlow if it is there, and reads every image. So we
step over the records here, and use only its class for an event.
"""

import os
import struct
from typing import Any, BinaryIO

from ...debug import suppress
from .curve import Points

_HEADER = struct.Struct("<QI")  # a record's length, and a checksum of that
_FOOTER_BYTES = 4
_LARGEST = 2**16  # a larger record is an image, a graph or the like
_NUMBERS = {1: ("<f", "float_val"), 2: ("<d", "double_val")}  # by TensorFlow's DataType


def scalars_in(event: Any) -> dict[str, float]:
    """torch writes a `simple_value`, and TensorFlow 2 a tensor for the plugin `scalars`."""
    scalars = {}
    for value in event.summary.value:
        if value.HasField("simple_value"):
            scalars[value.tag] = value.simple_value
        elif value.metadata.plugin_data.plugin_name == "scalars" and value.tensor.dtype in _NUMBERS:
            layout, field = _NUMBERS[value.tensor.dtype]
            with suppress(struct.error, ValueError):  # it is not one number
                listed = getattr(value.tensor, field)
                (scalars[value.tag],) = listed or struct.unpack(layout, value.tensor.tensor_content)
    if scalars.get("hp_metric") == -1:  # Lightning's placeholder
        del scalars["hp_metric"]
    return scalars


def read_events(file: BinaryIO, points: Points) -> None:
    """Add the whole records that are new."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from tensorboard.compat.proto.event_pb2 import Event

    size = file.seek(0, os.SEEK_END)
    while points.offset + _HEADER.size <= size:
        file.seek(points.offset)
        length, _ = _HEADER.unpack(file.read(_HEADER.size))
        end = points.offset + _HEADER.size + length + _FOOTER_BYTES
        if end > size or not length:  # still being written, or on NFS still on its way
            return
        if length <= _LARGEST:
            record = file.read(length + _FOOTER_BYTES)
            if not any(record[length:]):  # its checksum has not arrived
                return
            with suppress(DecodeError):
                event = Event.FromString(record[:length])
                for name, value in scalars_in(event).items():
                    points.add("", name, event.step, value)
        points.offset = end
