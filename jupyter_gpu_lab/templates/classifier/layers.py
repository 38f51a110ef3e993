"""The layers that a picture goes through, and its shape after each."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from .model import Classifier

MOST_LAYERS = 40


@dataclass(frozen=True)
class Layer:
    name: str  # as in the weights' names
    kind: str
    input: list[int]  # of one picture
    output: list[int]
    parameters: int


@dataclass(frozen=True)
class _Call:
    name: str
    module: nn.Module
    input: list[int]
    output: list[int]
    depth: int  # of the calls that it is inside
    is_last: bool  # it called no other module


def trace(model: Classifier, pixels: torch.Tensor) -> tuple[Any, list[Layer]]:
    """The scores, and the layers in the order that they ran. A deep network goes by its blocks."""
    calls: list[_Call] = []
    begun: list[int] = []  # for each call under way, how many had ended before it

    def after(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        is_last = begun.pop() == len(calls)
        calls.append(_Call(name, module, _shape(inputs), _shape(output), len(begun), is_last))

    with ExitStack() as hooks, torch.no_grad():
        for name, module in model.network.named_modules():
            if not isinstance(module, torch.jit.ScriptModule) and "parametrizations" not in name:
                before = module.register_forward_pre_hook(lambda *_: begun.append(len(calls)))
                hooks.enter_context(before)
                hooks.enter_context(module.register_forward_hook(partial(after, name)))
        scores = model.eval()(pixels)
    return scores, list(map(_layer, _finest_that_fit(calls)))


def _finest_that_fit(calls: list[_Call]) -> list[_Call]:
    chosen = calls
    for depth in range(max((call.depth for call in calls), default=0), 0, -1):
        chosen = [c for c in calls if c.depth == depth or (c.is_last and c.depth < depth)]
        if len(chosen) <= MOST_LAYERS:
            break
    return chosen


def _layer(call: _Call) -> Layer:
    kind = type(call.module).__name__
    return Layer(call.name, kind, call.input, call.output, count_parameters(call.module))


def count_parameters(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters() if not nn.parameter.is_lazy(each))


def _shape(value: Any) -> list[int]:
    """Of its first tensor, without the batch."""
    while isinstance(value, tuple | list) and value:
        value = value[0]
    return list(value.shape[1:]) if isinstance(value, torch.Tensor) else []
