"""What a cell reads of the notebook, found with no pickling: cheap enough to ask before any cell.

`needs` reads the cell's own code. A capture then meets the notebook's functions as it pickles
them. Here they are found by a short walk instead, which may miss one in a large structure.
"""

import ast
import gc
from collections import deque
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from ..context import Namespace
from .needs import Needs, analyse

ATOMS = (str, bytes, int, float, complex, range, type(None), ModuleType, BuiltinFunctionType)
_NOT_ENTERED = (*ATOMS, CodeType, FrameType)
_LONGEST_CONTAINER = 2000  # a longer one holds data
_SHORT_WALK = 300


def held_by(value: Any, most: int) -> Iterator[Any]:
    """The value and up to `most` objects that it holds, nearest first. No code of theirs runs."""
    todo, seen = deque([value]), {id(value)}
    while todo:
        yield (value := todo.popleft())
        for part in _parts_of(value) if len(seen) < most else ():
            if id(part) not in seen and not issubclass(type(part), _NOT_ENTERED):
                seen.add(id(part))
                todo.append(part)


def _parts_of(value: Any) -> list[Any]:
    kind = type(value)
    if kind is FunctionType:  # not its globals
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    if issubclass(kind, type):
        is_notebooks = vars(value).get("__module__") == "__main__"
        return [*vars(value).values(), *value.__bases__] if is_notebooks else []
    if kind in (list, tuple, set, dict, deque) and len(value) > _LONGEST_CONTAINER:
        return []
    if issubclass(kind, _NOT_ENTERED) or (kind is dict and "__builtins__" in value):
        return []
    return gc.get_referents(value)


def names_read(source: str, transform: Callable[[str], str], namespace: Namespace) -> set[str]:
    """The names whose present values the cell may use, itself or through notebook functions."""
    needs = analyse(_without_unused_definitions(transform(source)), transform)
    followed: set[str] = set()
    while names := read_first(needs) - followed:
        followed |= names
        for name in names & namespace.keys():
            for each in held_by(namespace[name], _SHORT_WALK):
                if type(each) is FunctionType and each.__globals__ is namespace:
                    needs.add_function(each.__code__)
    return followed


def read_first(needs: Needs) -> set[str]:
    """Without the names that the code may assign before it reads them."""
    return needs.required.keys() | (needs.optional - needs.assigned)


def _without_unused_definitions(python: str) -> str:
    """A function that the cell only defines reads nothing yet."""
    tree = ast.parse(python)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    for node in tree.body:
        is_definition = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        if is_definition and node.name not in used:  # type: ignore[attr-defined]
            for inner in ast.walk(node):
                if isinstance(inner, ast.FunctionDef | ast.AsyncFunctionDef):
                    inner.body = [ast.Pass()]
    return ast.unparse(tree)
