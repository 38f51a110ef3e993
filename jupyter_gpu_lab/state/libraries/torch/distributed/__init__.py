"""Undoes what `torch.distributed` did to a rank's objects. Only a job with ranks imports it.

It runs after the cell, in a process that is about to exit, and so changes the objects themselves.
It calls no collective and asks no process group anything that `destroy_process_group` removes.
"""

import sys
from functools import partial

from ...base import lazy
from ...ranks import Gathering
from . import dtensors, flat, modules, optimizers, samplers
from .pieces import Wholes

torch = lazy("torch")


def before_cell(gathering: Gathering) -> None:
    modules.note_tensors(gathering)
    samplers.split_again(gathering)


def after_cell(gathering: Gathering) -> None:
    for norm in gathering.find(torch.nn.modules.batchnorm._NormBase):
        statistics = norm._buffers.values()  # which DDP too takes from the first rank
        gathering.ignore_differences(each for each in statistics if each is not None)
    wholes = Wholes(gathering)
    if fsdp := sys.modules.get("torch.distributed.fsdp"):
        unflattening = flat.Unflattening(gathering, wholes)
        gathering.each(fsdp.FullyShardedDataParallel, unflattening.unwrap)
        gathering.each(torch.optim.Optimizer, unflattening.convert_optimizer)
    if zero := sys.modules.get("torch.distributed.optim.zero_redundancy_optimizer"):
        gathering.each(zero.ZeroRedundancyOptimizer, partial(optimizers.unzero, gathering, wholes))
    gathering.each(torch.nn.Module, partial(modules.unshard, gathering, wholes))
    gathering.each(torch.Tensor, partial(dtensors.convert, gathering, wholes))
    samplers.cover_all(gathering)
