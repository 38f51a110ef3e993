"""What is particular to each library, in a file of its own. The core names none of them.

To support another, write a file with a `base.Library` record, and add it to the end of `ALL`.
"""

from . import (
    accelerate,
    jax,
    lightning,
    matplotlib,
    mpi4py,
    numpy,
    optuna,
    pandas,
    sklearn,
    torch,
    torchmetrics,
    transformers,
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
)

MODULES_WITH_EFFECTS = frozenset(name for each in ALL for name in each.modules_with_effects)

_BY_PACKAGE = {name: each for each in ALL for name in (each.name, *each.other_packages)}
_INTERNAL_MODULES = tuple(name for each in ALL for name in each.internal_modules)


def defining(kind: type) -> Library | None:
    """The loaded library that this very class is from."""
    library = _BY_PACKAGE.get(str(kind.__module__).partition(".")[0])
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
