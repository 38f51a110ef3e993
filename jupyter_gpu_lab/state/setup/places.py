"""Where a library keeps something, as a path that leads there in any process."""

import importlib
import sys
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..analysis.code import is_importable
from ..analysis.user_modules import is_own, loaded_in
from ..context import MISSING
from ..reducers.instances import attributes_of

CALLED = "()"  # a step that calls a getter, as in `Store.instance()`


class Place(NamedTuple):
    """A step is an attribute's name, CALLED, or the number of a closure's cell."""

    module: str
    steps: tuple[str | int, ...] = ()

    def __str__(self) -> str:
        """As the key of a module's variable."""
        return f"{self.module}:{'.'.join(map(str, self.steps))}".replace(f".{CALLED}", CALLED)

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    def then(self, step: str | int) -> "Place":
        return Place(self.module, (*self.steps, step))

    def find(self) -> Any:
        """What is there now. Raises if this version of the library has no such place."""
        value: Any = sys.modules.get(self.module) or importlib.import_module(self.module)
        for step in self.steps:
            if isinstance(step, int):
                value = value.__closure__[step].cell_contents
            else:
                value = value() if step == CALLED else getattr(value, step)
        return value


def is_users(module: object) -> bool:
    """Whether a module's name is the notebook's, or that of one of the user's own modules."""
    if module == "__main__":
        return True
    return isinstance(module, str) and _is_users(module, id(sys.modules.get(module)))


@lru_cache(8192)
def _is_users(name: str, module_id: int) -> bool:
    """A large editable install is a library like any other."""
    return is_own(sys.modules.get(name)) and bool(loaded_in(name.partition(".")[0]))


def is_a(value: Any, kinds: Any) -> bool:
    """As isinstance, which would ask a proxy for its class and so run its code."""
    return issubclass(type(value), kinds)


def stored_attribute(holder: Any, name: str) -> Any:
    """An attribute as it is stored, or MISSING. No property or `__getattr__` is run."""
    if is_a(holder, ModuleType):
        scope = attributes_of(holder)
        if name in scope:
            return scope[name]
        return sys.modules.get(f"{scope.get('__name__')}.{name}", MISSING)
    own = [vars(each) for each in holder.__mro__] if is_a(holder, type) else [attributes_in(holder)]
    for scope in (*own, *map(vars, type(holder).__mro__)):
        if name in scope:
            return scope[name]
    return MISSING


def attributes_in(holder: Any) -> Any:
    """Its `__dict__`. That of a `threading.local` is given only by the class's own lookup."""
    is_local = is_a(holder, sys.modules["_thread"]._local)
    return vars(holder) if is_local else attributes_of(holder)


def place_by_name(value: Any) -> Place | None:
    """For a library's module, class or function, which knows its own name."""
    if is_a(value, ModuleType):
        name = attributes_of(value).get("__name__")
        return Place(name) if name in sys.modules and not is_users(name) else None
    is_named = is_a(value, (type, FunctionType, BuiltinFunctionType)) and is_importable(value)
    if is_named and not is_users(value.__module__):
        return Place(value.__module__, tuple(value.__qualname__.split(".")))
    return None


def place_of(value: Any) -> Place | None:
    """Also for an instance that a library keeps in its class's module, or a package above that."""
    if place := place_by_name(value):
        return place
    name = type(value).__module__
    if name == "builtins" or is_users(name):
        return None
    while isinstance(name, str) and name:
        for variable, each in list(attributes_of(sys.modules.get(name)).items()):
            if each is value:
                return Place(name, (variable,))
        name = name.rpartition(".")[0]
    return None
