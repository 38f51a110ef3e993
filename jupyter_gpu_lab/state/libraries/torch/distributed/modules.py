"""Models after `fully_shard`, tensor parallelism or `replicate`, which all change them in place."""

from collections.abc import Iterator
from types import MethodType
from typing import Any

from ...base import lazy
from ...ranks import STAND_INS, Gathering
from .. import tensors
from . import dtensors
from .pieces import Wholes

torch = lazy("torch")

_PACKAGES = (
    "torch.distributed.fsdp",
    "torch.distributed.tensor",
    "torch.distributed._tensor",
    "torch.distributed._composable.fsdp",
    "torch.distributed._composable.replicate",
)
_MARKS = ("_is_fsdp_managed_module", "_fsdp_use_orig_params", "_distribute_module_applied")
_TABLES = ("__composable_api_state_key", "__composable_api_registry_key")  # with a random ending
_APIS = ("fully_shard", "replicate")
_DEEPEST_WRAPPER = 8


def note_tensors(gathering: Gathering) -> None:
    """Sharding puts new parameters in a model. The values are to come back in the notebook's."""
    modules = gathering.find(torch.nn.Module)
    gathering.notes["names"] = {id(module): list(module._parameters) for module in modules}
    gathering.notes["tensors"] = {
        (id(module), name): (tensor, tuple(tensor.shape))
        for module in modules
        for name, tensor in (module._parameters | module._buffers).items()
        if tensor is not None and not torch.nn.parameter.is_lazy(tensor)
    }


def unshard(gathering: Gathering, wholes: Wholes, module: Any) -> None:
    """One module, without its children."""
    if id(module) in STAND_INS:  # a wrapper, which does not come back
        return
    for parameter in _managed_parameters(module):
        _put_back_shard(gathering, wholes, parameter)
    for table in (module._parameters, module._buffers):
        for name, tensor in list(table.items()):
            if dtensors.is_dtensor(tensor):
                table[name] = _whole(gathering, wholes, module, name, tensor)
            elif _was_emptied(gathering, module, name, tensor):
                gathering.refuse(module, "a library has taken its weights to other ranks")
    _remove_hooks(module)
    scope = vars(module)
    for name in [*_MARKS, *(name for name, each in scope.items() if _is_wrapped_method(each))]:
        scope.pop(name, None)
    while _is_made_for_sharding(type(module)):
        module.__class__ = type(module).__bases__[1]


def _is_made_for_sharding(kind: type) -> bool:
    """As `FSDPLinear` is, from a mixin and `Linear`."""
    if len(kind.__bases__) != 2 or not kind.__module__.startswith(_PACKAGES):
        return False
    return not issubclass(kind.__bases__[0], torch.nn.Module)


def _whole(gathering: Gathering, wholes: Wholes, module: Any, name: str, tensor: Any) -> Any:
    return dtensors.convert(gathering, wholes, tensor, wholes.own(module, name, tensor.shape))


def _managed_parameters(module: Any) -> Iterator[Any]:
    """Takes `fully_shard`'s state off the module, and yields its record of each parameter."""
    scope = vars(module)
    for key in [each for each in scope if each.startswith(_TABLES)]:
        for api in [each for each in scope[key] if getattr(each, "__name__", each) in _APIS]:
            state = scope[key].pop(api)
            single = getattr(state, "__dict__", {}).get("_fsdp_param_group")
            for group in filter(None, getattr(state, "_fsdp_param_groups", [single])):
                yield from group.fsdp_params
        if not scope[key]:
            del scope[key]


def _put_back_shard(gathering: Gathering, wholes: Wholes, parameter: Any) -> None:
    """After a forward pass the model may hold a gathered copy, perhaps in a lower precision."""
    place, shard = parameter._module_info, parameter.sharded_param
    whole = _whole(gathering, wholes, place.module, place.param_name, shard)
    if (gathered := vars(parameter).get("_unsharded_param")) is not None:
        gathering.replace(gathered, whole)
    modules, names = [place.module, *place.shared_modules], [place.param_name]
    for module, name in zip(modules, names + place.shared_param_names, strict=True):
        module._parameters[name] = whole


def _was_emptied(gathering: Gathering, module: Any, name: str, tensor: Any) -> bool:
    """As by DeepSpeed's third stage, which we cannot undo."""
    if not isinstance(tensor, torch.nn.Parameter) or tensors.WHOLE in vars(tensor):
        return False
    if torch.nn.parameter.is_lazy(tensor) or tensor.numel():
        return False
    _, shape = gathering.notes.get("tensors", {}).get((id(module), name), (None, (0,)))
    return 0 not in shape or hasattr(tensor, "ds_shape")


def _remove_hooks(module: Any) -> None:
    tables = [each for name, each in vars(module).items() if "_hooks" in name]
    tables = [each for each in tables if isinstance(each, dict)]
    ours = [key for table in tables for key, hook in table.items() if _is_distributing(hook)]
    for table in tables:  # some only mark a hook, as one that takes keywords
        for key in ours:
            table.pop(key, None)


def _is_wrapped_method(value: Any) -> bool:
    """Such as `generate`, after `register_fsdp_forward_method`."""
    return type(value) is MethodType and _is_distributing(value)


def _is_distributing(function: Any) -> bool:
    for _ in range(_DEEPEST_WRAPPER):
        function = getattr(function, "__func__", function)
        if getattr(function, "__globals__", {}).get("__name__", "").startswith(_PACKAGES):
            return True
        inner = (getattr(function, name, None) for name in ("__wrapped__", "hook", "func"))
        if (function := next((each for each in inner if each is not None), None)) is None:
            break
    return False
