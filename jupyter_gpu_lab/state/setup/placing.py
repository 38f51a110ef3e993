"""The job's side: puts the notebook's set-up in place, and finds what the cell adds to it."""

import importlib
import sys
from collections.abc import Callable, Collection
from contextlib import nullcontext
from functools import partial

from ...debug import suppress
from ..analysis import variables
from ..context import Context, Namespace
from ..importing import after_import
from ..pickling.pickler import fixture_numbers
from ..settings import assignments
from . import entries
from .effects import Call, Effects, Target
from .entries import Entry
from .journal import journal_of
from .packing import Packer
from .places import Place
from .receiving import fill, not_brought_back
from .shipment import Shipment, Table


class Placer:
    def __init__(self, namespace: Namespace) -> None:
        self._journal = journal_of(namespace)
        # It gives libraries `get_ipython`.
        self._as_in_a_cell = getattr(variables.shell_of(namespace), "builtin_trap", nullcontext())
        self._tables: list[Table] = []  # those that are in place
        self._calls: list[Call] = []
        self._before: dict[Target, dict[str, tuple[object, str]]] = {}  # value and digest, by slot
        self._notes: list[str] | None = []  # None once they can be shown at once

    def enter(self, shipment: Shipment) -> None:
        """Each part waits for its library, which is never imported for the sake of its options."""
        self._calls = shipment.calls
        for name in shipment.imports:
            self._attempt(f"import {name}", partial(importlib.import_module, name))
        for table in shipment.tables:
            self._when_loaded(
                table.target.holder.module, table.cause.label, self._enter_table, table
            )
        for call in shipment.calls:
            module = call.function.module if isinstance(call.function, Place) else "builtins"
            self._when_loaded(module, call.label, Call.run, call)
        for package, labels in shipment.held_back.items():
            after_import(package, partial(self._note_held_back, labels))
        self._journal.after_repeated.append(self._fill_again)

    def show_notes(self) -> None:
        notes, self._notes = self._notes or [], None
        for note in dict.fromkeys(notes):
            self._note(note)

    def _when_loaded(self, module: str, label: str, step: Callable, argument: object) -> None:
        """A package often fills a table of one of its modules, so each above it is waited for."""
        parts = module.split(".")

        def wait(depth: int, _: object = None) -> None:
            if depth > len(parts):
                self._attempt(label, partial(step, argument))
            else:
                after_import(".".join(parts[:depth]), partial(wait, depth + 1))

        wait(1)

    def _enter_table(self, table: Table) -> None:
        self._tables.append(table)
        if table.spare_calls and not _exists(table.target):
            for call in table.spare_calls:
                call.run()
        try:
            fill(table, self._journal)
        finally:
            held = entries.entries_at(table.target)
            self._before[table.target] = {each.slot: (each.value, each.digest) for each in held}

    def _fill_again(self, repeated: Effects) -> None:
        """What a plain cell changed after a repeated one had run, it changed last."""
        for table in self._tables:
            if table.target not in self._journal.effects.targets:  # else a parent job changed it
                with suppress(Exception):  # reported the first time
                    fill(table, self._journal)
        for call in self._calls:
            if call.is_setter and call.label in repeated.labels():
                self._attempt(call.label, call.run)

    def _attempt(self, label: str, step: Callable[[], object]) -> None:
        try:
            with self._as_in_a_cell:
                step()
        except Exception as error:
            self._note_absent(label, f"{type(error).__name__}: {error}")

    def _note_held_back(self, labels: list[str], module: object) -> None:
        for label in dict.fromkeys(labels):
            self._note_absent(label, "nothing showed that the cell uses that library")

    def _note_absent(self, label: str, reason: str) -> None:
        self._note(
            f"What an earlier cell did by {label} is missing in this job ({reason}). "
            "If it matters, put %%everywhere on that cell."
        )

    def _note(self, note: str) -> None:
        if self._notes is None:
            print(note, file=sys.stderr)
        else:
            self._notes.append(note)

    def changes(
        self, source: str, has_hint: bool, registered: Collection[int], staying: frozenset[str]
    ) -> Shipment:
        """`registered` are the ids of what was registered before the cell."""
        try:
            if has_hint:
                self._journal.read(source)
            return self._changes(source, registered, staying)
        except Exception as error:  # it must not cost the cell's results
            return Shipment(notes=[not_brought_back("its set-up", repr(error))])

    def _changes(self, source: str, old: Collection[int], staying: frozenset[str]) -> Shipment:
        journal, namespace = self._journal, self._journal.namespace
        context = Context(namespace, known=fixture_numbers(namespace), staying=staying)
        packer = Packer(journal, assignments.keys_in(namespace, [source]), context)
        packer.add_all(self._is_news)
        lost = list(packer.lost)  # what a library adds to the other tables for itself is no loss
        for table in self._tables:
            if table.target not in journal.effects.targets:  # as by a hook's `remove()`
                packer.add_table(table.target, table.cause, self._is_news)
        for table in packer.tables:
            self._note_removals(table)
        return Shipment(
            tables=[table for table in packer.tables if not table.is_empty],
            calls=[call for call in packer.calls if id(call.subject) not in old],
            notes=[not_brought_back(label, reason) for label, _, reason in lost],
        )

    def _note_removals(self, table: Table) -> None:
        """Only what the job has removed, since the notebook may have added to it meanwhile."""
        if (before := self._before.get(table.target)) is not None:
            now = {each.slot for each in entries.entries_at(table.target)}
            table.removed, table.kept = sorted(before.keys() - now), None
        else:
            table.is_whole, table.kept = True, table.kept if table.cause.removes else None

    def _is_news(self, entry: Entry) -> bool:
        """A change within one of the user's objects goes back as a patch, and is no news here."""
        value, digest = self._before.get(entry.target, {}).get(entry.slot, (self, ""))
        if value is entry.value and any(value is e.value for t in self._tables for e in t.live):
            return False
        return value is not entry.value or digest != entry.digest


def _exists(target: Target) -> bool:
    with suppress(AttributeError):
        return target.holder.find() is not None
    return False
