"""Tensors for a debugger that opens them later, and that should need no GPU."""

from typing import Any

from ...context import Unpicklable
from ..base import lazy
from . import gradients, tensors
from .moves import host_copy

torch = lazy("torch")


def copy_to_inspect(tensor: Any) -> Any:
    """On the CPU, with its gradient. A batch leaves behind the data set that it is a slice of."""
    if tensors.is_distributed(type(tensor)):
        raise Unpicklable(type(tensor), "it is spread over the ranks")
    copy = host_copy(tensor) if _needs_copying(tensor) else tensor.detach()
    if not tensor.is_leaf:  # so that it prints with its grad_fn
        return gradients.attach(copy, (type(tensor.grad_fn).__name__, [], []))
    if isinstance(tensor, torch.nn.Parameter):
        copy = torch.nn.Parameter(copy, tensor.requires_grad)
    copy.requires_grad_(tensor.requires_grad)
    if tensor.grad is not None:
        copy.grad = copy_to_inspect(tensor.grad.detach()).to(copy.dtype)
    return copy


def _needs_copying(tensor: Any) -> bool:
    if tensor.device.type != "cpu":
        return not tensor.is_meta
    return tensors.has_memory(tensor) and tensor.untyped_storage().nbytes() > tensor.nbytes
