"""Loads what it can of a graph in which something fails to load, such as a missing package.

All of a graph's values share one memo, so after an error an ordinary unpickler cannot go on to the
next value. This one puts a marker where the object would have been, and goes on. Afterwards, a
value is usable if no marker, and no half-made object, can be reached from it.
"""

import gc
import pickle
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ...errors import StoreError
from .graph import Loader
from .moved import present_name

_Base: Any = pickle._Unpickler  # the one written in Python: its steps can be overridden


class _Broken:
    """Stands where an object failed to load, and swallows what would have been put in it."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def extend(self, items: object) -> None: ...
    def append(self, item: object) -> None: ...
    def __setitem__(self, key: object, value: object) -> None: ...


def _tolerant(opcode: bytes, operands: int) -> Callable[[Any], None]:
    """The unpickler's step for an opcode that runs code, made to leave a marker if it fails."""
    step = _Base.dispatch[opcode[0]]

    def load(self: Any) -> None:
        used, depth = self.stack[-operands:], len(self.stack) - operands
        arguments = used[1] if type(used[1]) is tuple else ()
        try:
            for value in (*used, *arguments):
                if isinstance(value, _Broken):
                    raise _Spread(value.reason)
            step(self)
        except StoreError:
            raise
        except Exception as error:
            reason = str(error) if type(error) is _Spread else f"{type(error).__name__}: {error}"
            if opcode == pickle.BUILD:  # the object exists, and is left half made
                self.stack[depth:] = [used[0]]
                self.spoiled[id(used[0])] = reason
                return
            self.stack[depth:] = [_Broken(reason)]
            # So it is by a state setter, which is called with it, and whose result is dropped.
            if opcode == pickle.REDUCE and self.next_opcode() == pickle.POP and arguments:
                self.spoiled[id(arguments[0])] = reason

    return load


class _Spread(Exception):
    """An object cannot be made, because one of its parts could not."""


class _Unpickler(_Base):
    dispatch = _Base.dispatch | {
        opcode[0]: _tolerant(opcode, operands)
        for opcode, operands in {
            pickle.STACK_GLOBAL: 2,
            pickle.REDUCE: 2,
            pickle.NEWOBJ: 2,
            pickle.NEWOBJ_EX: 3,
            pickle.BUILD: 2,
        }.items()
    }

    def __init__(self, loader: Loader) -> None:
        self.file = loader.open()
        super().__init__(self.file)
        self.persistent_load = loader.find
        self.spoiled: dict[int, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(*present_name(module, name))

    def next_opcode(self) -> bytes:
        source = self._unframer.current_frame or self.file
        return bytes(source.getbuffer()[source.tell() : source.tell() + 1])


def load_partly(loader: Loader) -> tuple[dict[str, Any], Callable[[Any], str | None]]:
    """The values, and a function that says why one of them is unusable, if it is."""
    unpickler = _Unpickler(loader)
    values = {key: unpickler.load() for key in loader.keys}
    made = {id(value) for value in unpickler.memo.values()}
    inputs = set(map(id, loader.by_number))

    def fault_in(value: Any) -> str | None:
        seen, todo = set(), [value]
        while todo:
            value = todo.pop()
            if isinstance(value, _Broken):
                return value.reason
            if id(value) in unpickler.spoiled:
                return unpickler.spoiled[id(value)]
            if id(value) in seen or id(value) in inputs or isinstance(value, ModuleType):
                continue
            if id(value) in made or _may_be_made_by_a_call(value):
                seen.add(id(value))
                todo += gc.get_referents(value)
        return None

    return values, fault_in


def _may_be_made_by_a_call(value: Any) -> bool:
    """The memo lacks an instance's `__dict__`, and unpacked patches. A module's is not entered."""
    return type(value) in (list, tuple) or (type(value) is dict and "__spec__" not in value)
