"""Moves tensors to a device as the same objects, so that all that holds them follows.

A job's results are stored as changes to its inputs, which were loaded where the notebook has them.
So each moved tensor's first memory is kept as its home. At the end the contents are copied back,
and the tensor is stored as if it had never left.
"""

import gc
from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ....debug import suppress
from ....store.blobs import digest_of
from ..base import lazy
from . import tensors
from .objects import is_here

torch = lazy("torch")


@dataclass
class _Moved:
    """A tensor that is on the device, and the memory that it was loaded in."""

    tensor: Any
    home: Any
    home_digest: str
    sent_digest: str  # differs if the move changed the dtype
    dtype: Any
    device: Any


class Mover:
    """Remembers what it has moved, so that `bring_home` can undo it."""

    def __init__(self) -> None:
        self._moved: dict[int, _Moved] = {}

    def move(self, values: Iterable[Any], device: Any, dtype: Any = None) -> None:
        """`values` are tensors and models. The dtype is for floating point alone, as in a model."""
        values = list(values)
        leaving = [each for each in values if _must_move(each, device, dtype)]
        grads = [each.grad for each in leaving if each.is_leaf and each.grad is not None]
        copies = _copies_on(leaving + grads, device, dtype)
        for tensor in leaving:
            grad = tensor.grad if tensor.is_leaf else None
            self._take(tensor, copies[id(tensor)])
            if grad is not None:
                self._take(grad, copies[id(grad)])
                tensor.grad = grad
        for model in values if leaving else ():
            _tell(model, device)

    def _take(self, tensor: Any, copy: Any) -> None:
        if id(tensor) in self._moved:
            return
        dtype, device = copy.dtype, copy.device
        home = _replace_data(tensor, copy)
        if home.layout == torch.strided:
            own = digest(home)
            sent = own if home.dtype == dtype else digest(home.to(dtype))
            self._moved[id(tensor)] = _Moved(tensor, home, own, sent, dtype, device)

    def move_optimizer_states(self, objects: Iterable[Any]) -> None:
        """Each follows its parameter, but for the count of steps, as when torch loads one."""
        for optimizer in objects:
            if not issubclass(type(optimizer), torch.optim.Optimizer):
                continue
            for group in optimizer.param_groups:
                with_step = group.get("fused") or group.get("capturable")
                for each in group["params"]:
                    if id(each) in self._moved and each in optimizer.state:
                        self.move(_tensors_in(optimizer.state[each], with_step), each.device)

    def release(self, addresses: Container[int]) -> None:
        """Put the tensors with these ids back in their homes for good, with their changes."""
        for address in [each for each in self._moved if each in addresses]:
            moved = self._moved.pop(address)
            if _is_as_sent(moved) and not moved.tensor.is_meta:
                if digest(moved.tensor) != moved.sent_digest and 0 not in moved.home.stride():
                    moved.home.detach().copy_(moved.tensor.detach().cpu())
                _replace_data(moved.tensor, moved.home)

    def bring_home(self, undo: ExitStack | None = None) -> None:
        """Copy the changes back, and have the pickler store each tensor as it is at home.

        With `undo`, only until that closes: the cell may also be using a home, as an array.
        """
        if undo:
            undo.callback(tensors.forget_homes)
        returning = [moved for moved in self._moved.values() if _is_as_sent(moved)]
        # All are looked at first, because views of one tensor share their home.
        is_unchanged = {id(moved): digest(moved.home) == moved.home_digest for moved in returning}
        for moved in returning:
            if not moved.tensor.is_meta:
                back = moved.tensor.detach().cpu()
                if digest(back) != moved.sent_digest:
                    if not is_unchanged[id(moved)] or 0 in moved.home.stride():
                        continue  # the CPU's copy has changes of its own, so the two part ways
                    home = moved.home.detach()
                    if undo:
                        undo.callback(home.copy_, home.clone())
                    home.copy_(back)
            tensors.note_home(moved.tensor, moved.home)


