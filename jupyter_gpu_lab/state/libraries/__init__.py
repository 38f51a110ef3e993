"""What is particular to each library, in a file of its own. The core names none of them.

To support another, write a file with a `base.Library` record, and add it to the end of `ALL`.
"""

from . import (
    accelerate,
    faiss,
    fsspec,
    h5py,
    ipywidgets,
    jax,
    keras,
    lightgbm,
    lightning,
    lmdb,
    matplotlib,
    mlflow,
    mpi4py,
    numba,
    numpy,
    onnxruntime,
    optuna,
    pandas,
    sentencepiece,
    sklearn,
    sqlalchemy,
    stable_baselines3,
    torch,
    torchmetrics,
    tqdm,
    transformers,
    triton,
    wandb,
)
from .base import Library, Reshaping

# Stored jobs number the libraries' constants in this order.
ALL: tuple[Library, ...] = (
    numpy.LIBRARY,
    pandas.LIBRARY,
    matplotlib.LIBRARY,
    sklearn.LIBRARY,
    torch.LIBRARY,
    jax.LIBRARY,
    accelerate.LIBRARY,
    mpi4py.LIBRARY,
    transformers.LIBRARY,
    *lightning.LIBRARIES,
    torchmetrics.LIBRARY,
    optuna.LIBRARY,
    faiss.LIBRARY,
    h5py.LIBRARY,
    ipywidgets.LIBRARY,
    keras.LIBRARY,
    lightgbm.LIBRARY,
    lmdb.LIBRARY,
    numba.LIBRARY,
    onnxruntime.LIBRARY,
    sqlalchemy.LIBRARY,
    tqdm.LIBRARY,
    triton.LIBRARY,
    mlflow.LIBRARY,
    wandb.LIBRARY,
    sentencepiece.LIBRARY,
    stable_baselines3.LIBRARY,
    fsspec.LIBRARY,
)

MODULES_WITH_EFFECTS = frozenset(name for each in ALL for name in each.modules_with_effects)

_BY_PACKAGE = {name: each for each in ALL for name in (each.name, *each.other_packages)}
_BY_CLASS = {name: each for each in ALL for name in each.classes_without_module}
_INTERNAL_MODULES = tuple(name for each in ALL for name in each.internal_modules)


def defining(kind: type) -> Library | None:
    """The loaded library that this very class is from."""
    package = str(kind.__module__).partition(".")[0]
    library = _BY_CLASS.get(kind.__name__) if package == "builtins" else _BY_PACKAGE.get(package)
    return library if library and library.is_loaded else None


def behind(kind: type) -> list[Library]:
    """The loaded libraries that this class, or one of its bases, is from."""
    found = filter(None, map(defining, kind.__mro__))
    return list({library.name: library for library in found}.values())


def reshaping_for(kind: type) -> Reshaping | None:
    for library in behind(kind):
        if library.reshaping and library.reshaping.applies_to(kind):
            return library.reshaping
    return None


def is_internal(kind: type) -> bool:
    return str(kind.__module__).startswith(_INTERNAL_MODULES)
