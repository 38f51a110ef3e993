"""PyTorch's tensors, and what holds them.

A storage travels as a run of memory (see `memory`), and a tensor as a layout over its storage. A
tensor is made blank and then given its state, because the same state-setting function serves as a
patch: that is how a pull changes the notebook's own parameters, which its optimizer holds too.
"""

import copyreg
import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any

from ....debug import suppress
from ...context import LOADER, Context, Reduced, Reducer, Unpicklable, same
from ...memory import Claim, Extent, Region
from ..base import lazy
from ..ranks import STAND_INS, has_stand_ins, reduce_to_stand_in
from . import gradients

torch = lazy("torch")

# Where a job's moved tensors were loaded: by the tensor's id, and by its memory on the device.
_homes: dict[int, tuple[Any, Any]] = {}
_home_storages: dict[tuple[str, int], Any] = {}

# On a tensor that is to load with values joined from the ranks': see `distributed.pieces`.
WHOLE = "_gpulab_whole"


def reducer_for(kind: type) -> Reducer | None:
    reducers: list[tuple[type, Reducer]] = [
        (torch.Tensor, _reduce_tensor),
        (torch.UntypedStorage, _reduce_storage),
        (torch.TypedStorage, _reduce_typed_storage),
        (torch.optim.Optimizer, _reduce_optimizer),
        (torch.utils.data.DataLoader, _reduce_loader),
        (torch.nn.parallel.DistributedDataParallel, _reduce_wrapper),
        (torch.Generator, _reduce_generator),
    ]
    if getattr(kind.__getstate__, "__module__", "") == "torch.nn.utils.parametrize":
        reducers.append((torch.nn.Module, _reduce_parametrized))
    if kind.__name__ == "DeviceMesh" and hasattr(kind, "__setstate__"):
        reducers.append((kind, _reduce_mesh))
    if issubclass(kind, torch.nn.Module) and has_stand_ins(kind):
        reducers.append((kind, reduce_to_stand_in))
    if boards := sys.modules.get("torch.utils.tensorboard"):
        reducers.append((boards.SummaryWriter, _reduce_summary_writer))
    return next((reducer for base, reducer in reducers if issubclass(kind, base)), None)


def is_immutable(kind: type) -> bool:
    return issubclass(kind, (torch.dtype, torch.device, torch.Size, torch.layout))


def is_distributed(kind: type) -> bool:
    """Whether a tensor of this class may call on other ranks for its values."""
    names = ("DTensor", "AsyncCollectiveTensor", "ShardedTensor")
    return any(each.__name__ in names and "torch." in each.__module__ for each in kind.__mro__)


def as_scalar(value: Any) -> Any:
    if id(value) in STAND_INS:
        value = STAND_INS[id(value)][1]
    if not isinstance(value, torch.Tensor) or is_distributed(type(value)) or WHOLE in vars(value):
        return value
    return value if value.ndim or value.is_meta else value.item()


def _extent(storage: Any) -> Extent:
    return storage.data_ptr(), storage.nbytes()


