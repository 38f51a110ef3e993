"""Whose GPUs a machine has, and the variables that limit a process to some of them."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..debug import suppress

NVIDIA, AMD = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
# On AMD's GPUs these count within what ROCR_VISIBLE_DEVICES has left.
_WITHIN_AMD = (NVIDIA, "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
VARIABLES = (AMD, *_WITHIN_AMD)
_AMD_DRIVER = "/dev/kfd"
_AMD_TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")


def is_amd(environment: Mapping[str, str] = os.environ) -> bool:
    """Unless a site says otherwise, Slurm sets every vendor's variable. Then the driver tells."""
    if os.path.exists("/dev/nvidiactl"):
        return False
    return os.path.exists(_AMD_DRIVER) or (AMD in environment and NVIDIA not in environment)


def given_gpus() -> list[str] | None:
    """Those that this process is limited to, or None if it may use all."""
    names = (AMD, *_WITHIN_AMD) if is_amd() else (NVIDIA,)
    given = next((os.environ[name] for name in names if name in os.environ), None)
    return None if given is None else list(filter(None, given.split(",")))


def limited_to(gpus: Sequence[str]) -> dict[str, str]:
    """The variables that leave a process only these, out of `given_gpus`."""
    if not is_amd():
        return {NVIDIA: ",".join(gpus)}
    renumbered = ",".join(map(str, range(len(gpus))))
    return {AMD: ",".join(gpus)} | {name: renumbered for name in _WITHIN_AMD if name in os.environ}


def amd_gpus() -> list[str]:
    """Those that this process may use, as ROCR_VISIBLE_DEVICES names them."""
    if not is_amd():
        return []
    if (given := given_gpus()) is not None:
        return given
    count = 0
    for path in _AMD_TOPOLOGY.glob("*/properties"):  # CPUs are among its nodes too
        with suppress(OSError):
            if re.search(r"^simd_count [1-9]", path.read_text(), re.M):
                count += 1
    return list(map(str, range(count)))
