"""DTensors, and the other kinds of tensor that need a process group."""

from typing import Any

from ...base import lazy
from ...ranks import STAND_INS, Gathering, Share
from .. import tensors
from .pieces import Layout, Runs, Wholes, can_reduce

torch = lazy("torch")


def is_dtensor(value: Any) -> bool:
    return tensors.is_distributed(type(value)) and hasattr(value, "_local_tensor")


def convert(gathering: Gathering, wholes: Wholes, tensor: Any, into: Any = None) -> Any:
    """Have a plain tensor come back for it, and return that."""
    if id(tensor) in STAND_INS:
        return STAND_INS[id(tensor)][1]
    if not tensors.is_distributed(type(tensor)) or gathering.is_input(tensor):
        return tensor
    gathering.replace(tensor, None)  # so that the rest can be stored, should this fail
    if is_dtensor(tensor) and into is None and _is_whole_already(tensor):
        whole = _arrived(gathering, tensor._local_tensor).detach()
    elif is_dtensor(tensor):
        grad = tensor.grad if tensor.is_leaf else None
        of_grad = None if grad is None else _layout(gathering, grad)
        whole = wholes.tensor(tensor, _layout(gathering, tensor), of_grad, into)
    elif hasattr(tensor, "trigger_wait"):
        whole = _arrived(gathering, tensor)
    else:
        whole = wholes.tensor(tensor, _layout_of_sharded_tensor(tensor), None)
    gathering.replace(tensor, whole)
    return whole


def _is_whole_already(tensor: Any) -> bool:
    """Such as a loss. A parameter may have a gradient that is not."""
    if isinstance(tensor, torch.nn.Parameter) or (tensor.is_leaf and tensor.requires_grad):
        return False
    is_held = tensor.device_mesh.get_coordinate() is not None
    return is_held and all(each.is_replicate() for each in tensor.placements)


def _arrived(gathering: Gathering, tensor: Any) -> Any:
    """The result of a collective that the cell began, and may not have waited for."""
    if not hasattr(tensor, "trigger_wait"):
        return tensor
    if gathering.has_failed and not tensor.completed:
        raise TimeoutError("the cell failed during a collective")
    return tensor.trigger_wait().detach()


def _layout(gathering: Gathering, tensor: Any) -> Layout:
    """It is joined from the ranks that differ from ours only where it is not replicated."""
    mesh, placements, shape = tensor.device_mesh, tensor.placements, tuple(tensor.shape)
    coordinate = mesh.get_coordinate()
    position = coordinate or [0] * mesh.ndim
    index = [
        n if each.is_replicate() else slice(None)
        for n, each in zip(position, placements, strict=True)
    ]
    members = _ranks_of(mesh, gathering.rank)[tuple(index)].flatten().tolist()
    local, slot = _arrived(gathering, tensor._local_tensor), None
    runs: tuple[Runs, ...] = ()
    if coordinate is not None:
        slot = members.index(_ranks_of(mesh, gathering.rank)[tuple(coordinate)])
        runs = _runs(tensor, coordinate)
        lengths = tuple(sum(stop - start for start, stop in along) for along in runs)
        if lengths != tuple(local.shape) and (local.numel() or 0 not in lengths):
            raise ValueError(f"a shard of shape {tuple(local.shape)}, where {lengths} belongs")
    share = Share((members, str(placements)), slot, len(members))
    return Layout(shape, mesh.device_type, share, runs, local, _reduction(placements))


def _ranks_of(mesh: Any, rank: int) -> Any:
    """The property of a slice of a mesh asks the process group for our rank."""
    if hasattr(mesh, "_get_mesh_tensor_from_full_mesh"):
        all_slices = mesh._layout.remap_to_tensor(mesh._rank_map)
        return mesh._get_mesh_tensor_from_full_mesh(all_slices, rank)
    return mesh.mesh


def _runs(tensor: Any, coordinate: list[int]) -> tuple[Runs, ...]:
    """We have each placement split the indices, as it split the values."""
    runs: list[Runs] = [((0, length),) for length in tensor.shape]
    indices: dict[int, Any] = {}
    for axis in _order_of_splits(tensor):
        placement = tensor.placements[axis]
        dim = placement.dim % tensor.ndim
        if dim not in indices:
            shape = [-1 if each == dim else 1 for each in range(tensor.ndim)]
            indices[dim] = torch.arange(tensor.shape[dim], device="cpu").view(shape)
        count = tensor.device_mesh.shape[axis]
        chunks, _ = placement._split_tensor(indices[dim], count, with_padding=False)
        indices[dim] = chunks[coordinate[axis]]
    for dim, along in indices.items():
        flat = along.flatten()
        breaks = (flat.diff() != 1).nonzero().flatten() + 1
        parts = [part for part in flat.tensor_split(breaks.tolist()) if len(part)]
        runs[dim] = tuple((int(part[0]), int(part[-1]) + 1) for part in parts)
    return tuple(runs)


def _order_of_splits(tensor: Any) -> list[int]:
    """The mesh's axes that split it. From left to right, unless it has an order of its own."""
    placements = tensor.placements
    axes = [
        n for n, each in enumerate(placements) if not (each.is_replicate() or each.is_partial())
    ]
    if any(hasattr(each, "split_factor") for each in placements):  # that is the order, spelt so
        return axes
    order = getattr(tensor._spec, "shard_order", None) or ()
    own = [axis for entry in order for axis in entry.mesh_dims]
    return own if sorted(own) == axes else axes


def _reduction(placements: tuple) -> str | float:
    """How the ranks' terms of a `Partial` tensor combine."""
    found: set[str | float] = set()
    for each in filter(lambda placement: placement.is_partial(), placements):
        if hasattr(each, "norm_type"):
            found.add(float(each.norm_type))
        elif hasattr(each, "mask_buffer") or not can_reduce(str(each.reduce_op)):
            raise NotImplementedError(str(each))
        else:
            found.add(each.reduce_op)
    if len(found) > 1:
        raise NotImplementedError(str(placements))
    return found.pop() if found else "sum"


def _layout_of_sharded_tensor(tensor: Any) -> Layout:
    """The older kind, which FSDP1 puts in a sharded state dict."""
    everyones, own = tensor.metadata().shards_metadata, tensor.local_shards()
    shape, signature = tuple(tensor.size()), [each.shard_offsets for each in everyones]
    if not own:
        blank = torch.empty(0, dtype=tensor.dtype, device="cpu")
        return Layout(shape, "cpu", Share(signature, None, len(everyones)), (), blank)
    (shard,) = own
    place = zip(shard.metadata.shard_offsets, shard.metadata.shard_sizes, strict=True)
    runs = tuple(((start, start + length),) for start, length in place)
    share = Share(signature, everyones.index(shard.metadata), len(everyones))
    return Layout(shape, shard.tensor.device.type, share, runs, shard.tensor)