def _must_move(value: Any, device: Any, dtype: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    is_there = value.device.type == device.type and device.index in (None, value.device.index)
    return not is_there or _dtype_for(value, dtype) != value.dtype


def _dtype_for(tensor: Any, dtype: Any) -> Any:
    return dtype if dtype and tensor.is_floating_point() else tensor.dtype


def _copies_on(group: list[Any], device: Any, dtype: Any) -> dict[int, Any]:
    """By each tensor's id. Views that overlap still do on the device."""
    copies, sharing = {}, defaultdict(list)
    for tensor in group:
        if dtype is None and tensors.has_memory(tensor) and tensor.numel():
            sharing[tensor.untyped_storage().data_ptr()].append(tensor)
    for views in filter(_overlap, sharing.values()):
        moved = tensors.bytes_of(views[0].untyped_storage()).to(device)
        for view in views if tensors.has_memory(moved) else ():
            layout = view.storage_offset(), view.shape, view.stride()
            blank = torch.empty(0, dtype=view.dtype, device=device)
            copies[id(view)] = blank.set_(moved.untyped_storage(), *layout)
    for tensor in group:
        if id(tensor) not in copies:
            copies[id(tensor)] = tensor.detach().to(device, _dtype_for(tensor, dtype))
    return copies


def _overlap(views: list[Any]) -> bool:
    spans = []
    for view in views:
        last = sum((size - 1) * step for size, step in zip(view.shape, view.stride(), strict=True))
        spans.append((view.data_ptr(), view.data_ptr() + (last + 1) * view.element_size()))
    spans.sort()
    return any(start < end for (_, end), (start, _) in zip(spans, spans[1:], strict=False))


def _replace_data(tensor: Any, copy: Any) -> Any:
    """Returns a tensor over the old data."""
    if torch._has_compatible_shallow_copy_type(tensor, copy):  # as between a CPU and a GPU
        home, tensor.data = tensor.data, copy
        return home
    hooks = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    copy.requires_grad_(tensor.requires_grad)
    torch._C._swap_tensor_impl(tensor, copy)
    if any(hooks):
        tensor._backward_hooks, tensor._post_accumulate_grad_hooks = hooks
    return copy


def _tell(model: Any, device: Any) -> None:
    """A model with its own way of moving packs its weights for cuDNN, or notes its device."""
    if isinstance(model, torch.nn.Module):
        kind, plain = type(model), torch.nn.Module
        is_special = kind._apply is not plain._apply or kind.to is not plain.to
        if is_special and all(each.device.type == device.type for each in model.parameters()):
            with suppress(RuntimeError, ValueError):  # a quantised model refuses
                model.to(device)


def _tensors_in(state: dict[str, Any], with_step: bool) -> list[Any]:
    values = [each for name, each in state.items() if with_step or name != "step"]
    return [one for each in values for one in (each if isinstance(each, list) else [each])]


def _is_as_sent(moved: _Moved) -> bool:
    now = moved.tensor
    return (now.device, now.dtype, now.shape) == (moved.device, moved.dtype, moved.home.shape)


def digest(tensor: Any) -> str:
    if tensor.is_meta:
        return ""
    flat = tensor.detach().cpu().resolve_conj().contiguous().reshape(-1).view(torch.uint8)
    return digest_of([tensors.view_of(flat)]) if flat.numel() else ""


def _forget_absent_devices(model: Any, device: Any) -> None:
    """For a pulled model that has noted the job's device, as Lightning's do."""
    for name, each in list(vars(model).items()):
        if isinstance(each, torch.device) and not is_here(each):
            vars(model)[name] = device


def continue_stream(old: Any, new: Any, unless_unused: bool = False) -> None:
    """Seed a new generator from the old one, so that it repeats none of its draws."""
    state = old.get_state()
    if unless_unused:
        unused = torch.Generator(old.device).manual_seed(old.initial_seed())
        if torch.equal(state, unused.get_state()):
            return
    new.manual_seed(int(digest(state)[:15], 16))


def host_copy(tensor: Any) -> Any:
    return tensor.detach().to("cpu", copy=True)


def copy_to(tensor: Any, device: Any, dtype: Any) -> Any:
    return tensor.to(device, _dtype_for(tensor, dtype))


def settle(value: Any, device: Any) -> None:
    """Put a pulled tensor or model on the device that the kernel has for it, for good."""
    device = device if is_here(device) else torch.device("cpu")
    if isinstance(value, torch.nn.Module):
        _forget_absent_devices(value, device)
    elif value.device.type == "cpu" and device.type != "cpu":
        grad = value.grad if value.is_leaf else None
        _replace_data(value, value.detach().to(device))
        if grad is not None:
            value.grad = grad.to(device)


def settle_optimizers(settled: Iterable[Any]) -> None:
    """State that a job made for these tensors follows them, wherever their optimizer is kept."""
    away = {id(each) for each in settled if torch.is_tensor(each) and each.device.type != "cpu"}
    for optimizer in gc.get_objects() if away else ():
        if not issubclass(type(optimizer), torch.optim.Optimizer):
            continue
        for group in getattr(optimizer, "param_groups", ()):
            with_step = group.get("fused") or group.get("capturable")
            for each in group["params"]:
                state = optimizer.state.get(each, {}) if id(each) in away else {}
                for tensor in filter(torch.is_tensor, _tensors_in(state, with_step)):
                    settle(tensor, each.device)
