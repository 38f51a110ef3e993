"""Warns of set-up that earlier cells did, and that a job does not get."""

import re
import sys
from collections.abc import Collection, Iterable
from functools import lru_cache
from types import ModuleType

from ..resources import Resources
from .analysis.user_modules import is_own
from .context import Context, Namespace
from .libraries.accelerate import DEVICE
from .settings.stdlib import ASPECTS

_SETTER = re.compile(
    r"(?:^|;)[ \t]*@?([^\W\d]\w*(?:\.\w+)*\.(?:set|register|enable|disable|config\.update)\w*)\(",
    re.M,
)
_HARMLESS = re.compile(r"seed|verbosity|log|progress|thread|memory_growth", re.I)
_CARRIED = {"seaborn", *(aspect.module for aspect in ASPECTS.values()), *sys.stdlib_module_names}
_told: set[str] = set()


def on_library_settings(
    namespace: Namespace, cells: Iterable[str], packages: Collection[str], words: Collection[str]
) -> list[str]:
    """Once for each call, and only for a package that the job uses."""
    warnings = []
    for call in sorted({call for cell in cells for call in _setters_in(cell)} - _told):
        module = namespace.get(call.partition(".")[0])
        if type(module) is not ModuleType or is_own(module) or call.rpartition(".")[2] in words:
            continue
        if (package := module.__name__.partition(".")[0]) in packages and package not in _CARRIED:
            _told.add(call)
            warnings.append(
                f"An earlier cell called {call}(), which a job does not repeat. "
                "If it matters, call it in this cell too."
            )
    return warnings


@lru_cache(8192)
def _setters_in(cell: str) -> list[str]:
    return [call for call in _SETTER.findall(cell) if not _HARMLESS.search(call)]


def on_devices(context: Context, resources: Resources) -> list[str]:
    device = context.notes.get(DEVICE)
    if device and (resources.ranks > 1 or (resources.gpus and device == "cpu")):
        return [
            f"A Trainer, TrainingArguments or Accelerator was set up here, for one process on "
            f"{device}. To use the job's GPUs and ranks, create those inside the cell."
        ]
    return []
