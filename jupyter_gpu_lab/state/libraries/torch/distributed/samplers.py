"""Samplers that give each rank its share of the data."""

import math
from typing import Any

from .....debug import suppress
from ...base import lazy
from ...ranks import Gathering

data = lazy("torch.utils.data")

_COUNTS = ("num_replicas", "rank", "num_samples", "total_size")
# On a sampler that a job's ranks had split among them, so that the next job's do so again.
_WAS_SPLIT = "_gpulab_was_split"


def cover_all(gathering: Gathering) -> None:
    """One that was made with other numbers than the job's, or in the notebook, was meant so."""
    for sampler in gathering.find(data.Sampler):
        scope = vars(sampler)
        if not all(type(scope.get(name)) is int for name in _COUNTS):
            continue
        replicas = scope["num_replicas"]
        if gathering.is_input(sampler) and _WAS_SPLIT not in scope:
            continue
        if replicas == 1 or gathering.ranks % replicas:
            continue
        length = _length(sampler)
        if length is None or abs(length - sampler.total_size) >= replicas:
            gathering.remark(sampler, "its sampler gives only one rank's share")
            continue
        # With fewer replicas than ranks, only the user knows which rank is which. The number
        # then makes it differ by rank, of which the next submit warns.
        scope[_WAS_SPLIT] = True if replicas == gathering.ranks else sampler.rank
        scope.update(num_replicas=1, rank=0, num_samples=length, total_size=length)


def split_again(gathering: Gathering) -> None:
    for sampler in gathering.find(data.Sampler):
        if vars(sampler).get(_WAS_SPLIT) is True and sampler.num_replicas == 1:
            rounded = math.floor if getattr(sampler, "drop_last", False) else math.ceil
            sampler.num_samples = rounded((_length(sampler) or 0) / gathering.ranks)
            sampler.total_size = sampler.num_samples * gathering.ranks
            sampler.num_replicas, sampler.rank = gathering.ranks, gathering.rank


def _length(sampler: Any) -> int | None:
    for name in ("dataset", "data_source", "lengths"):
        with suppress(KeyError, TypeError):
            return len(vars(sampler)[name])
    return None
