"""Keeps up with the cells that have run, and the modules that they import, by screening them."""

import re
import sys
from typing import TYPE_CHECKING

from .. import libraries
from ..analysis import user_modules
from ..context import Namespace
from . import screening, sources
from .naming import is_left_alone
from .places import Place

if TYPE_CHECKING:
    from .journal import Journal

_LARGEST_PLUGIN = 30  # modules: of a larger package, only the one that is named is looked at
_PLUGS_IN = re.compile(r"\n {0,4}@?(?:\w+\.)*_?(?:register|patch)\w*\(")


class History:
    def __init__(self, namespace: Namespace) -> None:
        self.namespace = namespace
        # A helper may be called long after the cell that defines it, so one hint does for all.
        self.has_hint = False
        self.unread: list[tuple[int, str]] = []  # each cell's number and Python
        self.unread_modules: list[str] = []  # the user's own that may set something up
        # Libraries that may be imported only to plug into others, with their modules that do it.
        self.plugins: dict[str, list[str]] = {}
        self.journal: Journal | None = None
        self._count, self._last = 0, ""  # of the cells seen, to notice a history that was reset
        self._screened: set[str] = set()
        # Code whose functions use a name that may be imported later, by that name.
        self._waiting: dict[str, list[tuple[str, Namespace]]] = {}

    def catch_up(self) -> None:
        cells = sources.cells_of(self.namespace)
        is_same = len(cells) >= self._count > 0 and cells[self._count - 1] == self._last
        for number in range(self._count if is_same else 0, len(cells)):
            if not sources.is_repeated(number, self.namespace):
                source = sources.python_of(cells[number], self.namespace)
                self.unread.append((number, source))
                self.has_hint = self.has_hint or self._screen(source, self.namespace)
                self._screen_imports(source, "__main__")
        self._count, self._last = len(cells), cells[-1] if cells else ""
        for name in [n for n in self._waiting if n in self.namespace or n in sys.modules]:
            for source, scope in self._waiting.pop(name):
                self.has_hint = self.has_hint or screening.may_set_up(source, scope)

    def _screen(self, source: str, scope: Namespace) -> bool:
        for name in screening.absent_names(source, scope):
            self._waiting.setdefault(name, []).append((source, scope))
        return screening.may_set_up(source, scope)

    def _screen_imports(self, source: str, importer: str) -> None:
        for name, path in screening.imports_in(source).items():
            package = path.partition(".")[0]
            if package == importer or package in sys.stdlib_module_names:
                continue
            if own := user_modules.loaded_in(package):
                for module in own:
                    self._screen_own(module.__name__)
            elif name == path and name in sys.modules and name not in self._screened:
                self._screened.add(name)
                if members := _members_that_plug_in(name):
                    self.plugins[name] = members

    def _screen_own(self, name: str) -> None:
        if name in self._screened:
            return
        self._screened.add(name)
        source = sources.text_of_module(name)
        if self._screen(source, vars(sys.modules[name])):
            self.has_hint = True
            self.unread_modules.append(name)
        self._screen_imports(source, name.partition(".")[0])


def _members_that_plug_in(name: str) -> list[str]:
    package = name.partition(".")[0]
    if is_left_alone(Place(package)) or any(package == each.name for each in libraries.ALL):
        return []
    prefix = f"{package}."
    members = [each for each in list(sys.modules) if each.startswith(prefix)]
    names = {name, package, *(members if len(members) <= _LARGEST_PLUGIN else ())}
    return [each for each in sorted(names) if _PLUGS_IN.search(sources.text_of_module(each))]


_history: History | None = None


def history_of(namespace: Namespace) -> History:
    global _history
    if _history is None or _history.namespace is not namespace:
        _history = History(namespace)
    return _history
