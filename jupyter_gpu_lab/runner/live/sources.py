"""Keeps a live cell's text for tracebacks and stacks, but only while some of its code lives.

Python and IPython would keep every cell's for ever, and a worker may run very many.
"""

import linecache
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any

from ..debugging import stack_listener

_SWEEP_CELLS = 20


class Sources:
    def __init__(self, shell: Any) -> None:
        self._compiler, self._history = shell.compile, shell.history_manager
        self._codes: dict[str, list[weakref.ref[CodeType]]] = {}  # by file name
        self._cells = 0
        stack_listener.watch_cells(shell)
        run_code = shell.run_code

        def note_and_run(code: CodeType, *arguments: Any, **options: Any) -> Any:
            noted = self._codes.setdefault(code.co_filename, [])
            noted += map(weakref.ref, _with_inner(code))
            return run_code(code, *arguments, **options)

        shell.run_code = note_and_run

    def share(self) -> None:
        """Those that came with the notebook's functions."""
        stack_listener.share_sources()

    def drop_unused(self) -> None:
        getattr(self._history, "outputs", {}).clear()  # IPython 9 copies all that is printed
        self._cells += 1
        if self._cells % _SWEEP_CELLS:
            return
        for name, codes in list(self._codes.items()):
            codes[:] = [code for code in codes if code() is not None]
            if not codes:
                del self._codes[name]
                linecache.cache.pop(name, None)
                getattr(self._compiler, "_filename_map", {}).pop(name, None)
        stack_listener.share_anew()


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