def bytes_of(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def view_of(flat: Any) -> memoryview:
    """The memory of a tensor of bytes on the host, which must outlive the view."""
    return Region(flat.data_ptr(), flat.numel(), []).read()


def has_memory(tensor: Any) -> bool:
    """False for a sparse tensor, and on a device that keeps its tensors out of sight, as XLA."""
    with suppress(RuntimeError):
        storage = tensor.untyped_storage()
        return tensor.is_meta or bool(storage.data_ptr()) or not storage.nbytes()
    return False


def note_home(tensor: Any, home: Any) -> None:
    """From now on, store this tensor as if it were still over its home's memory."""
    _homes[id(tensor)] = tensor, home
    if has_memory(tensor) and not tensor.is_meta:
        away, ours = tensor.untyped_storage(), home.untyped_storage()
        layouts = [(t.dtype, t.storage_offset(), t.stride()) for t in (tensor, home)]
        if layouts[0] == layouts[1] and tensor.nbytes == away.nbytes() == ours.nbytes():
            _home_storages[str(away.device), away.data_ptr()] = ours  # for views made since


def forget_homes() -> None:
    _homes.clear()
    _home_storages.clear()


def dtype_at_home(tensor: Any, dtype: Any) -> Any:
    """What a tensor that was cast for the job comes back as, if it still has that precision."""
    is_as_cast = id(tensor) in _homes and tensor.dtype == dtype
    return _homes[id(tensor)][1].dtype if is_as_cast else dtype


def _data_of(tensor: Any) -> tuple:
    if id(tensor) in _homes:
        tensor = _homes[id(tensor)][1]
    elif not has_memory(tensor):
        tensor = tensor.detach().cpu()
    storage = tensor.untyped_storage()
    if _home_storages:
        storage = _home_storages.get((str(storage.device), storage.data_ptr()), storage)
    layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    return storage, tensor.dtype, *layout, tensor.is_conj()


class _DeviceRegion(Region):
    """A storage on an accelerator, reached through a copy on the host."""

    def __init__(self, start: int, size: int, claims: list[Claim], digest: str = "") -> None:
        super().__init__(start, size, claims, digest)
        self.storage = max((claim.owner for claim in claims), key=lambda each: each.nbytes())
        self.device = str(self.storage.device)

    def read(self) -> memoryview:
        copy = bytearray(self.size)
        torch.frombuffer(copy, dtype=torch.uint8).copy_(bytes_of(self.storage))
        return memoryview(copy)

    def fill(self, write: Callable[[memoryview], None]) -> None:
        write(memoryview(copy := bytearray(self.size)))
        bytes_of(self.storage).copy_(torch.frombuffer(copy, dtype=torch.uint8))

    def window(self, offset: int, size: int) -> Any:
        # Only a view made in a job that had no such device asks for this.
        return (ctypes.c_char * size).from_buffer(self.read(), offset)


def _region_of(storage: Any) -> Region:
    start, size = _extent(storage)
    kind = Region if storage.device.type == "cpu" else _DeviceRegion
    return kind(start, size, [Claim(start, size, storage, _extent)])


def _device_name(storage: Any) -> str:
    return str(storage.device)


def device_here(name: str) -> Any:
    """The named device, or else the first of its type, or else the CPU."""
    device = torch.device(name)
    if device.type in ("cpu", "meta"):
        return device
    backend = getattr(torch, device.type, None)
    if backend is None or not backend.is_available():
        return torch.device("cpu")
    if "TORCHELASTIC_RUN_ID" in os.environ and device.type == "cuda":
        return torch.device("cuda", backend.current_device())  # each rank has its own
    return device if (device.index or 0) < backend.device_count() else torch.device(device.type, 0)


def _reduce_storage(context: Context, storage: Any) -> Reduced:
    size = storage.nbytes()
    has_data = size and storage.device.type != "meta"
    token = context.memory.place(_region_of(storage)) if has_data else None
    # Each rank has its own GPU, and that alone makes no value differ.
    name = storage.device.type if context.comparing else _device_name(storage)
    return _load_storage, (LOADER, token, size, name)


def _load_storage(loader: Any, token: Any, size: int, name: str) -> Any:
    device = device_here(name)
    if token is None:
        return torch.UntypedStorage(size, device=device)
    if loader.memory.may_own(token, size, on_host=device.type == "cpu"):
        storage = torch.UntypedStorage(size, device=device)
        loader.memory.adopt(token, _region_of(storage))
        return storage
    region, offset = loader.memory.find(token)
    if isinstance(region, _DeviceRegion):
        return region.storage[offset : offset + size]
    return torch.frombuffer(region.window(offset, size), dtype=torch.uint8).untyped_storage()


def _reduce_typed_storage(context: Context, storage: Any) -> Reduced:
    return _typed_storage, (storage._untyped_storage, storage.dtype)


def _typed_storage(storage: Any, dtype: Any) -> Any:
    return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _is_ordinary(tensor: Any) -> bool:
    kind = type(tensor)
    return (
        kind.__reduce_ex__ in (torch.Tensor.__reduce_ex__, torch.nn.Parameter.__reduce_ex__)
        and kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_neg())
        and (not tensor.is_meta or hasattr(torch.utils, "swap_tensors"))  # from 2.2
    )


def _reduce_tensor(context: Context, tensor: Any) -> Reduced:
    if id(tensor) in STAND_INS:
        return reduce_to_stand_in(context, tensor)
    if not _is_ordinary(tensor):
        if context.returning and is_distributed(type(tensor)):
            raise Unpicklable(type(tensor), "sharded tensor that could not be made whole")
        return NotImplemented
    with torch._C.DisableTorchFunctionSubclass():
        data = _data_of(tensor)
        if id(tensor) in _homes and not _homes[id(tensor)][1].is_leaf:
            tensor = _homes[id(tensor)][1]  # which has kept its history
        hooks = list((tensor._backward_hooks or {}).values())
        late_hooks = list((tensor._post_accumulate_grad_hooks or {}).values())
        if WHOLE in vars(tensor):
            attributes = dict(vars(tensor))
            values, grad, requires_grad = attributes.pop(WHOLE)
            whole = (values, requires_grad, grad, attributes, hooks, late_hooks)
            return _blank, (type(tensor),), whole, None, None, _set_whole
        if not tensor.is_leaf:
            history = gradients.describe(context, tensor)
            grad = tensor.grad if tensor.retains_grad else None
            state: tuple = (None, True, grad, dict(vars(tensor)), [], [])
            return _computed, (type(tensor), data, history), state, None, None, _set_state
        state = (data, tensor.requires_grad, tensor.grad, dict(vars(tensor)), hooks, late_hooks)
        return _blank, (type(tensor),), state, None, None, _set_state


