"""The GPUs that this process may use, and their readings."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from ..debug import suppress

Reading = dict[str, Any]


class Device(NamedTuple):
    uuid: str
    name: str
    handle: Any  # None if the GPU has been lost


class Gpus:
    """Empty when there is no driver. A reading that a GPU cannot give is None, never 0."""

    def __init__(self, wanted: str | None = None) -> None:
        import pynvml

        self._nvml, self.devices, self.problem = pynvml, [], ""
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            self.problem = f"No NVIDIA driver answers here ({error})."
            return
        count = self._ask(pynvml.nvmlDeviceGetCount) or 0
        handles = [self._ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count)]
        every = [self._device(handle, f"lost-{index}") for index, handle in enumerate(handles)]
        wanted = os.environ.get("CUDA_VISIBLE_DEVICES") if wanted is None else wanted
        self.devices = every if wanted is None else self._select(every, wanted)

    def _ask(self, function: Callable, *arguments: Any) -> Any:
        with suppress(self._nvml.NVMLError):
            return function(*arguments)
        return None

    def _device(self, handle: Any, fallback: str) -> Device:
        if handle is None or not (uuid := self._ask(self._nvml.nvmlDeviceGetUUID, handle)):
            return Device(fallback, "GPU", None)
        return Device(uuid, self._ask(self._nvml.nvmlDeviceGetName, handle) or "GPU", handle)

    def _select(self, every: list[Device], wanted: str) -> list[Device]:
        chosen = []
        for word in map(str.strip, wanted.split(",")):
            found = None
            if word.isdecimal():
                found = every[int(word)] if int(word) < len(every) else None
            elif word.startswith("MIG-"):
                found = self._device(self._ask(self._nvml.nvmlDeviceGetHandleByUUID, word), word)
            elif word:
                found = next((each for each in every if each.uuid.startswith(word)), None)
            if found is None:
                break  # as CUDA does
            chosen.append(found)
        return chosen

    def read(self) -> list[Reading]:
        return [self._read(device) for device in self.devices]

    def _read(self, device: Device) -> Reading:
        nvml, lost = self._nvml, device.handle is None

        def ask(function: Callable, *arguments: Any) -> Any:
            nonlocal lost
            try:
                return None if lost else function(device.handle, *arguments)
            except nvml.NVMLError as error:
                lost = error.value == nvml.NVML_ERROR_GPU_IS_LOST
                return None

        rates = ask(nvml.nvmlDeviceGetUtilizationRates)
        # The first version, all that older drivers have, counts the driver's reserve as used.
        memory = ask(nvml.nvmlDeviceGetMemoryInfo, nvml.nvmlMemory_v2)
        memory = memory or ask(nvml.nvmlDeviceGetMemoryInfo)
        temperature = ask(nvml.nvmlDeviceGetTemperature, nvml.NVML_TEMPERATURE_GPU)
        milliwatts = ask(nvml.nvmlDeviceGetPowerUsage)
        processes = ask(nvml.nvmlDeviceGetComputeRunningProcesses)
        return {
            "uuid": device.uuid,
            "name": device.name,
            "lost": lost,
            "utilisation": None if rates is None else rates.gpu,
            "memory": None if memory is None else memory.used,
            "memory_total": None if memory is None else memory.total,
            "temperature": temperature,
            "power": None if milliwatts is None else milliwatts / 1000,
            "processes": processes
            and [{"pid": p.pid, "memory": p.usedGpuMemory} for p in processes],
        }


def visible_devices() -> list[Device]:
    """Those that work, in CUDA_VISIBLE_DEVICES' order if it is set."""
    return [device for device in Gpus().devices if device.handle is not None]
