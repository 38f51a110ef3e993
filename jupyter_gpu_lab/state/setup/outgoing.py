"""The kernel's side: chooses the set-up that goes with one job, and warns of what cannot."""

import sys
from collections.abc import Collection, Iterable
from dataclasses import replace
from types import CodeType

from ..analysis.needs import Needs
from ..context import Context, Namespace
from ..pickling.pickler import fixture_numbers
from . import searching
from .journal import journal_of
from .packing import Packer, is_plain
from .shipment import Shipment


class Outgoing:
    """In the kernel: the set-up that goes with one job.

    What is pickled with the variables makes the job import its library, so it goes only if the job
    uses that library. Which ones it uses is known only once the variables have been pickled.
    """

    def __init__(self, namespace: Namespace, words: Collection[str], assigned: set[str]) -> None:
        self._journal = journal_of(namespace)
        self._journal.catch_up()
        context = Context(namespace, known=fixture_numbers(namespace))
        self._packer = Packer(self._journal, assigned, context)
        self._packer.add_all()
        self._words = frozenset(words)
        unused = {call.label for call in self._packer.calls if call.label.startswith("%")}
        unused -= {f"%{word}" for word in words}  # magics
        self._packer.calls = [call for call in self._packer.calls if call.label not in unused]
        self._needs = Needs()  # of the functions in the shipment
        self._used: set[str] = set()
        self._wanted: set[str] = set()  # the packages whose set-up goes
        self._imports: list[str] = []

    def note_use(self, packages: Iterable[str]) -> bool:
        """Take it that the job uses these packages. True if more set-up must then go."""
        self._used.update(packages)
        packer, modules = self._packer, self._journal.modules_that_set_up(self._used)
        waiting = {table.target.holder.package for table in packer.tables if table.live}
        waiting |= {call.package for call in packer.calls if not is_plain(call)}
        changed = waiting.union(*modules.values(), (package for _, package, _ in packer.lost))
        wanted = changed & {*self._used, *sys.stdlib_module_names, "IPython"}
        if changed - wanted:
            wanted |= changed & searching.with_dependencies(self._used)
        imports = sorted({*self._imports, *(n for n, each in modules.items() if each & wanted)})
        is_more = bool((wanted - self._wanted) & waiting) or imports != self._imports
        self._wanted, self._imports = wanted, imports
        return is_more

    def shipment(self) -> Shipment:
        shipment = Shipment(imports=self._imports)
        for table in self._packer.tables:
            package = table.target.holder.package
            if table.live and package not in self._wanted:
                shipment.held_back.setdefault(package, []).append(table.cause.label)
                table = replace(table, live=[])
            shipment.tables.append(table)
        for call in self._packer.calls:
            if call.package in self._wanted or is_plain(call):
                shipment.calls.append(call)
            else:
                shipment.held_back.setdefault(call.package, []).append(call.label)
        return shipment

    def add_needs(self, needs: Needs, codes: list[CodeType]) -> None:
        """Take the code of the shipment's functions. The job may never call one, so a name that
        one reads earns no refusal."""
        while codes:
            self._needs.add_function(codes.pop())
        needs.optional |= self._needs.optional | self._needs.required.keys()
        needs.imports |= self._needs.imports
        needs.words |= self._needs.words
        needs.everything |= self._needs.everything

    def warnings(self, left_out: dict[str, str]) -> list[str]:
        """`left_out` are the names that could not be sent. A setter that the job's own code calls
        too earns none."""
        unsent = [
            f"Cannot send {name!r} ({left_out[name]}), which {user} uses if a library calls it: "
            "put %%everywhere on the cell that makes it."
            for name, user in self._needs.required.items()
            if name in left_out
        ]
        reasons = {
            label: f" ({reason})" if reason else ""
            for label, package, reason in self._packer.lost
            if package in self._wanted and (reason or _function_name(label) not in self._words)
        }
        return unsent + [
            f"What an earlier cell did by {label} cannot be sent to the job{reason}: "
            "put %%everywhere on that cell."
            for label, reason in reasons.items()
        ]


def _function_name(label: str) -> str | None:
    return label.removesuffix("()").rpartition(".")[2] if label.endswith("()") else None
