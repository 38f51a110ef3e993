"""TorchMetrics. Each rank's metric has seen its share of the data, and `compute` asks the others.

It comes back with all the ranks' states, reduced as `compute` would. Stored results name `join`.
"""

from functools import partial
from typing import Any

from .base import Library, lazy
from .ranks import Gathering, Ranks, Share
from .torch.tensors import device_here

torch, torchmetrics = lazy("torch"), lazy("torchmetrics")


def _after_cell(gathering: Gathering) -> None:
    if gathering.ranks > 1:
        gathering.each(torchmetrics.Metric, partial(_share_states, gathering))


def _before_cell(gathering: Gathering) -> None:
    metrics = gathering.find(torchmetrics.Metric)
    gathering.notes["updates"] = {id(each): (each._update_count, _states(each)) for each in metrics}


def _states(metric: Any) -> list[Any]:
    return [getattr(metric, name) for name in metric._reductions]


def _share_states(gathering: Gathering, metric: Any) -> None:
    """Not one that the cell left alone, nor Lightning's own, which hold what it has logged."""
    count, states = gathering.notes.get("updates", {}).get(id(metric), (0, None))
    is_as_sent = states is not None and all(map(lambda a, b: a is b, states, _states(metric)))
    if not metric._update_count or (metric._update_count == count and is_as_sent):
        return
    if not metric.sync_on_compute or metric._is_synced or metric.process_group is not None:
        return
    if "lightning" in type(metric).__module__:
        return
    for name, reduction in metric._reductions.items():
        if reduction is not None:
            part = partial(_on_host, getattr(metric, name))
            share = Share((type(metric).__name__, name), None, 0)
            vars(metric)[name] = gathering.shard(share, part, join, reduction, metric.device.type)


def _on_host(state: Any) -> Any:
    return [_on_host(each) for each in state] if isinstance(state, list) else state.detach().cpu()


def join(states: list[Any], reduction: Any, device: str) -> Any:
    """A list stays one, so that the metric can go on being updated."""
    place = device_here(device)
    if all(isinstance(each, list) for each in states):
        return [tensor.to(place) for each in states for tensor in each]
    if reduction is torchmetrics.utilities.data.dim_zero_cat:
        return reduction(states).to(place)
    return reduction(torch.stack(states)).to(place)


LIBRARY = Library("torchmetrics", ranks=Ranks(_after_cell, _before_cell))
