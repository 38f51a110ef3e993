"""What the kernel knows of one set of live workers' variables, and of its own since."""

import os
from collections import deque
from collections.abc import Collection, Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from ....state.analysis import variables
from ....state.context import MISSING
from ....state.hardware.idioms import HINT
from ....state.live.places import STORED, Stored
from ....state.live.table import Numbers, Table
from ....state.live.walking import ATOMS, Walk, simple_digests
from ....state.pull import Piecemeal
from ....state.records import is_in_module
from ....state.settings.transfer import Encoded
from ....state.submitted import digests_of
from ... import notebook

if TYPE_CHECKING:
    from ..workers import Workers

Message = dict[str, Any]

# A variable up to this size is compared after any plain cell, in case a library holds it.
_SMALL_OBJECTS, _SMALL_BYTES = 5000, 4 * 2**20
_LONGEST_WALK = 50_000  # steps through what a plain cell reads. Past that, all is compared
_RECENT_CELLS = 20  # whose code tells a patch which of an object's caches may be stale
_PLACING_CELLS = 200  # that speak of a device, by which a pull chooses the notebook's own


class Theirs(NamedTuple):
    """What the workers have changed, of what they were asked about."""

    keys: set[str]
    numbers: Numbers
    replaced: set[int]
    used: set[str]  # those of the keys that a function which the cell can reach reads