def _over(data: tuple) -> Any:
    storage, dtype, offset, shape, stride, conjugate = data
    tensor = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, stride)
    return tensor.conj() if conjugate else tensor


def _blank(kind: type) -> Any:
    return torch.Tensor._make_subclass(kind, torch.empty(0, device="cpu"), False)


def _computed(kind: type, data: tuple, history: tuple) -> Any:
    tensor = gradients.attach(_over(data), history)
    return tensor if kind is torch.Tensor else tensor.as_subclass(kind)


def _set_state(tensor: Any, state: tuple) -> None:
    data, requires_grad, grad, attributes, hooks, late_hooks = state
    with torch._C.DisableTorchFunctionSubclass():
        if data is not None:
            tensor.grad = None
            tensor.requires_grad_(False)
            fresh = _over(data)
            if fresh.is_meta != tensor.is_meta:  # `.data` cannot cross to or from meta
                torch.utils.swap_tensors(tensor, fresh.as_subclass(type(tensor)))
            else:
                tensor.data = fresh
            tensor.requires_grad_(requires_grad)
        elif grad is not None:
            tensor.retain_grad()
        if grad is not None and (tensor.is_meta or not grad.is_meta):  # that has no values
            # A job may have had another device for it, or another precision.
            is_alike = (grad.device, grad.dtype) == (tensor.device, tensor.dtype)
            tensor.grad = grad if is_alike else grad.to(tensor.device, tensor.dtype)
        vars(tensor).update(attributes)
        _set_hooks(tensor._backward_hooks, hooks, tensor.register_hook)
        register = tensor.register_post_accumulate_grad_hook
        _set_hooks(tensor._post_accumulate_grad_hooks, late_hooks, register)


def _set_whole(tensor: Any, state: tuple) -> None:
    values, *rest = state
    _set_state(tensor, (_data_of(values), *rest))


def _set_hooks(present: dict | None, wanted: list, register: Callable) -> None:
    if list((present or {}).values()) != wanted:
        (present or {}).clear()
        for hook in wanted:
            register(hook)


def _reduce_optimizer(context: Context, optimizer: Any) -> Reduced:
    # Optimizer.__getstate__ keeps three attributes, and drops hooks and all that subclasses add.
    if type(optimizer).__getstate__ is not torch.optim.Optimizer.__getstate__:
        return NotImplemented
    return copyreg.__newobj__, (type(optimizer),), dict(vars(optimizer))  # type: ignore[attr-defined]


def _reduce_parametrized(context: Context, module: Any) -> Reduced:
    # It refuses plain pickling, which could not carry the class that is made for it.
    return copyreg.__newobj__, (type(module),), dict(vars(module))  # type: ignore[attr-defined]


def _reduce_loader(context: Context, loader: Any) -> Reduced:
    # Persistent workers stay behind; the loader starts new ones.
    state = vars(loader) | {"_iterator": None}
    return copyreg.__newobj__, (type(loader),), state  # type: ignore[attr-defined]


def _reduce_summary_writer(context: Context, writer: Any) -> Reduced:
    # It arrives closed, and opens a file of its own in the same folder when it is used.
    state = vars(writer) | {"file_writer": None, "all_writers": None}
    return copyreg.__newobj__, (type(writer),), state  # type: ignore[attr-defined]


def _reduce_wrapper(context: Context, wrapper: Any) -> Reduced:
    return same, (wrapper.module,)


def _reduce_mesh(context: Context, mesh: Any) -> Reduced:
    # Its own __setstate__ would look for its process groups, and log a warning for each.
    state = vars(mesh) | {"_pg_registry": {}}
    if not context.returning:
        return NotImplemented
    return copyreg.__newobj__, (type(mesh),), state, None, None, _set_attributes  # type: ignore[attr-defined]


def _set_attributes(target: Any, attributes: dict) -> None:
    vars(target).update(attributes)


def _reduce_generator(context: Context, generator: Any) -> Reduced:
    if generator is torch.default_generator:
        return _default_generator, ()
    state = bytes(generator.get_state().tolist())
    return _generator, (str(generator.device),), state, None, None, _set_generator


def _default_generator() -> Any:
    return torch.default_generator


def _generator(name: str) -> Any:
    return torch.Generator(name)


def _set_generator(generator: Any, state: bytes) -> None:
    generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
