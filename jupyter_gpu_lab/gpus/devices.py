"""The GPUs that this process may use."""

import os
from contextlib import suppress
from typing import NamedTuple


class Device(NamedTuple):
    uuid: str
    name: str


def visible_devices() -> list[Device]:
    """In CUDA_VISIBLE_DEVICES' order, if it is set. Empty when there is no driver."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        devices: dict[int, Device] = {}
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # a lost GPU hides no others
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                name = pynvml.nvmlDeviceGetName(handle)
                devices[index] = Device(pynvml.nvmlDeviceGetUUID(handle), name)
    finally:
        pynvml.nvmlShutdown()
    return _select(devices, os.environ.get("CUDA_VISIBLE_DEVICES"))


def _select(devices: dict[int, Device], wanted: str | None) -> list[Device]:
    if wanted is None:
        return list(devices.values())
    chosen = []
    for word in map(str.strip, wanted.split(",")):
        if word.isdecimal():
            found = devices.get(int(word))
        elif word.startswith("MIG-"):
            found = Device(word, "MIG instance")
        else:
            found = next((d for d in devices.values() if word and d.uuid.startswith(word)), None)
        if found is None:
            break  # as CUDA does
        chosen.append(found)
    return chosen
