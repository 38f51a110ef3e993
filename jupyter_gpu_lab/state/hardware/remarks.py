"""What a submit says of the hardware: what the job chooses anew, and GPUs that would go unused."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..instances import attributes_of
from ..names import Needs
from .plan import Plan

_MOST_NAMES = 8
_REACHES_FOR_A_GPU = re.compile(r"cuda|gpu|xpu|mps$|accelerat|Trainer|Fabric|device_map", re.I)
_IDIOM = 'device = "cuda" if torch.cuda.is_available() else "cpu"'


def on_choices(plan: Plan) -> list[str]:
    chosen = _listed([each.place.label for each in plan.choices])
    moved = _listed([each.label for each in plan.moves])
    parts = [chosen, moved and f"the device of {moved}"]
    line = f"Chosen anew on the job's node: {'; '.join(filter(None, parts))}."
    return [line] if chosen or moved else []


def on_dependencies(plan: Plan) -> list[str]:
    """For a dry run. A job says this itself, and only where its hardware does differ."""
    return [
        f"Would stay as it was made here: {each.label}, from {each.formula}."
        for each in plan.dependencies
    ]


def _listed(labels: list[str]) -> str:
    names = list(dict.fromkeys(re.sub(r"\[\d+\]$", "", label) for label in labels))
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def on_unused_gpus(
    plan: Plan, values: Mapping[str, Any], needs: Needs, has_tensors: bool
) -> list[str]:
    """For a job that asks for GPUs. `has_tensors` says that some input is on a GPU already."""
    texts = [each for code in needs.code for each in code.co_consts if isinstance(each, str)]
    texts += [each for each in values.values() if isinstance(each, str) and len(each) < 20]
    texts += [each.formula for each in plan.choices]
    has_device = plan.moves or any("'cpu'" in each.here for each in plan.choices)
    if has_device or has_tensors or any(map(_REACHES_FOR_A_GPU.search, [*needs.words, *texts])):
        return []
    if fixed := next(_fixed_to_the_cpu(values), None):
        return [f"{fixed} is fixed to the CPU, so the job's GPUs would go unused. Write: {_IDIOM}"]
    models = [name for name, value in values.items() if _is_model(value)]
    if models and not needs.words & {"to", "fit"}:
        return [
            f"Nothing puts {models[0]} on a GPU, so the job's would go unused. "
            f"Write: {_IDIOM}; {models[0]}.to(device)"
        ]
    return []


def _is_model(value: Any) -> bool:
    names = {(kind.__module__, kind.__name__) for kind in type(value).__mro__}
    return ("torch.nn.modules.module", "Module") in names and next(
        value.parameters(), None
    ) is not None


def _fixed_to_the_cpu(values: Mapping[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        if key.startswith("<"):
            continue
        name = key.replace(":", ".")
        inner = value if type(value) is dict else attributes_of(value)
        candidates = {f"{name}.{k}": each for k, each in inner.items() if k in ("device", "DEVICE")}
        for label, each in ({name: value} | candidates).items():
            is_device = type(each).__name__ == "device" or (
                type(each) is str and "dev" in label.lower()
            )
            if is_device and str(each) == "cpu":
                yield label
