"""The kernel's side: keeps up with the notebook's cells, until one has to do with the hardware."""

import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..context import Namespace
from ..libraries import devices
from ..libraries.devices import idioms as tensor_idioms
from . import idioms
from .plan import Plan

if TYPE_CHECKING:  # many notebooks have no need of them
    from .finding import Numbers
    from .reading import Reading


class History:
    """`cells` gives the Python of every cell that has run, oldest first."""

    def __init__(self, namespace: Namespace, cells: Callable[[], Sequence[str]]) -> None:
        self.namespace, self._cells = namespace, cells
        self._unread: list[tuple[str, bool]] = []  # each with whether it ran as a job
        self._count = 0
        self._last: Sequence[str] = []  # the newest that was taken, to see that history was reset
        self._has_hint = False

    @cached_property
    def _reading(self) -> "Reading":
        from .reading import Reading

        return Reading(self.namespace)

    def _catch_up(self) -> None:
        cells = self._cells()
        is_same_history = len(cells) >= self._count and cells[self._count - 1 :][:1] == self._last
        self._add([(cell, False) for cell in cells[self._count if is_same_history else 0 :]])
        self._count, self._last = len(cells), cells[-1:]

    def _add(self, cells: list[tuple[str, bool]]) -> None:
        self._unread += cells
        self._has_hint = self._has_hint or any(idioms.HINT.search(cell) for cell, _ in cells)

    def _read(self) -> None:
        for cell, in_job in self._unread:
            self._reading.tracer.read_cell(cell, in_job)
        self._unread.clear()

    def plan(
        self,
        values: Mapping[str, Any],
        absent: Collection[str],
        numbers: "Callable[[], Numbers]",
        sources: Collection[bytes],
        modules: Collection[str],
    ) -> Plan:
        """What a job with these inputs is to choose anew.

        `absent` are names that it reads and the notebook lacks. `modules` are those that it uses,
        and `sources` the text of the user's own among them.
        """
        self._catch_up()
        texts = (source.decode(errors="replace") for source in sources)
        if not (self._has_hint or any(map(idioms.HINT.search, texts))):
            return Plan()
        with warnings.catch_warnings(action="ignore"):  # the cells have shown them
            self._read()
            return self._reading.plan(values, absent, numbers, modules)

    def note_pull(self, python: str, recipe: str, names: Collection[str]) -> None:
        """A job's cell has now happened here. `recipe` is for inputs that were loaded anew."""
        self._catch_up()
        lines = [line for line in recipe.splitlines() if re.split(r"\W", line)[0] in names]
        imports = [f"import os, contextlib, {tensor_idioms.MODULE}"] if lines else []
        self._add([(each, True) for each in (*imports, *lines, python)])
        if self._has_hint and devices.in_use():
            with warnings.catch_warnings(action="ignore"):
                self._read()
                self._reading.settle(names)
