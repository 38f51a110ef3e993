"""Takes what the libraries' tables hold now, and decides what of it travels."""

import pickle
import sys
from collections.abc import Callable, Collection
from types import FunctionType, ModuleType
from typing import Any

from ...debug import suppress
from ..context import Context, Unpicklable
from ..pickling.pickler import Pickler, why_unpicklable
from ..reducers.stdlib import note_rebound
from . import searching
from .describing import Description, describe
from .effects import ATTRIBUTES, CONTENTS, Call, Cause, Target
from .entries import VALUE, Entry, entries_at
from .journal import Journal
from .naming import Grade, words_of
from .places import Place, is_a, place_by_name
from .sentinels import with_references
from .shipment import Packed, Table

# Of a table with more entries, only the user's travel, and those that the code names.
_LARGEST_WHOLE_TABLE = 300
_LARGEST_PACKED = 2**20  # bytes
_PATCHED = Cause("a patch to a class", Grade.BY_ITS_CODE)

Lost = tuple[str, str, str]  # a label, its package, and why, if that is known


class _Discard:
    def write(self, data: object) -> None: ...


class Packer:
    """Fills `tables`, `calls` and `lost` from a journal."""

    def __init__(self, journal: Journal, assigned: Collection[str], context: Context) -> None:
        """`assigned` are keys that travel as variables. Trial pickles are made like `context`."""
        self.tables: list[Table] = []
        self.calls: list[Call] = []
        self.lost: list[Lost] = []
        self._journal, self._assigned, self._context = journal, assigned, context
        self._variables = frozenset(map(id, list(journal.namespace.values())))

    def add_all(self, is_news: Callable[[Entry], bool] = lambda entry: True) -> None:
        for target, cause in self._targets().items():
            try:
                self.add_table(target, cause, is_news)
            except Exception as error:  # it looks into objects of any class
                self.lost.append((cause.label, target.holder.package, why_unpicklable(error)))
        for label in {label for label, _, reason in self.lost if reason}:
            if calls := self._journal.effects.instead_of_copying(label):
                self.tables = [each for each in self.tables if each.cause.label != label]
                self.lost = [each for each in self.lost if each[0] != label]
                for call in calls:
                    self.add_call(call)
        for call in self._journal.calls():
            self.add_call(call)
        for label, setter, getter, is_by_keyword in self._journal.effects.settings.values():
            with suppress(Exception):
                value = getter.find()()
                arguments = ((), dict(value)) if is_by_keyword else ((value,), {})
                self.add_call(Call(label, setter.package, setter, (arguments,)))

    def _targets(self) -> dict[Target, Cause]:
        journal, effects = self._journal, self._journal.effects
        for loss in list(effects.losses.values()):
            if loss.may_be_found:
                effects.losses[loss.label] = loss._replace(may_be_found=False)
                found: set[Target] = set()
                with suppress(Exception):
                    found.update(searching.tables_in(loss.package))
                for target in found - effects.targets.keys():
                    effects.add_target(target, Cause(loss.label, Grade.BY_ITS_CODE))
                    effects.losses.pop(loss.label, None)
        self.lost += [(label, package, "") for label, package, _ in effects.losses.values()]
        patched = searching.patched_attributes(effects, journal.namespace)
        targets = dict.fromkeys(patched, _PATCHED) | effects.targets
        taken = {_attribute_of(key) for key in self._assigned}
        return {t: cause for t, cause in targets.items() if _attribute_at(t) not in taken}

    def add_table(self, target: Target, cause: Cause, is_news: Callable[[Entry], bool]) -> None:
        if target.holder.module not in sys.modules:
            return
        table, held = Table(target, cause), entries_at(target)
        is_large = len(held) > _LARGEST_WHOLE_TABLE
        for number, entry in enumerate(held):
            is_old = number < len(held) - _LARGEST_WHOLE_TABLE
            is_named = any(self._mentions(entry))
            if (is_old and not is_named) or self._journal.is_repeated(entry) or not is_news(entry):
                continue
            found = describe(entry.compared, self._variables)
            # Another library's entry is there because that was imported, and would import it.
            is_own = found.packages <= {target.holder.package, *sys.stdlib_module_names}
            is_wanted = is_named or (is_own and not is_large)
            if found.is_users or (is_wanted and _is_worth_sending(entry, cause, found)):
                self._add_entry(table, entry, found, is_named)
        # A table of hooks is numbered, and the job's own imports may number the same ones anew.
        is_numbered = bool(table.live) and all(type(each.key) is int for each in held)
        if (cause.removes or is_numbered) and target.part != ATTRIBUTES:
            table.kept = [each.slot for each in held]
        spare = self._journal.effects.instead_of_copying(cause.label)
        table.spare_calls = spare if all(map(is_plain, spare)) else []
        self.tables.append(table)

    def _mentions(self, entry: Entry) -> list[bool]:
        """For each word in its name, whether the user's code has it."""
        is_alone = entry.target.part not in (ATTRIBUTES, CONTENTS) or entry.key is VALUE
        if is_alone or type(entry.key) is int:
            return [True]
        if entry.target.part == ATTRIBUTES and type(entry.value) is dict:  # a table in its turn
            names = [words_of(key) for key in entry.value if type(key) is str]
            return [any(words and words <= self._journal.words for words in names)]
        return [word in self._journal.words for word in words_of(entry.name)] or [False]

    def _add_entry(self, table: Table, entry: Entry, found: Description, is_named: bool) -> None:
        """One that cannot be pickled is taken for the library's own, unless the code names it."""
        data = b""
        if entry.target.part not in (ATTRIBUTES, CONTENTS):
            note_rebound([str(entry.target.place)])
        entry = entry._replace(value=with_references(entry.value, entry.target.holder.module))
        if not found.is_users:
            with suppress(Exception):
                data = pickle.dumps(entry[1:])
        if 0 < len(data) <= _LARGEST_PACKED:
            table.packed.append(Packed(entry.slot, found.digest, data, is_named))
        elif found.is_users or is_named:
            is_meant = table.cause.grade > Grade.BY_ITS_CODE and all(self._mentions(entry))
            if not (fault := self._fault(entry)):
                table.live.append(entry)
            elif found.is_users or is_meant:
                self.lost.append((table.cause.label, entry.target.holder.package, fault))

    def add_call(self, call: Call) -> None:
        if fault := self._fault(call):
            self.lost.append((call.label, call.package, fault))
        else:
            self.calls.append(call)

    def _fault(self, value: Any) -> str | None:
        like = self._context
        context = Context(like.namespace, known=like.known, staying=like.staying)
        try:
            Pickler(_Discard(), context).dump(value)
        except Exception as error:
            holds = "it holds a " if isinstance(error, Unpicklable) else ""
            return holds + why_unpicklable(error)
        return None


