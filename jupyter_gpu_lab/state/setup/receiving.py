"""Puts a shipment in place: a notebook's in its job, or a job's in the notebook."""

import importlib
import linecache
import pickle
import sys
from collections.abc import Callable
from functools import partial

from ...debug import suppress
from .. import libraries
from ..context import Context, Namespace
from ..importing import after_import
from ..pickling.pickler import fixture_numbers
from ..records import SETUP
from ..settings import assignments
from . import entries, screening, sources
from .describing import describe
from .effects import Call, Target
from .entries import Entry
from .journal import Journal, journal_of
from .naming import Grade, words_of
from .places import Place
from .registrations import registrations
from .sending import Packer
from .shipment import Shipment, Table


def accept(shipment: Shipment | None, namespace: Namespace) -> list[str]:
    """Do here what a job did to libraries, for good. Returns notes on what could not be done."""
    if not shipment:
        return []
    journal, notes = journal_of(namespace), list(shipment.notes)
    journal.catch_up()  # calls are kept in the order that they were made
    steps: list[tuple[str, Callable[[], object]]] = []
    for name in shipment.imports:
        steps.append((f"import {name}", partial(importlib.import_module, name)))
    for table in shipment.tables:
        steps.append((table.cause.label, partial(_adopt, table, journal)))
    for call in shipment.calls:
        steps.append((call.label, partial(_make_again, call, journal)))
    for label, step in steps:
        try:
            step()
        except ImportError:
            continue  # only the job has this library
        except Exception as error:
            notes.append(_not_brought_back(label, f"{type(error).__name__}: {error}"))
    return list(dict.fromkeys(notes))


def _adopt(table: Table, journal: Journal) -> None:
    """Later jobs get it too."""
    table.target.holder.find()
    journal.effects.add_target(table.target, table.cause)
    for entry in _fill(table, journal):
        journal.words |= words_of(entry.key) if isinstance(entry.key, str) else set()


def _make_again(call: Call, journal: Journal) -> None:
    call.run()
    if isinstance(call.function, Place):
        journal.effects.add_call(call)


def _not_brought_back(label: str, reason: str) -> str:
    return (
        f"Could not bring back what the job did by {label}{f' ({reason})' if reason else ''}. "
        "If later cells need it, do it in a cell of its own, under %%everywhere."
    )


def _exists(target: Target) -> bool:
    with suppress(AttributeError):
        return target.holder.find() is not None
    return False


class _Absent(Exception):
    """An entry that could not be pickled, and that this side's library does not have."""


def _fill(table: Table, journal: Journal) -> list[Entry]:
    """Make this side's table agree, and return the entries that were put in it."""
    table.target.holder.find()  # raises if this version has none
    present = entries.entries_at(table.target)
    if table.removed or table.kept is not None:
        for entry in present:
            is_gone = (
                entry.slot in table.removed if table.kept is None else entry.slot not in table.kept
            )
            if is_gone and not journal.is_repeated(entry):
                entries.remove(entry)
    wanted = {each.slot for each in table.packed} | {each.slot for each in table.live}
    digests = {slot: each.digest for each in present if (slot := each.slot) in wanted}
    written = []
    for entry in table.live:
        found = describe(entry.compared, frozenset(map(id, journal.namespace.values())))
        if found.is_users or digests.get(entry.slot) != found.digest:
            entries.put(entry)
            written.append(entry)
    for slot, digest, data in table.packed:
        if data is not None and digests.get(slot) != digest:
            entries.merge(entry := Entry(table.target, *pickle.loads(data)))
            written.append(entry)
    is_short = any(data is None and slot not in digests for slot, _, data in table.packed)
    if is_short and table.cause.grade is Grade.SURE:
        raise _Absent("part of it cannot be pickled")
    return written


class JobSetup:
    """In a job: puts the notebook's set-up in place, and finds what the cell adds to it."""

    def __init__(self, namespace: Namespace) -> None:
        self._journal = journal_of(namespace)
        self._tables: list[Table] = []  # those that are in place
        self._before: dict[Target, dict[str, tuple[object, str]]] = {}  # value and digest, by slot
        self._registered: list[object] = []
        self._staying = frozenset[str]()  # modules that the kernel must not be made to import
        self._notes: list[str] | None = []  # None once they can be shown at once

    def enter(self, shipment: Shipment | None) -> None:
        """Each part waits for its library, which is never imported for the sake of its options."""
        shipment = shipment or Shipment()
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
        self._staying = frozenset(libraries.MODULES_WITH_EFFECTS - sys.modules.keys())
        self._registered = [each.subject for each in registrations()]
        self._journal.after_repeated.append(self._fill_again)

    def show_notes(self) -> None:
        """Call it once output is shown."""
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
            _fill(table, self._journal)
        finally:
            held = entries.entries_at(table.target)
            self._before[table.target] = {each.slot: (each.value, each.digest) for each in held}

    def _fill_again(self) -> None:
        """What a plain cell changed after a repeated one had run, it changed last."""
        for table in self._tables:
            if table.target not in self._journal.effects.targets:  # else a parent job changed it
                with suppress(Exception):  # reported the first time
                    _fill(table, self._journal)

    def _attempt(self, label: str, step: Callable[[], object]) -> None:
        try:
            step()
        except Exception as error:
            reason = (
                str(error) if isinstance(error, _Absent) else f"{type(error).__name__}: {error}"
            )
            self._note_absent(label, reason)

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

    def changes(self, source: str) -> dict[str, Shipment]:
        """Under SETUP, what the cell has done to libraries, if anything. `source` is its Python."""
        try:
            shipment = self._changes(source)
        except Exception as error:  # it must not cost the cell's results
            shipment = Shipment(notes=[_not_brought_back("its set-up", repr(error))])
        return {SETUP: shipment} if shipment else {}

    def _changes(self, source: str) -> Shipment:
        journal, namespace = self._journal, self._journal.namespace
        source = sources.python_of(source, namespace)
        # The notebook's functions and the user's modules came with their text.
        texts = [
            "".join(each[2]) for each in list(linecache.cache.values()) if each[1:2] == (None,)
        ]
        if any(screening.may_set_up(text, namespace) for text in (source, *texts)):
            journal.read(source)
        context = Context(namespace, known=fixture_numbers(namespace), staying=self._staying)
        packer = Packer(journal, assignments.keys_in(namespace, [source]), context)
        packer.add_all(self._is_news)
        for table in self._tables:
            if table.target not in journal.effects.targets:  # changed, if at all, out of sight
                packer.add_table(table.target, table.cause._replace(removes=False), self._is_news)
        for table in packer.tables:
            if (before := self._before.get(table.target)) is not None:
                now = {each.slot for each in entries.entries_at(table.target)}
                table.removed, table.kept = sorted(before.keys() - now), None
            elif not table.cause.removes:
                table.kept = None
        old = set(map(id, self._registered))
        return Shipment(
            tables=[
                t for t in packer.tables if t.packed or t.live or t.removed or t.kept is not None
            ],
            calls=[c for c in packer.calls if id(c.subject) not in old],
            notes=[_not_brought_back(label, reason) for label, _, reason in packer.lost],
        )

    def _is_news(self, entry: Entry) -> bool:
        """A change within one of the user's objects goes back as a patch, and is no news here."""
        value, digest = self._before.get(entry.target, {}).get(entry.slot, (self, ""))
        if value is entry.value and any(value is e.value for t in self._tables for e in t.live):
            return False
        return value is not entry.value or digest != entry.digest
