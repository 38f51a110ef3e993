"""Which functions some names may lead to, and what those do. It goes by names, so it errs wide."""

import dis
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from types import CodeType, FunctionType

from ..context import Namespace
from .code import nested_code

CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
# Methods that code calls without naming them, and that may change their object.
OPERATORS = (
    *("__call__", "__getitem__", "__setitem__", "__delitem__", "__setattr__", "__getattr__"),
    *("__iter__", "__next__", "__enter__", "__exit__", "__iadd__", "__isub__", "__imul__"),
)
_BY_STRING = frozenset({"__dict__", "vars", "setattr", "delattr"})
# What comes before the owner in `owner.name = None`, also in a chain or a tuple of targets.
_GIVES_CONSTANT = ("LOAD_CONST", "LOAD_SMALL_INT", "COPY", "UNPACK_SEQUENCE", "STORE_ATTR")


def functions_reached(
    words: Iterable[str], kind: type, namespace: Namespace, constructors: bool
) -> list[FunctionType]:
    """The methods of `kind` and the notebook's functions that these names lead to, nearest first.

    With `constructors`, naming one of the notebook's classes leads to the code that makes one.
    """
    classes = [each for each in list(namespace.values()) if _is_notebook_class(each)]
    holders = [vars(each) for each in dict.fromkeys([*kind.__mro__, *classes])]
    found: dict[FunctionType, None] = {}
    todo = deque(words)
    seen = set(todo)
    while todo:
        word = todo.popleft()
        named = namespace.get(word)
        is_special = word.startswith("__")  # these are called on the object itself
        owners = map(vars, kind.__mro__) if is_special else holders
        candidates = [named, *(each.get(word) for each in owners)]
        if constructors and _is_notebook_class(named):
            bases = getattr(named, "__mro__", ())
            candidates += [vars(base).get(name) for base in bases for name in CONSTRUCTORS]
        for function in (each for candidate in candidates for each in functions_in(candidate)):
            if function not in found:
                found[function] = None
                new = [name for name in words_in(function.__code__) if name not in seen]
                seen.update(new)
                todo += new
    return list(found)


def _is_notebook_class(value: object) -> bool:
    return issubclass(type(value), type) and value.__module__ == "__main__"


def functions_in(value: object, depth: int = 0) -> Iterator[FunctionType]:
    """The function itself, or those behind a descriptor or a decorator."""
    inner: list[object] = []
    if type(value) is FunctionType:
        yield value
        inner = [vars(value).get("__wrapped__")]
    elif type(value) is staticmethod or type(value) is classmethod:
        inner = [value.__func__]
    elif type(value) is property:
        inner = [value.fget, value.fset, value.fdel]
    elif type(value) is cached_property:
        inner = [value.func]
    elif type(value).__name__ == "_lru_cache_wrapper":
        inner = [vars(value).get("__wrapped__")]
    for each in inner if depth < 10 else ():  # a wrapper can name itself
        yield from functions_in(each, depth + 1)


def words_in(code: CodeType) -> list[str]:
    return list(dict.fromkeys(name for inner in nested_code(code) for name in inner.co_names))


def globals_read(code: CodeType) -> list[str]:
    steps = (step for inner in nested_code(code) for step in dis.get_instructions(inner))
    return [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]


def attributes_assigned(code: CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR"}


def resets(code: CodeType, name: str) -> bool:
    """Whether the code sets this attribute to a constant, clears it or deletes it."""
    for inner in nested_code(code):
        if name in inner.co_consts and not _BY_STRING.isdisjoint(inner.co_names):
            return True
        steps = list(dis.get_instructions(inner)) if name in inner.co_names else []
        for at, step in enumerate(steps):
            if step.argval == name and _is_reset(steps, at):
                return True
    return False


def _is_reset(steps: list[dis.Instruction], at: int) -> bool:
    match steps[at].opname:
        case "DELETE_ATTR":
            return True
        case "LOAD_ATTR":
            return steps[at + 1].argval in ("clear", "pop")
        case "STORE_ATTR":
            owner = at - 1
            while steps[owner].opname == "LOAD_ATTR":
                owner -= 1
            return steps[owner - 1].opname in _GIVES_CONSTANT
    return False
