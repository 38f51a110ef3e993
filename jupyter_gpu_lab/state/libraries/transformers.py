"""Hugging Face's Trainer and models, from a job's ranks. See also `accelerate`."""

import inspect
import sys
from functools import partial
from typing import Any

from .base import Library, lazy
from .ranks import Gathering, Made, Ranks
from .torch.tensors import device_here
from .transformers_outputs import SETTINGS

torch = lazy("torch")

_PARALLEL = "transformers.distributed.tensor_parallel"
_MARKS = (
    *("_is_hooked", "_unit_mesh", "_mesh_manager", "_device_mesh", "_tp_size", "_fsdp_size"),
    "_is_distributed_loading_by_transformers",
)
_SHARDING_FLAGS = ("is_fsdp_enabled", "is_distributed_loading_by_transformers")


def _after_cell(gathering: Gathering) -> None:
    """Its submodules are looked up, since naming them would import them."""
    if module := sys.modules.get("transformers.trainer"):
        for trainer in gathering.find(module.Trainer):
            vars(trainer).update(dict.fromkeys(vars(trainer).keys() & _SHARDING_FLAGS, False))
    if module := sys.modules.get("transformers.training_args"):
        gathering.each(module.TrainingArguments, _make_single)
    if _PARALLEL in sys.modules:
        gathering.each(torch.nn.Module, partial(_undo_parallel_plan, gathering))


def _undo_parallel_plan(gathering: Gathering, module: Any) -> None:
    """What `from_pretrained` adds to the DTensors, which are PyTorch's to undo."""
    scope = vars(module)
    if "_mesh_manager" in scope:
        plan = module.config.distributed_config
        if any((getattr(plan, name, None) or 1) > 1 for name in ("pp_size", "ep_size")):
            gathering.refuse(module, "its layers or experts are spread over the ranks")
        gathering.will_change(module.config)
        del module.config.distributed_config
    for name in _MARKS:
        scope.pop(name, None)
    while _is_parallel(scope.get("forward")):
        scope["forward"] = inspect.getclosurevars(scope["forward"]).nonlocals["original_forward"]
        if getattr(scope["forward"], "__func__", None) is type(module).forward:
            del scope["forward"]
    late_hooks = [each._post_accumulate_grad_hooks for each in module.parameters(recurse=False)]
    for hooks in filter(None, [module._forward_pre_hooks, *late_hooks]):
        gathering.will_change(hooks)
        for key in [key for key, hook in hooks.items() if _is_parallel(hook)]:
            del hooks[key]


def _is_parallel(function: Any) -> bool:
    return inspect.isfunction(function) and function.__module__ == _PARALLEL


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


LIBRARY = Library(
    "transformers",
    shown_fields={
        "PreTrainedModel": lambda fields: {"config": fields["config"]},
        "Trainer": lambda fields: {key: fields[key] for key in ("args", "model")},
    },
    settings=SETTINGS,
    ranks=Ranks(_after_cell),
)
