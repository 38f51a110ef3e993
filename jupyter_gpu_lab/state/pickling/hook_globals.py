"""Gives a class's `__setstate__`, and its other code that unpickling runs, the notebook's globals.

A function that travels uses the globals of the side where it lands, and those are bound only once
everything has loaded. So the pickler writes the globals that such code reads just before the
class's first instance, and the loader binds them for as long as it is at work.
"""

import copyreg
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ..analysis import reach, variables
from ..context import LOADER, MISSING, Context, Namespace, Reduced
from ..reducers.classes import travels_by_value
from ..reducers.instances import attributes_of, contents_of, refill

_CALLED = ("__setstate__", "__hash__")
_CHOOSING = ("__reduce__", "__reduce_ex__", "__getnewargs__", "__getnewargs_ex__")  # what is called
_SIMPLE = (str, bytes, int, float, complex, bool, type(None), ModuleType)


class Binding(NamedTuple):
    """What a `Global` is once it has loaded."""

    name: str
    value: Any
    scopes: list[Namespace]  # where it takes the place of the present value
    fallback: Namespace  # and where it is bound only if there is none


class Global:
    """Pickles as an order to the loader to bind one name."""

    def __init__(self, kind: type, name: str, value: Any) -> None:
        self.kind, self.name, self.value = kind, name, value

    def __gpulab_reduce__(self, context: Context) -> Reduced:
        # The notebook's own object is patched only after the load, so send what it now holds.
        is_input = context.returning and context.known.get(id(self.value), -1) >= 0
        container = _container_of(self.value) if is_input else None
        contents = None if container is None else contents_of(container)
        return _bind, (LOADER, self.kind, self.name, self.value, contents)


def may_compile(kind: type) -> bool:
    """Whether its instances may wrap a function and compile it as they load, as Numba's do."""
    return _is_in_python(kind, "__reduce__") and any("__call__" in vars(c) for c in kind.__mro__)


def globals_for(
    subject: type | FunctionType, namespace: Namespace, can_go: Callable[[Any], bool]
) -> list[Global]:
    """Those that a function reads, or that may be read while a class's instance is loaded.

    Those that run no code as they load come first.
    """
    if isinstance(subject, type):
        kind, functions = subject, _run_by_loading(subject, namespace)
    else:
        kind, words = object, reach.words_in(subject.__code__)
        functions = [subject, *reach.functions_reached(words, kind, namespace, False)]
    names = dict.fromkeys(
        name
        for function in functions
        if function.__globals__ is namespace
        for name in reach.globals_read(function.__code__)
        if name in namespace and not variables.is_shell_tool(namespace, name)
    )
    found = [Global(kind, name, namespace[name]) for name in names]
    found.sort(key=lambda each: not isinstance(each.value, (*_SIMPLE, FunctionType)))
    return [each for each in found if type(each.value) in _SIMPLE or can_go(each)]


def _run_by_loading(kind: type, namespace: Namespace) -> list[FunctionType]:
    registered = list(reach.functions_in(copyreg.dispatch_table.get(kind)))
    registered = [each for each in registered if each.__globals__ is namespace]
    if not registered and (issubclass(kind, type) or not any(map(travels_by_value, kind.__mro__))):
        return []
    words = [name for name in (*_CALLED, *_CHOOSING) if _is_in_python(kind, name)]
    words += [word for each in registered for word in reach.words_in(each.__code__)]
    if not words:
        return []
    if registered or not set(words).isdisjoint(_CHOOSING):
        words += reach.CONSTRUCTORS
    found = reach.functions_reached(words, kind, namespace, constructors=True)
    if any(each.__globals__ is namespace for each in found):
        found = reach.functions_reached([*words, *reach.OPERATORS], kind, namespace, True)
    return found


def _is_in_python(kind: type, method: str) -> bool:
    return type(getattr(kind, method, None)) is FunctionType


def _container_of(value: Any) -> Any:
    """The list, set or dict that has its items or its attributes, if there is one."""
    if type(value) in (list, dict, set):
        return value
    is_definition = isinstance(value, type | FunctionType | ModuleType)
    return None if is_definition else attributes_of(value)


def _bind(loader: Any, kind: type, name: str, value: Any, contents: list | None) -> Binding:
    """A class of the live notebook may stand for the stored one, and has the notebook's globals."""
    methods = (each for base in kind.__mro__ for each in vars(base).values())
    scopes = [function.__globals__ for each in methods for function in reach.functions_in(each)]
    live = {id(each): each for each in scopes if each.get("__name__") == "__main__"}
    live.pop(id(loader.namespace), None)
    # If the graph does not assign the name, the reader's own value is the one to see.
    own = [loader.namespace] if name in loader.keys else []
    binding = Binding(name, value, [*own, *live.values()], loader.namespace)
    loader.globals.bind(binding)
    if contents is not None:
        loader.globals.fill(value, contents)
    return binding


@contextmanager
def bound(bindings: list[Binding]) -> Iterator[None]:
    """Bind them again for the length of the block, in which a patch runs the class's code."""
    record = BoundGlobals()
    try:
        for binding in bindings:
            record.bind(binding)
        yield
    finally:
        record.restore()


class BoundGlobals:
    """The globals that have been bound, with what it takes to put them back."""

    def __init__(self) -> None:
        self._before: list[tuple[Namespace, str, Any]] = []
        self._contents: dict[int, tuple[Any, Any]] = {}  # by the id of the global's value

    def bind(self, binding: Binding) -> None:
        name, value, scopes, fallback = binding
        for scope in scopes if name in fallback else [fallback, *scopes]:
            self._before.append((scope, name, scope.get(name, MISSING)))
            scope[name] = value

    def fill(self, value: Any, contents: list) -> None:
        container = _container_of(value)
        self._contents.setdefault(id(value), (container, contents_of(container)))
        refill(container, contents)

    def restore_contents(self) -> set[int]:
        """Returns the ids of the values that had been given the job's contents."""
        filled, self._contents = self._contents, {}
        for container, contents in filled.values():
            refill(container, contents)
        return set(filled)

    def restore(self) -> None:
        self.restore_contents()
        while self._before:
            variables.bind(*self._before.pop())
