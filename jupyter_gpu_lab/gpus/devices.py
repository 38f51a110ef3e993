"""The GPUs that this process may use, and their readings."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..debug import suppress
from .readings import GpuProcess, GpuReading


class Device(NamedTuple):
    uuid: str
    name: str
    handle: Any  # None if the GPU has been lost


@dataclass
class Gpus:
    devices: list[Device]
    problem: str = ""  # why there are none

    def read(self) -> list[GpuReading]:
        """A reading that a GPU cannot give is None, never 0."""
        return [_read(device) for device in self.devices]

    def rates(self) -> list[int | None]:
        """Only the utilisations, which take one call each."""
        import pynvml

        read = pynvml.nvmlDeviceGetUtilizationRates
        found = [None if each.handle is None else _ask(read, each.handle) for each in self.devices]
        return [None if rates is None else rates.gpu for rates in found]


def find_gpus(wanted: str | None = None) -> Gpus:
    """Those in `wanted`, a value of CUDA_VISIBLE_DEVICES, or else those of this process."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return Gpus([], f"No NVIDIA driver answers here ({error}).")
    every = []
    for index in range(_ask(pynvml.nvmlDeviceGetCount) or 0):
        handle = _ask(pynvml.nvmlDeviceGetHandleByIndex, index)
        every.append(_device(handle, f"lost-{index}"))
    if wanted is None:
        wanted = os.environ.get("CUDA_VISIBLE_DEVICES")
    return Gpus(every if wanted is None else _select(every, wanted))


def visible_devices() -> list[Device]:
    """Those that work, in CUDA_VISIBLE_DEVICES' order if it is set."""
    return [device for device in find_gpus().devices if device.handle is not None]


def _ask(function: Callable, *arguments: Any) -> Any:
    import pynvml

    with suppress(pynvml.NVMLError):
        return function(*arguments)
    return None


def _device(handle: Any, uuid_if_lost: str) -> Device:
    import pynvml

    uuid = None if handle is None else _ask(pynvml.nvmlDeviceGetUUID, handle)
    if not uuid:
        return Device(uuid_if_lost, "GPU", None)
    return Device(uuid, _ask(pynvml.nvmlDeviceGetName, handle) or "GPU", handle)


def _select(every: list[Device], wanted: str) -> list[Device]:
    """NVML ignores CUDA_VISIBLE_DEVICES, so this reads it as CUDA does: indices, the beginnings of
    UUIDs, and MIG instances, up to the first word that names nothing."""
    import pynvml

    chosen = []
    for word in map(str.strip, wanted.split(",")):
        found = None
        if word.isdecimal():
            found = every[int(word)] if int(word) < len(every) else None
        elif word.startswith("MIG-"):
            found = _device(_ask(pynvml.nvmlDeviceGetHandleByUUID, word), word)
        elif word:
            found = next((each for each in every if each.uuid.startswith(word)), None)
        if found is None:
            break
        chosen.append(found)
    return chosen


def _read(device: Device) -> GpuReading:
    import pynvml

    lost = device.handle is None

    def ask(function: Callable, *arguments: Any) -> Any:
        nonlocal lost
        try:
            return None if lost else function(device.handle, *arguments)
        except pynvml.NVMLError as error:
            lost = error.value == pynvml.NVML_ERROR_GPU_IS_LOST
            return None

    rates = ask(pynvml.nvmlDeviceGetUtilizationRates)
    # The first version, all that older drivers have, counts the driver's reserve as used.
    memory = ask(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2)
    memory = memory or ask(pynvml.nvmlDeviceGetMemoryInfo)
    temperature = ask(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU)
    milliwatts = ask(pynvml.nvmlDeviceGetPowerUsage)
    running = ask(pynvml.nvmlDeviceGetComputeRunningProcesses)
    processes = None
    if running is not None:
        processes = [GpuProcess(pid=each.pid, memory=each.usedGpuMemory) for each in running]
    return {
        "uuid": device.uuid,
        "name": device.name,
        "lost": lost,
        "utilisation": None if rates is None else rates.gpu,
        "memory": None if memory is None else memory.used,
        "memory_total": None if memory is None else memory.total,
        "temperature": temperature,
        "power": None if milliwatts is None else milliwatts / 1000,
        "processes": processes,
    }
