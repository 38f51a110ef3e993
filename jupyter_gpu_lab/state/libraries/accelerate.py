"""Accelerate, which is under Hugging Face's Trainer.

All instances of its state classes share one dict, and it looks there through new instances.
From a job's ranks its objects come back as one process would have them, and without the wrappers
that `prepare` put on, so that they can be prepared again.
"""

import copyreg
import functools
import os
from types import SimpleNamespace
from typing import Any

from ...resources import Resources
from ..context import Context, Reduced, Reducer
from ..importing import after_import
from ..reducers.instances import attributes_of
from .base import Library, lazy
from .ranks import STAND_INS, Gathering, Made, Ranks, has_stand_ins, reduce_to_stand_in
from .torch.tensors import device_here

accelerate, torch = lazy("accelerate"), lazy("torch")

_DEVICE = "accelerate's device"  # in a context's notes
_PREPARED = "_is_accelerate_prepared"
_UNPREPARED = "_gpulab_unprepared"  # on a prepared loader: the one that it was made from
_FROM_RANKS = "_gpulab_from_ranks"  # on a state or a wrapper that was changed for one process


def reducer_for(kind: type) -> Reducer | None:
    if has_stand_ins(kind):
        return reduce_to_stand_in
    is_state = kind.__module__ == "accelerate.state" and hasattr(kind, "_shared_state")
    return _reduce_state if is_state else None


def _reduce_state(context: Context, state: Any) -> Reduced:
    if isinstance(device := vars(state).get("device"), torch.device):
        context.notes[_DEVICE] = device.type
    return copyreg.__newobj__, (type(state),), dict(vars(state)), None, None, _set_state  # type: ignore[attr-defined]


def _set_state(state: Any, values: dict[str, Any]) -> None:
    """A job's devices and ranks must not become the kernel's. Those of one process may."""
    shared = type(state)._shared_state
    is_free = "device" not in shared or _FROM_RANKS in shared
    if "GPULAB_JOB" in os.environ or (_FROM_RANKS in values and is_free):
        state.__dict__ = shared
    vars(state).update(values)


def _warnings(context: Context, resources: Resources) -> list[str]:
    device = context.notes.get(_DEVICE)
    if device and (resources.ranks > 1 or (resources.gpus and device == "cpu")):
        return [
            f"A Trainer, TrainingArguments or Accelerator was set up here, for one process on "
            f"{device}. To use the job's GPUs and ranks, create those inside the cell, or put "
            "%%everywhere on the cell that makes them."
        ]
    return []


def _patch() -> None:
    after_import("accelerate.data_loader", _remember_loaders)
    after_import("accelerate.accelerator", _start_anew)


def _remember_loaders(module: Any) -> None:
    """A prepared loader is a new one, which would not refer to the old."""
    prepare = module.prepare_data_loader

    @functools.wraps(prepare)
    def prepare_data_loader(dataloader: Any, *arguments: Any, **options: Any) -> Any:
        prepared = prepare(dataloader, *arguments, **options)
        vars(prepared)[_UNPREPARED] = dataloader
        return prepared

    module.prepare_data_loader = prepare_data_loader


def _start_anew(module: Any) -> None:
    """What an earlier job's ranks left for one process must not hold a new Accelerator to that."""
    kind = module.Accelerator
    initialize, prepare = kind.__init__, kind.prepare

    @functools.wraps(initialize)
    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        for state in (module.AcceleratorState, module.PartialState):
            if _FROM_RANKS in state._shared_state:
                state._shared_state.clear()
        initialize(self, *arguments, **options)

    @functools.wraps(prepare)
    def prepare_anew(self: Any, *objects: Any, **options: Any) -> Any:
        bare = [
            _wrapped_by(each) if _FROM_RANKS in attributes_of(each) else each for each in objects
        ]
        return prepare(self, *bare, **options)

    kind.__init__, kind.prepare = __init__, prepare_anew


def _wrapped_by(wrapper: Any) -> Any:
    scope = vars(wrapper)
    return scope["scheduler"] if "scheduler" in scope else scope["optimizer"]