def _is_worth_sending(entry: Entry, cause: Cause, found: Description) -> bool:
    """For an entry with nothing of the user's in it."""
    target = entry.target
    if target.part == ATTRIBUTES and is_a(target.holder.find(), (type, ModuleType)):
        is_portable = found.is_data or _is_foreign(entry) or _is_standard_class(entry.value)
        return is_portable and not entry.key.startswith("__")
    return cause.grade > Grade.BY_ITS_CODE or found.is_data or _is_foreign(entry)


def _is_standard_class(value: Any) -> bool:
    """As in the aliases that old code needs, such as `collections.Iterable`."""
    place = place_by_name(value) if is_a(value, type) else None
    return place is not None and place.package in sys.stdlib_module_names


def _is_foreign(entry: Entry) -> bool:
    """Whether it is a function that one library has set on another's class."""
    target = entry.target
    if target.part == CONTENTS or type(entry.value) is not FunctionType:
        return False
    home = str(entry.value.__globals__.get("__name__"))
    package = home.partition(".")[0]
    is_another = package != target.holder.package and package not in sys.stdlib_module_names
    return is_another and is_a(target.holder.find(), type)


def _attribute_of(key: str) -> tuple[int, str]:
    """The holder's id and the name, for the key of a module's variable."""
    module, _, path = key.partition(":")
    *steps, name = path.split(".")
    return _attribute_at(Target(Place(module, tuple(steps)), name))


def _attribute_at(target: Target) -> tuple[int, str]:
    with suppress(Exception):
        if target.holder.module in sys.modules:
            return id(target.holder.find()), target.part
    return id(target), ""


def is_plain(call: Call) -> bool:
    """Whether it can be loaded with no import."""
    return isinstance(call.function, Place) and describe(call.arguments).is_data
