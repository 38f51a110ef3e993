"""Where the names in stored pickles live today.

A pickle stores a function or a class as its module and its name, and users keep jobs across
upgrades. So when such a name moves, its old place is added here, and is never removed.
"""

from .. import libraries

_US = "jupyter_gpu_lab."
_STATE = _US + "state."

# Whole modules, by their old names. A library's rows are in its record.
MODULES = {
    _STATE + "classes": _STATE + "reducers.classes",
    _STATE + "files": _STATE + "reducers.open_files",
    _STATE + "functions": _STATE + "reducers.functions",
    _STATE + "handles": _STATE + "reducers.stdlib",
    _STATE + "instances": _STATE + "reducers.instances",
    _STATE + "lineage": _STATE + "chaining",
    _STATE + "patches": _STATE + "diff.patches",
    _US + "runner.comforts": _US + "runner.transfer.library_patches",
    _US + "runner.library_patches": _US + "runner.transfer.library_patches",
    **{_STATE + old: new for each in libraries.ALL for old, new in each.former_modules.items()},
}

# Single names that have left a module, as (module, name).
NAMES: dict[tuple[str, str], tuple[str, str]] = {
    (_STATE + module, "set_logger"): (_STATE + "reducers.loggers", "set_logger")
    for module in ("handles", "reducers.stdlib")
} | {(_US + "magics.waiting", "_Lines"): (_US + "magics.waiting", "Lines")}


def present_name(module: str, name: str) -> tuple[str, str]:
    """Where to find what a pickle says is `name` in `module`."""
    return NAMES.get((module, name)) or (MODULES.get(module, module), name)
