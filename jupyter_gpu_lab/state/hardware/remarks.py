"""What a submit says of the hardware: what the job chooses anew, and GPUs that would go unused."""

import dis
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from types import CodeType
from typing import Any

from ...resources import first_few
from ..analysis.needs import Needs
from ..libraries import devices
from ..libraries.devices import idioms as tensor_idioms
from ..reducers.instances import attributes_of
from . import idioms
from .plan import Plan

_MOST_NAMES = 8
_GPU_TEXT = re.compile(r"(cuda|gpu|xpu|npu|mps)(:.*)?")


def on_choices(plan: Plan) -> list[str]:
    chosen = _listed([each.place.name for each in plan.choices])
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
    return first_few(list(dict.fromkeys(labels)), _MOST_NAMES)


def on_unused_gpus(plan: Plan, values: Mapping[str, Any], needs: Needs) -> list[str]:
    """For a job that asks for GPUs, and none of whose inputs is on one."""
    has_device = plan.moves or any("'cpu'" in each.here for each in plan.choices)
    if has_device or _reaches_for_a_gpu(values, needs):
        return []
    usual = tensor_idioms.USUAL_CHOICE
    if fixed := next(_fixed_to_the_cpu(values), None):
        return [f"{fixed} is fixed to the CPU, so the job's GPUs would go unused. Write: {usual}"]
    models = [name for name, value in values.items() if _is_model(value)]
    if models and not needs.words & {"to", "fit"}:
        return [
            f"Nothing puts {models[0]} on a GPU, so the job's would go unused. "
            f"Write: {usual}; {models[0]}.to(device)"
        ]
    return []


def _reaches_for_a_gpu(values: Mapping[str, Any], needs: Needs) -> bool:
    """Whether the code names one, or uses what finds one by itself. Only asking does not count."""
    texts = [*values.values(), *(each for code in needs.code for each in code.co_consts)]
    if any(type(each) is str and _GPU_TEXT.fullmatch(each) for each in texts):
        return True
    return any(map(idioms.FINDS_A_GPU.search, needs.words)) or any(map(_calls_cuda, needs.code))


def _calls_cuda(code: CodeType) -> bool:
    """`model.cuda()`, as against the library's `cuda` module."""
    names = [step.argval for step in dis.get_instructions(code)] if "cuda" in code.co_names else []
    return any(
        name == "cuda" and before != tensor_idioms.MODULE for before, name in pairwise(names)
    )


def _is_model(value: Any) -> bool:
    return devices.in_use() and devices.has_weights(value)


def _fixed_to_the_cpu(values: Mapping[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        name = key.replace(":", ".")
        inner = value if type(value) is dict else attributes_of(value)
        parts = {f"{name}.{part}": inner[part] for part in ("device", "DEVICE") if part in inner}
        for label, each in ({name: value} | parts).items():
            is_named_so = type(each) is str and "dev" in label.lower()
            if (is_named_so or type(each).__name__ == "device") and str(each) == "cpu":
                yield label
