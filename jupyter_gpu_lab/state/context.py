"""What a reducer may ask of the pickler that calls it, and how stored values find their way."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from .memory import MemoryWriter

Namespace = dict[str, Any]
Reduced = Any  # a value for the pickle protocol, or NotImplemented for the default


class _Loader:
    """Stands in a pickle for the Unpickler that will read it."""


LOADER = _Loader()
# The value of a variable or an attribute that is not there.
MISSING: Any = type("Missing", (), {})()


class Unpicklable(TypeError):
    """An object of this class was met, and cannot travel. The message is short, as a name is."""

    def __init__(self, kind: type, message: str = "", remedy: str = "") -> None:
        super().__init__(message or kind.__name__)
        self.kind, self.remedy = kind, remedy


@dataclass
class Context:
    """What a pickle is for, and what the reducers have met while it was written."""

    namespace: Namespace
    memory: MemoryWriter = field(default_factory=MemoryWriter)
    known: dict[int, int] = field(default_factory=dict)  # id -> number, of what the reader has
    exact: bool = False  # views must keep their bases, however large
    comparing: bool = False  # the pickle will be hashed, never loaded
    detached: bool = False  # the notebook goes on while the job runs
    returning: bool = False  # from the job, which will not use the originals again
    gradients: bool = False  # carry what backward() needs
    staying: frozenset[str] = frozenset()  # modules that the reader must not be made to import

    # Reducers report what else must travel.
    code: list[CodeType] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    modules: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    notes: dict[Any, Any] = field(default_factory=dict)  # a reducer's own scratch space


Reducer = Callable[[Context, Any], Reduced]


def refuse(context: Context, value: object) -> Reduced:
    """The reducer for what cannot travel."""
    raise Unpicklable(type(value))


def same(value: Any) -> Any:
    """Lets a wrapper be pickled as what it wraps."""
    return value
