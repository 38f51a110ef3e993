"""Where the names in stored pickles live today.

A pickle stores a function or a class as its module and its name, and users keep jobs across
upgrades. So when such a name moves, its old place is added here, and is never removed.
"""

_STATE = "jupyter_gpu_lab.state."

_MODULES = {
    "accelerators": "libraries.accelerate",
    "arrays": "libraries.numpy",
    "classes": "reducers.classes",
    "files": "reducers.open_files",
    "frames": "libraries.pandas",
    "functions": "reducers.functions",
    "handles": "reducers.stdlib",
    "instances": "reducers.instances",
    "jax_arrays": "libraries.jax",
    "lineage": "chaining",
    "patches": "diff.patches",
    "tensors": "libraries.torch.tensors",
}
MOVED = {_STATE + old: _STATE + new for old, new in _MODULES.items()}


def present_module(module: str) -> str:
    """The module that now has the names which a pickle says are in `module`."""
    return MOVED.get(module, module)
