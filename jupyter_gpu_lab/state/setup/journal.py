"""What this process's code has done to libraries, kept up to date with its cells."""

import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .. import libraries
from ..analysis import user_modules
from ..context import Namespace
from . import entries, screening, sources
from .effects import Call, Effects, Target
from .naming import is_left_alone, words_of
from .places import Place, is_users
from .registrations import registrations

if TYPE_CHECKING:  # few notebooks need it, so it is imported where it is used
    from .tracing import Scope

_LARGEST_PLUGIN = 30  # modules
_PLUGS_IN = re.compile(r"^ {0,8}@?[\w.]*(?:regist|patch|setattr)\w*\(", re.M)


class Journal:
    def __init__(self, namespace: Namespace) -> None:
        self.namespace = namespace
        self.effects = Effects()
        self.words: set[str] = set()  # of the code that was traced, in lower case
        self.imported: set[str] = set()  # the dotted names that cells import
        # What the cells that run again in every job have done.
        self.repeated_labels: set[str] = set()
        self._repeated_entries: dict[tuple[Target, str], Any] = {}
        self._repeated_objects: dict[int, Any] = {}
        self.after_repeated: list[Any] = []  # functions to call after each such cell
        self._has_hint = False
        self._count, self._last = 0, ""  # of the cells seen, to notice a history that was reset
        self._unread: list[tuple[int, str]] = []
        self._own_modules: set[str] = set()
        self._scope: Scope | None = None

    def catch_up(self) -> None:
        """Look at the cells that have run since the last time."""
        cells = sources.cells_of(self.namespace)
        is_same = len(cells) >= self._count > 0 and cells[self._count - 1] == self._last
        for number in range(self._count if is_same else 0, len(cells)):
            if not sources.is_repeated(number, self.namespace):
                self._screen(number, sources.python_of(cells[number], self.namespace))
        self._count, self._last = len(cells), cells[-1] if cells else ""
        if self._has_hint and self._unread:
            failed = sources.failed_cells(self.namespace)
            while self._unread:
                number, source = self._unread.pop(0)
                self.read(source, is_certain=number not in failed)

    def _screen(self, number: int, source: str) -> None:
        """A helper may be called long after the cell that defines it, so one hint does for all."""
        self._unread.append((number, source))
        self._has_hint = self._has_hint or screening.may_set_up(source, self.namespace)
        names = screening.imports_in(source).values()
        self.imported.update(names)
        for package in {name.partition(".")[0] for name in names}:
            self._screen_own(package)

    def _screen_own(self, package: str) -> None:
        """What one of the user's modules does as it is imported, importing it does again."""
        if package == "__main__" or package in sys.stdlib_module_names:
            return
        for module in user_modules.loaded_in(package):
            if module.__name__ in self._own_modules:
                continue
            self._own_modules.add(module.__name__)
            source = sources.text_of_file(user_modules.file_of(module))
            if screening.may_set_up(source, vars(module)):
                self._has_hint = True
                self.words |= words_of(source)
                self.effects.imports[module.__name__] = _set_up_by(module, source)
            for other in {name.partition(".")[0] for name in screening.imports_in(source).values()}:
                if other != package:
                    self._screen_own(other)

    def read(self, source: str, is_certain: bool = True) -> None:
        """Add what this code, which has run, did."""
        from .tracing import Scope, trace

        self._scope = self._scope or Scope(self.namespace, is_users=True)
        self.words |= words_of(source)
        trace(source, self._scope, self.effects, is_certain)

    def modules_that_set_up(self, used: Collection[str]) -> dict[str, set[str]]:
        """With the packages that each changes. Some libraries are imported only for that."""
        found = dict(self.effects.imports)
        if any(package not in sys.stdlib_module_names for package in used):
            for name in self.imported:
                module = name if name in sys.modules else name.rpartition(".")[0]
                if module in sys.modules and module.partition(".")[0] not in used:
                    found[module] = found.get(module, set()) | _set_up_by_plugin(module)
        return found

    def is_repeated(self, entry: entries.Entry) -> bool:
        marked = self._repeated_entries
        return bool(marked) and marked.get((entry.target, entry.slot), self) is entry.value

    def calls(self) -> list[Call]:
        """Those that were traced, and those that libraries' files give for their registries."""
        traced = [each for each in self.effects.calls if each.label not in self.repeated_labels]
        known = self._repeated_objects
        return traced + [
            each for each in registrations(self.words) if id(each.subject) not in known
        ]

    @contextmanager
    def repeating(self, source: str) -> Iterator[None]:
        def look() -> tuple[Effects, dict[tuple[Target, str], Any], dict[int, Any]]:
            from .tracing import Scope, trace

            found = Effects()
            trace(source, Scope(self.namespace, is_users=True), found, True)
            targets = found.targets.keys() | self.effects.targets.keys()
            held = [each for target in targets for each in entries.entries_at(target)]
            subjects = [each.subject for each in registrations()]
            slots = {(each.target, each.slot): each.value for each in held}
            return found, slots, {id(each): each for each in subjects}

        _, slots_before, objects_before = look()
        try:
            yield
        finally:
            found, slots, objects = look()
            self._repeated_entries |= {
                key: value
                for key, value in slots.items()
                if slots_before.get(key, self) is not value
            }
            self._repeated_objects |= {
                n: objects[n] for n in objects.keys() - objects_before.keys()
            }
            self.repeated_labels |= {each.label for each in found.calls} | found.losses.keys()
            for function in self.after_repeated:
                function()


_journal: Journal | None = None


def journal_of(namespace: Namespace) -> Journal:
    global _journal
    if _journal is None or _journal.namespace is not namespace:
        _journal = Journal(namespace)
    return _journal


def repeated(namespace: Namespace, source: str) -> Any:
    """A context for running a cell that every job runs again. What that sets up is never sent."""
    return journal_of(namespace).repeating(source)


def _set_up_by(module: ModuleType, source: str) -> set[str]:
    """The other packages that a module changes as it is imported."""
    from .tracing import Scope, trace

    trace(source, Scope(vars(module), is_users=True), found := Effects(), False)
    changed = found.packages() | {place.package for place in found.named if found.patches_unseen}
    return changed - {module.__name__.partition(".")[0]}


@cache
def _set_up_by_plugin(name: str) -> set[str]:
    package = name.partition(".")[0]
    is_known = is_left_alone(Place(package)) or any(package == each.name for each in libraries.ALL)
    if is_known or package in sys.stdlib_module_names or is_users(name):
        return set()
    members = [each for each in list(sys.modules) if each.startswith(f"{package}.")]
    changed: set[str] = set()
    for each in {name, package, *(members if len(members) <= _LARGEST_PLUGIN else ())}:
        source = sources.text_of_file(user_modules.file_of(sys.modules.get(each)))
        if _PLUGS_IN.search(source):
            changed |= _set_up_by(sys.modules[each], source)
    return changed - set(sys.stdlib_module_names)
