"""What this process's code has done to libraries, as tracing has found it."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from ..context import Namespace
from . import entries, importing, screening, searching, sources
from .describing import describe
from .effects import Call, Effects, Target
from .history import History, history_of
from .naming import words_of
from .registrations import registrations


class _Held(NamedTuple):
    """What the libraries hold at one moment."""

    entries: dict[tuple[Target, str], Any]  # by slot
    subjects: dict[int, Any]  # of registrations, by id


class Journal:
    def __init__(self, history: History) -> None:
        self.history, self.namespace = history, history.namespace
        self.effects = Effects()
        self.words: set[str] = set()  # of the code that was traced, in lower case
        self._module_names: set[str] = set()  # which that code may have put in sys.modules
        self.after_repeated: list[Callable[[Effects], None]] = []  # given what such a cell did
        self._repeated = _Held({}, {})  # what cells that run again in every job have put there
        self._scope: Any = None

    def catch_up(self) -> None:
        """Trace the cells that have run since the last time, if any of all may set something up."""
        history = self.history
        history.catch_up()
        while history.unread_modules:  # what one does as it is imported, importing it does again
            name = history.unread_modules.pop(0)
            self.words |= words_of(sources.text_of_module(name))
            self.effects.imports[name] = _set_up_by(name)
        failed = sources.failed_cells(self.namespace)
        while history.has_hint and history.unread:
            number, source = history.unread.pop(0)
            self.read(source, is_certain=number not in failed)

    def read(self, source: str, is_certain: bool = True) -> None:
        """Add what this code, which has run, did."""
        from .tracing import Scope, trace, trace_functions

        self._scope = self._scope or Scope(self.namespace, is_users=True)
        self.words |= words_of(source)
        self._module_names |= importing.module_names_in(source)
        trace(source, self._scope, self.effects, is_certain)
        if "def " in source and screening.may_set_up(source, self.namespace):
            trace_functions(source, self._scope, self.effects)

    def modules_that_set_up(self, used: Collection[str]) -> dict[str, set[str]]:
        """With the packages that each changes. A plugin of a package in use is imported anyway."""
        found = dict(self.effects.imports)
        if any(package not in sys.stdlib_module_names for package in used):
            for name, members in self.history.plugins.items():
                if name.partition(".")[0] not in used or "." in name:
                    changed = set[str]().union(*map(_set_up_by_plugin, members))
                    found[name] = found.get(name, set()) | changed
        return found

    def is_repeated(self, entry: entries.Entry) -> bool:
        marked = self._repeated.entries
        return bool(marked) and marked.get((entry.target, entry.slot), self) is entry.value

    def calls(self) -> list[Call]:
        """Those that were traced, and those that libraries' files give for their registries."""
        stand_ins = [(importing.PACKAGE, each) for each in importing.stand_ins(self._module_names)]
        found = stand_ins + registrations(self.words)
        return self.effects.calls + [
            Call(label, package, function, ((arguments, {}),), subject)
            for package, (label, subject, function, arguments) in found
            if id(subject) not in self._repeated.subjects
        ]

    @contextmanager
    def repeating(self, source: str) -> Iterator[None]:
        """A table may hold entries of both kinds of cell, so each that this one adds is marked."""
        self.catch_up()
        before = self._held(self._effects_of(source))
        try:
            yield
        finally:
            done = self._effects_of(source)  # anew, since it may have imported its libraries
            after = self._held(done)
            for slot, value in after.entries.items():
                if before.entries.get(slot, self) is not value:
                    self._repeated.entries[slot] = value
            for number in after.subjects.keys() - before.subjects.keys():
                self._repeated.subjects[number] = after.subjects[number]
            self._forget_replaced(done)
            for function in self.after_repeated:
                function(done)

    def _effects_of(self, source: str) -> Effects:
        found = Effects()
        has_other = self.history.has_hint or self.after_repeated or self.effects.targets
        if has_other or screening.may_set_up(source, self.namespace):
            from .tracing import Scope, trace

            trace(source, Scope(self.namespace, is_users=True), found)
        return found

    def _held(self, more: Effects) -> _Held:
        targets = more.targets.keys() | self.effects.targets.keys()
        for each in (more, self.effects):
            targets.update(searching.patched_attributes(each, self.namespace))
        found = [entry for target in targets for entry in entries.entries_at(target)]
        return _Held(
            {(entry.target, entry.slot): entry.value for entry in found},
            {id(each.subject): each.subject for _, each in registrations()},
        )

    def _forget_replaced(self, done: Effects) -> None:
        """Often it is a plain cell that was warned of, and that has been given the magic."""
        effects, digests = self.effects, {describe(call).digest for call in done.calls}
        labels = done.labels()
        effects.calls = [
            call
            for call in effects.calls
            if not (describe(call).digest in digests or (call.is_setter and call.label in labels))
        ]
        effects.losses = {key: each for key, each in effects.losses.items() if key not in labels}
        effects.settings = {k: s for k, s in effects.settings.items() if s.label not in labels}


def journal_of(namespace: Namespace) -> Journal:
    history = history_of(namespace)
    history.journal = history.journal or Journal(history)
    return history.journal


def _set_up_by(name: str) -> set[str]:
    """The other packages that a module changes as it is imported."""
    from .tracing import Scope, trace

    found, scope = Effects(), Scope(vars(sys.modules.get(name, sys)), is_users=True)
    trace(sources.text_of_module(name), scope, found, is_certain=False)
    changed = found.packages() | {place.package for place in found.named if found.patches_unseen}
    return changed - {name.partition(".")[0]}


@cache
def _set_up_by_plugin(name: str) -> set[str]:
    return _set_up_by(name) - sys.stdlib_module_names
