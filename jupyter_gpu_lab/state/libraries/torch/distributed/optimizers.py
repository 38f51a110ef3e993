"""Optimizers whose state no rank has all of. Stored results name `join_states`."""

import copy
from collections import defaultdict
from typing import Any

from ...base import lazy
from ...ranks import Gathering, Share
from ..tensors import device_here
from . import pieces
from .pieces import Layout, Wholes

torch = lazy("torch")

State = dict[str, Any]  # one parameter's. A tensor that is in pieces is a Layout
_StoredState = tuple[dict[str, Any], dict[str, tuple]]  # its whole entries, and the pieces


def share_state(
    gathering: Gathering, wholes: Wholes, optimizer: Any, states: list[State], share: Share
) -> None:
    """Have its state load as the union of the ranks' `states`, which are in its own order."""

    def stored(state: State) -> _StoredState:
        whole, in_pieces = {}, {}
        for key, each in state.items():
            if isinstance(each, Layout):
                in_pieces[key] = each.shape, (each.runs, wholes.on_host(each.local))
            else:
                whole[key] = wholes.on_host(each) if isinstance(each, torch.Tensor) else each
        return whole, in_pieces

    owners = [
        (each, bool(group.get("fused") or group.get("capturable")))
        for group in optimizer.param_groups
        for each in group["params"]
    ]
    tensors = [getattr(each, "local", each) for state in states for each in state.values()]
    devices = {each.device.type for each in tensors if isinstance(each, torch.Tensor)} - {"cpu"}
    device = devices.pop() if devices else owners[0][0].device.type
    share = share._replace(signature=(share.signature, type(optimizer).__name__, len(owners)))
    optimizer.state = gathering.shard(
        share, lambda: [stored(each) for each in states], join_states, owners, device
    )


def join_states(by_rank: list[list[_StoredState]], owners: list[tuple], device: str) -> Any:
    """As when torch loads a state, a count of steps stays on the CPU unless it is fused."""
    joined: Any = defaultdict(dict)
    place = device_here(device)
    for (parameter, moves_step), *states in zip(owners, *by_rank, strict=True):
        state: State = {}
        for whole, in_pieces in states:
            for key in whole.keys() - state.keys():
                state[key] = each = copy.copy(whole[key])
                if isinstance(each, torch.Tensor):  # a flat parameter's members had one count
                    state[key] = each.to(place if moves_step or key != "step" else "cpu", copy=True)
            for key in in_pieces.keys() - state.keys():
                shape, (_, values) = in_pieces[key]
                found = [theirs[key][1] for _, theirs in states if key in theirs]
                state[key] = pieces.join(found, shape, values.dtype, device, "sum")
        if state:
            joined[parameter] = dict(sorted(state.items()))
    return joined


def unzero(gathering: Gathering, wholes: Wholes, zero: Any) -> None:
    """Turn a ZeroRedundancyOptimizer into the optimizer that it runs on each rank.

    It stays the same object, so a scheduler follows. That has wrapped its `step`, which goes.
    """
    inner = zero.optim
    if not isinstance(inner, torch.optim.Optimizer):
        raise NotImplementedError("ZeroRedundancyOptimizer with overlap_with_ddp")
    share = Share(zero.process_group.group_name, zero.rank, zero.world_size)
    groups = zero.param_groups
    states = [dict(inner.state.get(each, {})) for group in groups for each in group["params"]]
    hooks = {name: each for name, each in vars(zero).items() if name.endswith("_hooks")}
    vars(zero).clear()
    vars(zero).update(vars(inner) | hooks, param_groups=groups)
    zero.__class__ = type(inner)
    share_state(gathering, wholes, zero, states, share)
