"""JAX's arrays that span several processes. Stored results name `join`."""

from functools import partial
from typing import Any

from .base import lazy
from .ranks import Gathering, Ranks, Share

jax, np = lazy("jax"), lazy("numpy")

Piece = tuple[tuple[slice, ...], Any]  # where it lies in the whole, and its values


def _after_cell(gathering: Gathering) -> None:
    gathering.each(jax.Array, partial(_share, gathering))


def _share(gathering: Gathering, array: Any) -> None:
    """One that this process can read all of travels as any other."""
    if type(array).__name__ != "ArrayImpl" or array.is_deleted():
        return
    if array.is_fully_addressable or array.is_fully_replicated:
        return
    gathering.replace(array, None)  # so that the rest can be stored, should this fail
    if gathering.has_failed and not array.is_ready():
        raise TimeoutError("the cell failed during a collective")
    holders = sorted({device.process_index for device in array.sharding.device_set})
    own = array.addressable_shards
    slot = holders.index(own[0].device.process_index) if own else None
    share = Share((array.shape, array.dtype.name, holders), slot, len(holders))

    def pieces() -> list[Piece]:
        return [(each.index, np.array(each.data)) for each in own if each.replica_id == 0]

    gathering.replace(array, gathering.shard(share, pieces, join, array.shape, array.dtype))


def join(by_rank: list[list[Piece]], shape: tuple[int, ...], dtype: Any) -> Any:
    """Settings arrive after the values, and without 64-bit ones JAX would halve the precision."""
    whole = np.zeros(shape if by_rank else (), dtype)
    for pieces in by_rank:
        for index, values in pieces:
            whole[index] = values
    before = jax.config.values["jax_enable_x64"]
    jax.config.update("jax_enable_x64", True)
    try:
        return jax.device_put(whole)
    finally:
        jax.config.update("jax_enable_x64", before)


RANKS = Ranks(_after_cell)
