"""Lets `backward()` work on a tensor that was computed on the other side.

An autograd graph cannot be pickled. For a small one we carry its Jacobian with respect to its
leaves, which gives the same first-order gradients. For any other, `backward()` says why it cannot.
"""

import contextlib
import io
import time
from typing import Any

from ....debug import suppress
from ...context import Context
from ..base import lazy

torch = lazy("torch")

MAX_ROWS = 256  # elements of the tensor: each costs a backward pass
MAX_ENTRIES = 2**20
MAX_NODES = 2000
SECONDS = 1.0  # for all the tensors of one transfer

_STAYED = (
    "This tensor's autograd graph was freed, or stayed where the tensor was computed. "
    "Put the forward and the backward pass in the same submitted cell."
)


def describe(context: Context, tensor: Any) -> tuple:
    name = type(tensor.grad_fn).__name__
    if context.gradients and not context.comparing:
        # A freed graph raises. Hooks run, and must not print a second time.
        with suppress(RuntimeError), contextlib.redirect_stdout(io.StringIO()):
            leaves = _leaves(tensor)
            if jacobians := _jacobians(tensor, leaves, context):
                return name, leaves, jacobians
    return name, [], []


def _leaves(tensor: Any) -> list:
    seen, todo, leaves = set(), [tensor.grad_fn], []
    while todo:
        if (node := todo.pop()) is not None and node not in seen:
            seen.add(node)
            if len(seen) > MAX_NODES:
                return []
            if hasattr(node, "variable"):
                leaves.append(node.variable)
            todo.extend(parent for parent, _ in node.next_functions)
    return leaves


def _jacobians(tensor: Any, leaves: list, context: Context) -> list:
    rows = tensor.numel()
    if not 0 < rows <= MAX_ROWS or not 0 < rows * sum(map(torch.numel, leaves)) <= MAX_ENTRIES:
        return []
    # A leaf's hook would be applied twice: once in the Jacobian, and again in backward().
    if tensor.is_complex() or any(leaf.is_complex() or leaf._backward_hooks for leaf in leaves):
        return []
    kept = tensor.grad.clone() if tensor.retains_grad and tensor.grad is not None else None
    table, passes = [], context.notes.setdefault("seconds of backward passes", [])
    try:
        for seed in torch.eye(rows, dtype=tensor.dtype, device=tensor.device):
            if sum(passes[1:]) > SECONDS:  # the first pass of a process imports for about as long
                return []
            began = time.monotonic()
            table.append(torch.autograd.grad(tensor, leaves, seed.view(tensor.shape), True))
            passes.append(time.monotonic() - began)
    finally:
        if tensor.retains_grad:
            tensor.grad = kept
    return [torch.stack(column) for column in zip(*table, strict=True)]


def attach(data: Any, history: tuple) -> Any:
    name, leaves, jacobians = history

    function: Any = torch.autograd.Function

    class Carried(function):
        @staticmethod
        def forward(context: Any, *inputs: Any) -> Any:
            context.save_for_backward(*jacobians)  # freed by backward(), like the real graph
            return data.detach()

        @staticmethod
        def backward(context: Any, grad: Any) -> tuple:
            if not leaves or torch.is_grad_enabled():
                raise RuntimeError(_STAYED)
            return tuple(
                torch.tensordot(grad.reshape(-1).to(jacobian), jacobian, 1)
                for jacobian in context.saved_tensors
            )

    Carried._backward_cls.__name__ = name  # repr shows it: grad_fn=<MulBackward0>
    with torch.enable_grad():
        return Carried.apply(*(leaves or [torch.zeros((), device="cpu", requires_grad=True)]))
