"""In the kernel: the cells that later jobs run, in order, and what each read and made here."""

import difflib
import os
import weakref
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from .. import references
from ..analysis import variables
from ..analysis.needs import Needs
from ..context import MISSING, Namespace
from ..diff.digests import WholeDigests
from ..records import is_in_module
from ..settings.transfer import Encoded
from . import settings, snapshot
from .inputs import Inputs, needs_while_running
from .made import Made, Recorder, all_nodes, numbers_of
from .parts import Kind, is_known_by_identity, is_same, reachable_from
from .records import title_of
from .trials import try_pickling

MAX_CELLS = 100
_ALIKE = 0.6  # the share of their text that two versions of a cell have in common


@dataclass(frozen=True)
class Code:
    source: str  # without the magic's line
    python: str
    needs: Needs
    cell_id: str | None  # the front end's, if it gives one

    def is_like(self, source: str) -> bool:
        return self.source.split() == source.split()


@dataclass(eq=False)
class Cell:
    code: Code
    inputs: Inputs
    made: Made
    settings_before: Encoded
    settings_after: Encoded
    data_names: set[str]  # all that it bound, apart from modules
    skipped: dict[str, Any]  # what it assigns only on a path that it did not take here
    # Names that it borrowed from a cell that has since been run again, or dropped.
    outdated: set[str] = field(default_factory=set)
    pulled: dict[str, Any] = field(default_factory=dict)  # what jobs changed its objects into

    @property
    def title(self) -> str:
        return title_of(self.code.source)


class Cells:
    """`travels` says which environment variables a job is given."""

    def __init__(self, namespace: Namespace, travels: Callable[[str], bool]) -> None:
        self.namespace, self.travels = namespace, travels
        self.all: list[Cell] = []
        weakref.finalize(self, references.numbers.clear)  # their ids will be other objects'

    @property
    def made(self) -> list[Made]:
        return [cell.made for cell in self.all]

    def same_as(self, source: str, cell_id: str | None) -> Cell | None:
        """The cell that this is, by the front end's word or by its text."""
        by_id = (cell for cell in self.all if cell_id and cell.code.cell_id == cell_id)
        by_text = (cell for cell in self.all if cell.code.is_like(source))
        return next(by_id, None) or next(by_text, None)

    def replaced_by(self, code: Code) -> Cell | None:
        """With no id to go by, an edited cell is known by the names that it assigns again."""
        if same := self.same_as(code.source, code.cell_id):
            return same
        assigned = code.needs.assigned - code.needs.required.keys()
        for cell in reversed(self.all):
            if (code.cell_id and cell.code.cell_id) or cell.data_names.isdisjoint(assigned):
                continue
            matcher = difflib.SequenceMatcher(None, cell.code.source.split(), code.source.split())
            if cell.data_names <= assigned or matcher.ratio() >= _ALIKE:
                return cell
        return None

    def add(self, cell: Cell, old: Cell | None) -> None:
        """A new version keeps the old one's place, unless it needs a cell that comes later."""
        for each in self.all:
            each.made.names = {n: v for n, v in each.made.names.items() if n not in cell.made.names}
        if old is None:
            self.all.append(cell)
        else:
            place = self.all.index(old)
            later = {each.made.key for each in self.all[place + 1 :]}
            must_move = any(_key_of(label) in later for label in cell.inputs.borrowed.values())
            self.all[place] = cell
            if must_move:
                self.all.append(self.all.pop(place))
        self.catch_up()
        self._release_objects()

    def hand_over(self, old: Cell, values: dict[str, Any], new: dict[str, Any]) -> None:
        """Settle what later cells borrowed from `old`, whose `values` give way to `new`.

        Such a cell keeps the value that it had, if that differs and can be sent.
        """
        for cell in self.all:
            inputs = cell.inputs
            for name in [
                n for n, label in inputs.borrowed.items() if _key_of(label) == old.made.key
            ]:
                was = values.get(name, MISSING)
                if name in new and self._are_equal(was, new[name]):
                    continue
                held = snapshot.under(old.made.nodes, [was])
                is_as_read = was is not MISSING and held.keys().isdisjoint(cell.made.altered)
                if is_as_read and not try_pickling(was, self.namespace, {}).fault:
                    del inputs.borrowed[name]
                    inputs.values[name] = was
                elif name in new:
                    cell.outdated.add(name)
                else:
                    del inputs.borrowed[name]
                    inputs.unsendable[name] = "no %%everywhere cell makes it any longer"

    def _are_equal(self, one: Any, other: Any) -> bool:
        if is_same(one, other):
            return True
        if one is MISSING or try_pickling(one, self.namespace, {}).fault:
            return False
        with references.suspended():
            digests = WholeDigests(self.namespace)
            return digests.of(one) == digests.of(other)

    def disown_changes(self, cell: Cell) -> None:
        """What it did to other cells' objects now counts as the notebook's own change."""
        altered, cell.made.altered = cell.made.altered, {}
        for made in self.made:
            made.nodes |= {address: altered[address] for address in altered.keys() & made.nodes}

    def drop(self, cell: Cell) -> None:
        self.disown_changes(cell)
        self.all.remove(cell)
        self.hand_over(cell, cell.made.names, {})
        self._release_objects()

    def catch_up(self) -> None:
        """After any cell: give up the names that have been assigned again, and their objects."""
        namespace, has_lost_objects = self.namespace, False
        for cell in self.all:
            names, kept = cell.made.names, _still_bound(cell.made.names, namespace)
            has_lost_objects |= any(id(names[n]) in cell.made.nodes for n in names.keys() - kept)
            cell.made.names, cell.pulled = kept, _still_bound(cell.pulled, namespace)
            cell.skipped = _still_bound(cell.skipped, namespace)
            cell.inputs.release(namespace)
        if has_lost_objects:
            self._release_objects()

    def _release_objects(self) -> None:
        """Keep those that a made name or an input leads to, and handles and classes in use."""
        nodes, roots = all_nodes(self.made), list[Any]()
        for cell in self.all:
            roots += cell.made.names.values()
            roots += (part for node in cell.inputs.after.values() for part in node.parts.values())
        kept = snapshot.under(nodes, roots)
        nameless = [
            node.value
            for address, node in nodes.items()
            if address not in kept and (node.kind is Kind.HANDLE or isinstance(node.value, type))
        ]
        if nameless:
            in_use = reachable_from(self.namespace[n] for n in variables.user_names(self.namespace))
            kept |= snapshot.under(nodes, [each for each in nameless if id(each) in in_use])
        for each in self.made:
            each.nodes = {address: node for address, node in each.nodes.items() if address in kept}
            each.altered = {
                address: node for address, node in each.altered.items() if address in kept
            }
        self._publish_handles()

    def _publish_handles(self) -> None:
        """So that what holds one can be given a digest, by which a pull sees a conflict."""
        references.numbers.clear()
        for each in self.made:
            handles = {a: node.path for a, node in each.nodes.items() if node.kind is Kind.HANDLE}
            references.numbers |= numbers_of({a: each.label(path) for a, path in handles.items()})

    def note_pull(self, names: Collection[str]) -> list[str]:
        """A job changed these in place, and they came back as new objects. Returns what to say.

        The notebook's other names for the old ones are given the new. Other holders cannot be.
        """
        namespace, stale = self.namespace, {}
        for cell in self.all:
            for name in (cell.made.names | cell.pulled).keys() & names:
                old = (cell.made.names | cell.pulled)[name]
                new = variables.lookup(namespace, name)
                if new is old or new is MISSING:
                    continue
                for alias in variables.user_names(namespace):
                    if namespace[alias] is old:
                        namespace[alias] = new
                cell.pulled[name] = new
                parts = snapshot.under(cell.made.nodes, [old]).items()
                addresses = {a for a, node in parts if is_known_by_identity(node.value)}
                stale[name] = (addresses | {id(old)}) - reachable_from([new])
        notes = [
            f"{name!r} could not be changed in place, as a %%everywhere cell made it, and was "
            f"replaced. {', '.join(holders)} still holds the old one, or a part of it: make that "
            f"again, or make {name} in an ordinary cell."
            for name, holders in _holders_of(stale, namespace)
        ]
        self.catch_up()
        return notes


