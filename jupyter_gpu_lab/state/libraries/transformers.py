"""Hugging Face's Trainer, from a job's ranks. Most of what it knows of them is in Accelerate."""

import sys
from typing import Any

from .base import Library
from .ranks import Gathering, Made, Ranks
from .torch.tensors import device_here

_SHARDING_FLAGS = ("is_fsdp_enabled", "is_distributed_loading_by_transformers")


def _after_cell(gathering: Gathering) -> None:
    """Its submodules are looked up, since naming them would import them."""
    if module := sys.modules.get("transformers.trainer"):
        for trainer in gathering.find(module.Trainer):
            vars(trainer).update(dict.fromkeys(vars(trainer).keys() & _SHARDING_FLAGS, False))
    if module := sys.modules.get("transformers.training_args"):
        gathering.each(module.TrainingArguments, _make_single)


def _make_single(arguments: Any) -> None:
    scope = vars(arguments)
    state = scope.get("distributed_state")
    if state is None or vars(state).get("distributed_type", "NO") == "NO":
        return
    for name in scope.keys() & {"_setup_devices", "__cached__setup_devices"}:
        scope[name] = Made(device_here, scope[name].type)
    for name in scope.keys() & {"fsdp_plugin_args", "parallelism_config", "ddp_backend"}:
        scope[name] = None
    if scope.get("fsdp"):
        scope["fsdp"] = []


LIBRARY = Library("transformers", ranks=Ranks(_after_cell))
