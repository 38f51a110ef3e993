"""PyTorch's global settings and generators. None of this starts CUDA in the kernel."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from ....debug import suppress
from ..base import Values

# Under torch.backends. The older spellings come first: setting one resets the newer.
_FLAGS = (
    "cudnn.enabled",
    "cudnn.benchmark",
    "cudnn.deterministic",
    "cudnn.allow_tf32",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "fp32_precision",
    "cuda.matmul.fp32_precision",
    "cudnn.fp32_precision",
    "cudnn.conv.fp32_precision",
    "cudnn.rnn.fp32_precision",
)
# The functions whose doing is read here, or is for one process, or is in `registrations`.
LEFT_ALONE = (
    r"torch\.(cuda|distributed|jit|random|backends\.cudnn|_library\.custom_ops|nn\.init)[.:]"
    r"|torch[\w.]*:(set_(default_(dtype|device)|grad_enabled|detect_anomaly|printoptions|rng_state"
    r"|float32_matmul_precision|flush_denormal)|use_deterministic_algorithms|enable_grad|save|load"
    r"|compile$"
    r"|enable_(flash|mem_efficient|math)_sdp|matmul\.|fp32_precision)"
)
_NO_SUCH_FLAG = (AttributeError, AssertionError)  # older versions raise the second
_CAST_ON = ("cpu", "cuda")
_ATTENTION = ("flash_sdp", "mem_efficient_sdp", "math_sdp")


def read_settings(torch: Any) -> Values:
    values = {
        "dtype": torch.get_default_dtype(),
        "grad": torch.is_grad_enabled(),
        "anomaly": torch.is_anomaly_enabled(),
        "print": dict(vars(torch._tensor_str.PRINT_OPTS)),
        "deterministic": (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        "device": default_device(torch),
        "denormal": sys.float_info.min / 2 == 0,  # the processor's own switch, which has no getter
        "hooks": torch.utils.hooks.RemovableHandle.next_id,  # or a new hook replaces an old one
    }
    values |= {name: getattr(torch.backends.cuda, f"{name}_enabled")() for name in _ATTENTION}
    with suppress(AttributeError, TypeError):  # before 2.4
        for kind in _CAST_ON:  # a notebook may enter `autocast` and never leave it
            state = torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)
            values[f"autocast {kind}"] = state
    # Reading an older spelling raises once the newer ones have been used.
    with suppress(RuntimeError):
        values["matmul"] = torch.get_float32_matmul_precision()
    for name in _FLAGS:
        with suppress(RuntimeError, *_NO_SUCH_FLAG):
            values[name] = attrgetter(name)(torch.backends)
    return values


def default_device(torch: Any) -> str:
    """`get_default_device` would start CUDA, to learn the device's index."""
    holder = torch._GLOBAL_DEVICE_CONTEXT
    mode = getattr(holder, "device_context", holder)  # in older versions it is the mode itself
    return str(getattr(mode, "device", "cpu"))


def write_settings(torch: Any, values: Values) -> None:
    def set_flag(name: str, value: Any) -> None:
        owner, _, flag = f"backends.{name}".rpartition(".")
        with suppress(*_NO_SUCH_FLAG):  # an image may have another version
            setattr(attrgetter(owner)(torch), flag, value)

    def set_device(name: str) -> None:
        if torch.cuda.is_available() or not name.startswith("cuda"):
            torch.set_default_device(None if name == "cpu" else name)

    def set_autocast(kind: str, state: tuple) -> None:
        with suppress(AttributeError, TypeError):
            torch.set_autocast_enabled(kind, state[0])
            torch.set_autocast_dtype(kind, state[1])

    handle = torch.utils.hooks.RemovableHandle
    writers: dict[str, Callable[[Any], object]] = {
        "dtype": torch.set_default_dtype,
        "grad": torch.set_grad_enabled,
        "anomaly": torch.set_anomaly_enabled,
        "print": vars(torch._tensor_str.PRINT_OPTS).update,
        "deterministic": lambda on: torch.use_deterministic_algorithms(on[0], warn_only=on[1]),
        "matmul": torch.set_float32_matmul_precision,
        "device": set_device,
        "denormal": torch.set_flush_denormal,
        "hooks": lambda number: setattr(handle, "next_id", max(number, handle.next_id)),
    }
    writers |= {name: getattr(torch.backends.cuda, f"enable_{name}") for name in _ATTENTION}
    writers |= {f"autocast {kind}": partial(set_autocast, kind) for kind in _CAST_ON}
    for name, write in (writers | {name: partial(set_flag, name) for name in _FLAGS}).items():
        if name in values:
            write(values[name])


class _GpuStream(NamedTuple):
    """Where the GPU's generator stands. Until CUDA starts it waits in torch's own queue of
    seeds, so a kernel with no GPU keeps it for the next job, and a later seed replaces it."""

    torch: Any
    seed: int
    offset: int

    def __call__(self) -> None:
        for generator in self.torch.cuda.default_generators:
            generator.manual_seed(self.seed).set_offset(self.offset)


def _gpu_stream(torch: Any) -> tuple[int, int] | None:
    if torch.cuda.is_initialized():
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        return generator.initial_seed(), generator.get_offset()
    for call, _ in filter(None, torch.cuda._lazy_seed_tracker.get_calls()[-1:]):
        if isinstance(call, _GpuStream):
            return call.seed, call.offset
        if (seed := inspect.getclosurevars(call).nonlocals.get("seed")) is not None:
            return seed % 2**64, 0
    return None


def read_generators(torch: Any) -> Values:
    return {"cpu": bytes(torch.get_rng_state().tolist()), "gpu": _gpu_stream(torch)}


def write_generators(torch: Any, values: Values) -> None:
    if "cpu" in values:
        torch.set_rng_state(torch.frombuffer(bytearray(values["cpu"]), dtype=torch.uint8))
    if values.get("gpu"):
        torch.cuda._lazy_call(_GpuStream(torch, *values["gpu"]), seed_all=True)
