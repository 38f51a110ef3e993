"""Lightning's Trainer and Fabric, under both of its names. From ranks they come back for one."""

import sys
from functools import partial
from importlib import import_module
from typing import Any

from ...resources import Resources
from ..context import Context, Reduced, Reducer
from .base import Library
from .ranks import Gathering, Made, Ranks, has_stand_ins, reduce_to_stand_in
from .torch.tensors import device_here

_IS_SINGLE = "Lightning is set up for one process"  # in a context's notes
_SHARDED_PRECISIONS = ("FSDPPrecision", "DeepSpeedPrecision")
_WRAPPED = {
    "_FabricModule": "_original_module",
    "_FabricOptimizer": "_optimizer",
    "_FabricDataLoader": "_dataloader",
}


def reducer_for(kind: type) -> Reducer | None:
    if has_stand_ins(kind):
        return reduce_to_stand_in
    return _note_single if kind.__name__ == "SingleDeviceStrategy" else None


def _note_single(context: Context, strategy: Any) -> Reduced:
    context.notes[_IS_SINGLE] = True
    return NotImplemented


def _warnings(context: Context, resources: Resources) -> list[str]:
    """Said once, though both of its names have a record."""
    if resources.ranks > 1 and context.notes.pop(_IS_SINGLE, False):
        return [
            "A Lightning Trainer or Fabric here is set up for one process, so each rank would do "
            "all the work. Create it inside the cell, or put %%everywhere on the cell that does."
        ]
    return []


def _after_cell(packages: tuple[str, str], gathering: Gathering) -> None:
    trainer, fabric = packages
    logged = sys.modules.get(f"{trainer}.trainer.connectors.logger_connector.result")
    if logged and gathering.ranks > 1:  # each entry remembers that it was reduced over ranks
        for results in gathering.find(logged._ResultCollection):
            results.clear()
    if wrappers := sys.modules.get(f"{fabric}.wrappers"):
        for kind, attribute in _WRAPPED.items():
            for wrapper in gathering.find(getattr(wrappers, kind)):
                if not gathering.is_input(wrapper):
                    gathering.replace(wrapper, getattr(wrapper, attribute))
    for package in packages:
        if strategies := sys.modules.get(f"{package}.strategies"):
            is_fabric = package == fabric
            gathering.each(strategies.ParallelStrategy, partial(_make_single, package, is_fabric))


def _make_single(package: str, is_fabric: bool, strategy: Any) -> None:
    """It stays the same object, with only what a strategy for one device has."""
    device, kind = (
        strategy.root_device.type,
        sys.modules[f"{package}.strategies"].SingleDeviceStrategy,
    )
    blank, scope = vars(kind("cpu")), vars(strategy)
    kept = {name: scope[name] for name in blank.keys() & scope.keys()}
    name = "_precision" if is_fabric else "_precision_plugin"
    precision = scope[name]
    # Fabric's optimizers have lost their wrappers, which alone undo the scaling of the loss.
    is_scaled = is_fabric and getattr(precision, "scaler", None) is not None
    if is_scaled or type(precision).__name__ in _SHARDED_PRECISIONS:
        precision = None
    kept[name] = Made(precision_here, package, device, precision)
    kept["_accelerator"] = Made(accelerator_here, package, device, scope["_accelerator"])
    kept |= {"_root_device": Made(device_here, device), "_launcher": None}
    kept.pop("_backward_sync_control", None)
    if not is_fabric:
        kept["_model"] = scope["_lightning_module"]
    scope.clear()
    scope.update(blank | kept)
    strategy.__class__ = kind


def accelerator_here(package: str, device: str, accelerator: Any) -> Any:
    """Stored results name this function, and the next."""
    is_here = device_here(device).type == device
    return accelerator if is_here else import_module(f"{package}.accelerators").CPUAccelerator()


def precision_here(package: str, device: str, precision: Any) -> Any:
    is_for_a_gpu = hasattr(precision, "scaler") and device_here(device).type != device
    if precision is None or is_for_a_gpu:
        return import_module(f"{package}.plugins").Precision()
    return precision


def _trainer_options(trainer: dict[str, Any]) -> dict[str, Any]:
    found = {key: trainer[key] for key in ("gradient_clip_val", "accumulate_grad_batches")}
    return found | {"max_epochs": vars(trainer["fit_loop"])["max_epochs"]}


def _library(name: str, trainer: str, fabric: str) -> Library:
    return Library(
        name,
        other_packages=() if "." in fabric else (fabric,),
        reducer_for=reducer_for,
        shown_fields={
            "HyperparametersMixin": lambda fields: fields.get("_hparams", {}),
            "Trainer": _trainer_options,
        },
        warnings=_warnings,
        ranks=Ranks(partial(_after_cell, (trainer, fabric))),
    )


LIBRARIES = (
    _library("lightning", "lightning.pytorch", "lightning.fabric"),
    _library("pytorch_lightning", "pytorch_lightning", "lightning_fabric"),
)