class Mirror:
    def __init__(self, workers: "Workers") -> None:
        self.workers, self.namespace = workers, notebook.namespace()
        self.table, self.token = Table(self.namespace), os.urandom(8).hex()
        self.held: set[str] = set()  # the keys that the workers have
        # By key, the notebook's value when it was sent, pulled, or overtaken by the workers' own.
        self.bound: dict[str, Any] = {}
        self.modules: set[str] = set()  # those of them that name a module
        self.deleted: set[str] = set()  # those that the notebook has deleted
        self.origins: dict[str, str | None] = {}  # digests of what an earlier kernel sent
        self.globals: set[str] = set()  # that functions in the workers read
        self.settings: Encoded = {}  # the notebook's, as the workers know them
        self.unlinked = Numbers()  # pulled, and without a fellow on every rank
        self.sharded = Numbers()  # whose fellows the workers' models have exchanged for shards
        self.sources: set[str] = set()  # of cells that have all they need, as things stand
        self.newer: set[str] = set()  # keys that the workers are known to have changed
        self.judged: set[str] = set()  # those that need no telling until the next live cell
        self.is_seeded_anew = False  # a plain cell has seeded since the last send
        self.may_have_placed = False  # or has spoken of a device
        self.maybe_assigned: set[str] = set()  # keys that those cells assign on some path
        self.recent: deque[str] = deque(maxlen=_RECENT_CELLS)
        self.placing_cells: deque[str] = deque(maxlen=_PLACING_CELLS)  # live, since the last pull
        self.read = Numbers()  # what plain cells have read since the last send
        self._has_run = self._may_have_read_all = False
        self._digests: dict[str, str | None] = {}  # of bound values that are not in the table
        self._forgotten = Numbers()  # which the workers have yet to hear of
        self._has_new_numbers = False
        self.has_met = False
        # What has been pulled of what the workers stored as they ended, and from which result.
        self.pulled_after_end: set[str] = set()
        self.piecemeal: dict[str, Piecemeal] = {}

    def lookup(self, key: str) -> Any:
        return variables.lookup(self.namespace, key)

    def meet(self) -> None:
        if self.has_met:
            return
        for answer in self.workers.ask({"ask": "meet", "kernel": self.token}):
            self.held.update(answer["names"])
            self.modules.update(answer["modules"])
            self.origins = answer["origins"]
            self.globals.update(answer["globals"])
            self.table.extend_to(answer["ends"])
        self.has_met = True

    def message(self, **fields: Any) -> Message:
        """With the news of this side's table."""
        if self._has_new_numbers:
            fields["shared"] = self.shared().to_json()
        return {"kernel": self.token, "forget": self._forgotten.to_json(), **fields}

    def shared(self) -> Numbers:
        return self.table.present() - self.unlinked

    def under(self, keys: Iterable[str]) -> Numbers:
        """What those of them that are bound hold of the table."""
        found = Numbers()
        for key in self.bound.keys() & keys:
            found.add(self.table.under(self.bound[key]))
        return found

    def let_go(self, numbers: Numbers) -> None:
        """The workers keep theirs, and go on watching them."""
        if numbers:
            self.table.forget(numbers)
            self.unlinked -= numbers
            self.sharded -= numbers
            self.note_new_numbers()

    def note_delivered(self, message: Message) -> None:
        self._forgotten = Numbers()
        self._has_new_numbers &= "shared" not in message

    def note_new_numbers(self) -> None:
        self._has_new_numbers = True

    def ask(self, kind: str, **fields: Any) -> list[Message]:
        message = self.message(ask=kind, **fields)
        answers = self.workers.ask(message)
        self.note_delivered(message)
        return answers

    def stored(self) -> Stored | None:
        """Of workers that have ended."""
        return self.workers.attempt.read(STORED)

    def changed_there(
        self, keys: Iterable[str], numbers: Numbers | None = None, **fields: Any
    ) -> Theirs:
        """On any rank. Equal numbers, texts and definitions do not count."""
        keys = sorted(self.held.intersection(keys))
        if not (keys or numbers):
            return Theirs(set(), Numbers(), set(), set())
        digests = simple_digests({key: self.lookup(key) for key in keys}, self.namespace)
        stored = (numbers or Numbers()).to_json()
        answers = self.ask("compare", keys=keys, numbers=stored, digests=digests, **fields)

        def union(field: str) -> set[Any]:
            return {each for answer in answers for each in answer[field]}

        found = Numbers.from_json(*(answer["numbers"] for answer in answers))
        return Theirs(union("keys"), found, union("replaced"), union("used"))

    def bind(self, key: str) -> None:
        """Take it that the workers' value is the notebook's present one, or newer."""
        value = self.lookup(key)
        if value is not self.bound.get(key, MISSING):
            self.unbind(key)
        if value is not MISSING:
            self.bound[key] = value
        self._digests.pop(key, None)
        self.held.add(key)
        self.deleted.discard(key)

    def unbind(self, key: str) -> None:
        """From now on the key counts as changed in the notebook."""
        if key in self.bound:
            self.table.release(self.bound.pop(key))
            self._digests.pop(key, None)
            self.sources.clear()

    def note_cell(self, source: str) -> None:
        """A live cell is about to run."""
        if HINT.search(source) and source not in self.placing_cells:
            self.placing_cells.append(source)
        self.judged.clear()

    def note_assigned(self, names: list[str]) -> None:
        self.modules.difference_update(names)
        for name in names:
            self.bind(name)

    def note_deleted(self, names: list[str]) -> None:
        self.held.difference_update(names)
        self.newer.difference_update(names)
        self.deleted.difference_update(names)
        self.sources.clear()
        for name in names:
            self.unbind(name)

    def note_garbage(self, numbers: Numbers) -> None:
        self._forgotten.add(numbers)
        self.table.forget(numbers)
        self.unlinked -= numbers

    def has_rebinding(self) -> bool:
        """A thread or an asyncio task can rebind a name though no cell has run."""
        return any(self.lookup(key) is not value for key, value in self.bound.items())

    def note_rebinding(self, certain: Collection[str] = ()) -> None:
        """`n = 0` over a 0 leaves no trace, so a plain cell's code tells of those."""
        for key, value in list(self.bound.items()):
            if key in certain or self.lookup(key) is not value:
                self.unbind(key)
                if self.lookup(key) is MISSING:
                    self.deleted.add(key)
        self.let_go(self.table.garbage((*self.namespace.values(), *self.bound.values())))

    def note_plain_code(self, reads: Collection[str] | None) -> dict[str, Numbers]:
        """It is about to use these names, or any. Returns what each holds of the table."""
        self._has_run = True
        self._may_have_read_all |= reads is None
        self.sources.clear()
        apart = {
            key
            for key in self.bound.keys() & (self.bound if reads is None else reads)
            if is_data(value := self.bound[key]) and id(value) not in self.table.known
        }
        self._digests |= digests_of(self.namespace, apart - self._digests.keys(), self.namespace)
        found = {}
        for name in self.namespace.keys() & (reads or ()) if self.table.known else ():
            if is_data(value := self.namespace[name]):
                walk = Walk(self.namespace, self.table.known, most=_LONGEST_WALK).through([value])
                self._may_have_read_all |= not walk.is_complete
                found[name] = walk.numbers_in(self.table)
                self.read.add(found[name])
        return found

    def changed_here(self, also: Numbers | None = None) -> Table | None:
        """A view to compare, of what plain code may have changed in place. None if none has run."""
        self.note_rebinding()
        now = digests_of(self.namespace, self._digests, self.namespace) if self._has_run else {}
        for key, digest in now.items():
            if digest != self._digests[key]:
                self.unbind(key)
        if self._may_have_read_all:
            return self.table.view(None)
        suspects = self.table.closure(self.read)
        suspects.add(also or Numbers())
        for key, value in self.bound.items() if self._has_run else ():
            under = self.table.under(value)
            is_small = len(under.objects) <= _SMALL_OBJECTS
            if is_in_module(key) or (is_small and self.table.size_of(under) <= _SMALL_BYTES):
                suspects.add(under)
        return self.table.view(suspects) if suspects else None

    def holders_of(self, numbers: Numbers) -> set[str]:
        if not numbers:
            return set()
        return {key for key, value in self.bound.items() if self.table.under(value).meets(numbers)}

    def note_in_step(self) -> None:
        """Every change in place has been sent."""
        self.read, self._has_run, self._may_have_read_all = Numbers(), False, False
        self.may_have_placed = False
        self.maybe_assigned.clear()
        self._digests.clear()


def is_data(value: Any) -> bool:
    return type(value) not in ATOMS and not issubclass(type(value), ModuleType)


def listed(keys: Iterable[str], separator: str = ", ", most: int = 8) -> str:
    names = sorted(map(variables.display_name, keys))
    return separator.join(names[:most] + ["..."] * (len(names) > most))