class Run:
    """A cell that is running here. Make it just before, and `finish` it if the cell succeeds."""

    def __init__(self, cells: Cells, code: Code) -> None:
        self._cells, self.code, namespace = cells, code, cells.namespace
        cells.catch_up()
        self.old = cells.replaced_by(code)
        if self.old:
            cells.disown_changes(self.old)
        self._old_values = dict(self.old.made.names) if self.old else {}
        earlier = [cell.made for cell in cells.all if cell is not self.old]
        self._recorder = Recorder(namespace, earlier)
        needs = needs_while_running(code.python)
        self._inputs = Inputs.gather(needs, namespace, earlier, self._recorder.changed)
        self._recorder.start(self._inputs.values, with_arrays=True)
        self._inputs.note_before(self._recorder.inputs)
        self._bound = {name: namespace[name] for name in variables.user_names(namespace)}
        self._settings = settings.Before(cells.travels)

    def abandon(self) -> None:
        self._settings.finish()

    def finish(self) -> Cell:
        after = self._settings.finish()
        names = dict(self._names_bound())
        key = self.old.made.key if self.old else os.urandom(4).hex()
        made = self._recorder.finish(key, names)
        self._inputs.after = self._recorder.changed_inputs
        data_names = {name for name, value in names.items() if not isinstance(value, ModuleType)}
        others = self.code.needs.assigned - names.keys()
        skipped = {name: self._cells.namespace.get(name, MISSING) for name in others}
        before = self._settings.values
        cell = Cell(self.code, self._inputs, made, before, after, data_names, skipped)
        if self.old:
            self._cells.hand_over(self.old, self._old_values, names)
        self._cells.add(cell, self.old)
        return cell

    def _names_bound(self) -> Iterator[tuple[str, Any]]:
        namespace = self._cells.namespace
        before = self._bound | {k: v for k, v in self._inputs.values.items() if is_in_module(k)}
        for key in {*variables.user_names(namespace), *before}:
            value = variables.lookup(namespace, key)
            is_new = value is not before.get(key, MISSING) or key in self.code.needs.certain
            if value is not MISSING and is_new:
                yield key, value


def _still_bound(values: dict[str, Any], namespace: Namespace) -> dict[str, Any]:
    return {key: each for key, each in values.items() if variables.lookup(namespace, key) is each}


def _holders_of(
    stale: dict[str, set[int]], namespace: Namespace
) -> Iterator[tuple[str, list[str]]]:
    """Each name whose old objects, given by id, some variables still lead to; and those."""
    values = {name: namespace[name] for name in variables.user_names(namespace)}
    in_use = reachable_from(values.values()) if stale else set()
    for name, addresses in sorted(stale.items()):
        if addresses & in_use:
            yield name, [key for key, each in values.items() if addresses & reachable_from([each])]


def _key_of(label: str) -> str:
    return label.partition(" ")[0]
