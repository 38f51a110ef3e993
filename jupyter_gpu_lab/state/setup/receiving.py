"""Puts a shipment in place: a notebook's in its job, or a job's in the notebook."""

import importlib
import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...debug import suppress
from ..context import Namespace
from . import entries
from .describing import describe
from .effects import Call
from .entries import Entry
from .journal import Journal, journal_of
from .naming import words_of
from .places import Place
from .shipment import Shipment, Table


def accept(shipment: Shipment, namespace: Namespace) -> list[str]:
    """Returns notes on what could not be done."""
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
            notes.append(not_brought_back(label, f"{type(error).__name__}: {error}"))
    return list(dict.fromkeys(notes))


def _adopt(table: Table, journal: Journal) -> None:
    """Later jobs get it too."""
    table.target.holder.find()
    if table.is_whole and table.target in journal.effects.targets:
        # It was set up here after the submit, which the job's defaults must not undo.
        table = replace(table, packed=[each for each in table.packed if each.is_named], kept=None)
    journal.effects.add_target(table.target, table.cause)
    for entry in fill(table, journal):
        journal.words |= words_of(entry.key) if isinstance(entry.key, str) else set()


def _make_again(call: Call, journal: Journal) -> None:
    call.run()
    if isinstance(call.function, Place):
        journal.effects.add_call(call)


def not_brought_back(label: str, reason: str) -> str:
    return (
        f"Could not bring back what the job did by {label}{f' ({reason})' if reason else ''}. "
        "If later cells need it, do it in a cell of its own, under %%everywhere."
    )


def fill(table: Table, journal: Journal) -> list[Entry]:
    """Make this side's table agree, and return the entries that were put in it."""
    table.target.holder.find()  # raises if this version has none
    present = entries.entries_at(table.target)
    removed, kept = set(table.removed), set(table.kept or ())
    for entry in present if removed or table.kept is not None else ():
        is_gone = entry.slot in removed if table.kept is None else entry.slot not in kept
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
    for slot, digest, data, _ in table.packed:
        if digests.get(slot) != digest:
            entries.merge(entry := Entry(table.target, *pickle.loads(data)))
            written.append(entry)
    for method in table.cause.clears:
        with suppress(AttributeError):
            method.find()()
    return written