def _before_cell(gathering: Gathering) -> None:
    models = gathering.find(torch.nn.Module)
    gathering.notes[_PREPARED] = {id(each) for each in models if _PREPARED in vars(each)}


def _after_cell(gathering: Gathering) -> None:
    states = gathering.find((accelerate.PartialState, accelerate.state.AcceleratorState))
    states = [each for each in states if _is_distributed(vars(each))]
    if gathering.ranks == 1 and not states:
        return
    gathering.each(torch.nn.Module, functools.partial(_unprepare_model, gathering))
    for loader in gathering.find(accelerate.data_loader.DataLoaderStateMixin):
        if _UNPREPARED in vars(loader):
            gathering.replace(loader, vars(loader)[_UNPREPARED])
        elif not gathering.is_input(loader):
            gathering.remark(loader, "its loader gives only one rank's share")
    wrappers = accelerate.optimizer.AcceleratedOptimizer, accelerate.scheduler.AcceleratedScheduler
    for wrapper in gathering.find(wrappers):
        if not gathering.is_input(wrapper):
            _unprepare_stepper(gathering, wrapper)
    for accelerator in gathering.find(accelerate.Accelerator):
        _forget_prepared(accelerator)
    for state in gathering.find(accelerate.state.GradientState):
        vars(state).update(
            {_FROM_RANKS: True}, sync_gradients=True, _dataloader_references_ref=[None]
        )
    for state in states:
        _make_single(vars(state))


def _is_distributed(state: dict[str, Any]) -> bool:
    return state.get("distributed_type") not in (None, accelerate.DistributedType.NO)


def _unprepare_model(gathering: Gathering, model: Any) -> None:
    scope = vars(model)
    if id(model) in gathering.notes.get(_PREPARED, ()):
        return
    scope.pop(_PREPARED, None)
    if (forward := scope.pop("_original_forward", None)) is not None:  # from mixed precision
        scope["forward"] = forward
        if getattr(forward, "__func__", None) is type(model).forward:
            del scope["forward"]


def _unprepare_stepper(gathering: Gathering, wrapper: Any) -> None:
    """An optimizer or a scheduler. It needs its wrapper only to skip steps while accumulating."""
    if wrapper.gradient_state.num_steps == 1:
        gathering.replace(wrapper, _wrapped_by(wrapper))
        return
    scope = vars(wrapper)
    scope[_FROM_RANKS] = True
    if "scheduler" in scope:
        scope["split_batches"] = True  # so that it steps once, without asking how many ranks
    else:
        single = SimpleNamespace(distributed_type=accelerate.DistributedType.NO)
        scope.update(scaler=None, accelerator_state=single)


def _forget_prepared(accelerator: Any) -> None:
    """The optimizers have lost their scaler, and half precision is not safe without one."""
    state = vars(accelerator.state)
    if not _is_distributed(state) and _FROM_RANKS not in state:
        return
    for name in ("_optimizers", "_schedulers"):
        vars(accelerator)[name] = [
            each for each in vars(accelerator)[name] if id(each) not in STAND_INS
        ]
    accelerator._dataloaders = []
    if accelerator.scaler is not None:
        accelerator.scaler, accelerator.native_amp = None, False
        accelerator.state._mixed_precision = "no"


def _make_single(state: dict[str, Any]) -> None:
    if isinstance(state["device"], Made):  # another instance has the same dict
        return
    state.update(num_processes=1, process_index=0, local_process_index=0, backend=None)
    state.update(distributed_type=accelerate.DistributedType.NO, **{_FROM_RANKS: True})
    state["device"] = Made(device_here, state["device"].type)
    for name in ("fsdp_plugin", "megatron_lm_plugin"):
        state.pop(name, None)
    for name in state.keys() & {"parallelism_config", "device_mesh", "deepspeed_plugins"}:
        state[name] = None


LIBRARY = Library(
    "accelerate",
    reducer_for=reducer_for,
    former_modules={"accelerators": __name__},
    warnings=_warnings,
    ranks=Ranks(_after_cell, _before_cell, _patch),
)
