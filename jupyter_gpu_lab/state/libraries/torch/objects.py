"""What a plan needs to know of PyTorch's objects."""

import os
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import Any

from ....debug import suppress
from ...context import MISSING
from ...reducers.instances import attributes_of
from ..base import lazy
from .settings import default_device

torch = lazy("torch")

_DEEPEST = 3  # into objects of unknown classes
_OF_A_LOADER = ("batch_size", "num_workers", "pin_memory", "persistent_workers", "prefetch_factor")
_SETTINGS: dict[str, tuple[Any, Any]] = {
    "torch.set_default_device": (
        lambda: default_device(torch),
        lambda name: torch.set_default_device(None if str(name) == "cpu" else name),
    ),
    "torch.set_default_dtype": (
        lambda: torch.get_default_dtype(),
        lambda dtype: torch.set_default_dtype(dtype),
    ),
    "torch.set_float32_matmul_precision": (
        lambda: torch.get_float32_matmul_precision(),
        lambda precision: torch.set_float32_matmul_precision(precision),
    ),
}


class Reach(Enum):
    """How far into an object of an unknown class a placement goes."""

    NOWHERE = "it was only computed from something that is there"
    MODELS = "it was made with a device as an argument"
    TENSORS = "it was moved"


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def is_generator(value: Any) -> bool:
    return isinstance(value, torch.Generator)


def has_weights(value: Any) -> bool:
    """Whether it is a model, as against a loss, a transform or anything else."""
    return issubclass(type(value), torch.nn.Module) and next(value.parameters(), None) is not None


def on_several_devices(values: Iterable[Any]) -> bool:
    """Whether the tensors and models among these are. A scalar goes with any device."""
    devices = set()
    for value in values:
        for each in movable_in(value, Reach.NOWHERE):
            if is_tensor(each) and each.ndim:
                devices.add(each.device)
    return len(devices) > 1


def as_dtype(value: Any) -> Any:
    return value if isinstance(value, torch.dtype) else None


def as_device(value: Any) -> Any:
    """The device that a value names, or None. A number names a GPU, and -1 the CPU."""
    if type(value) is int:
        return torch.device("cpu") if value < 0 else torch.device("cuda", value)
    with suppress(RuntimeError):
        return torch.device(value) if isinstance(value, str | torch.device) else None
    return None


def is_here(device: Any) -> bool:
    backend: Any = getattr(torch, device.type, None)
    if device.type == "cpu" or not hasattr(backend, "is_available"):
        return True
    return backend.is_available() and (device.index or 0) < backend.device_count()


def for_this_rank(value: Any) -> Any:
    """A notebook's `cuda:0` is its own GPU. Among several ranks on a node, that is the rank's."""
    is_first = isinstance(value, str | torch.device) and str(value).endswith(":0")
    if not is_first or int(os.environ.get("LOCAL_WORLD_SIZE", 1)) < 2:
        return value
    kind = str(value).removesuffix(":0")
    count = getattr(getattr(torch, kind, None), "device_count", int)()
    return type(value)(f"{kind}:{int(os.environ['LOCAL_RANK']) % count}") if count else value


def describe(value: Any) -> str | None:
    """For objects that turn themselves off where there is no GPU, or that belong to a device."""
    scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)  # moved in 2.3
    if isinstance(value, scaler):
        return f"a GradScaler that is {'on' if value.is_enabled() else 'off'}"
    if isinstance(value, torch.autocast):
        return (
            f"autocast on {value.device} to {value.fast_dtype}" if value._enabled else "no autocast"
        )
    if isinstance(value, torch.Generator):
        return f"a Generator on {value.device.type}"
    return None


def read_special(holder: Any, name: Any) -> Any:
    """A setting of torch's, or an argument that a loader or an optimizer keeps in its own way."""
    if holder is None:
        return _SETTINGS[name][0]() if name in _SETTINGS else MISSING
    if isinstance(holder, torch.utils.data.DataLoader) and name in _OF_A_LOADER:
        return getattr(holder, name)
    if isinstance(holder, torch.optim.Optimizer):
        # A scheduler has taken its own copy of the rate, and state was made for these settings.
        is_fresh = not holder.state and all("initial_lr" not in g for g in holder.param_groups)
        if is_fresh or name == "foreach":
            return holder.defaults.get(name, MISSING)
    return MISSING


def write_special(holder: Any, name: str, value: Any) -> None:
    if holder is None:
        _SETTINGS[name][1](value)
    elif isinstance(holder, torch.optim.Optimizer):
        old = holder.defaults[name]
        for group in (holder.defaults, *holder.param_groups):
            group[name] = value if group[name] == old else group[name]
    else:
        vars(holder)[name] = value
        if name == "batch_size":
            holder.batch_sampler.batch_size = value
        if name == "num_workers":
            holder.prefetch_factor = (holder.prefetch_factor or 2) if value else None


def movable_in(value: Any, reach: Reach, depth: int = 0) -> Iterator[Any]:
    """The tensors and models that a placement of this value covers."""
    if isinstance(value, torch.Tensor):
        if depth == 0 or reach is Reach.TENSORS:
            yield value
    elif isinstance(value, torch.nn.Module):
        yield from value.modules()
        yield from value.parameters()
        yield from value.buffers()
    elif isinstance(value, Mapping | list | tuple) and not _is_flat(value):
        pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, each in list(pairs):
            if not (isinstance(key, str) and key == "step"):  # an optimizer's stays on the CPU
                yield from movable_in(each, reach, depth)
    elif reach is not Reach.NOWHERE and depth < _DEEPEST and not isinstance(value, type | type(os)):
        for each in list(attributes_of(value).values()):
            yield from movable_in(each, reach, depth + 1)


def _is_flat(container: Any) -> bool:
    """Spares a walk through a million numbers."""
    is_long = isinstance(container, list | tuple) and len(container) > 1000
    return is_long and isinstance(container[0], int | float | str)


def is_as_placed(value: Any, named: Any, in_job: bool) -> bool:
    """Whether it is where the code would have put it here. If not, something else has moved it."""
    device = as_device(named)
    if device is None or not (in_job or is_here(device)):
        return False
    allowed = (device.type, "cpu") if in_job else (device.type,)
    return not isinstance(value, torch.Tensor) or value.device.type in allowed
