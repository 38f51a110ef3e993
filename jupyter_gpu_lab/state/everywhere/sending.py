"""In the kernel: what a job is told of the cells, given what has changed since they ran."""

from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from ...errors import TransferError
from ...resources import Resources
from .. import references, warnings
from ..analysis import variables
from ..analysis.needs import Needs
from ..context import LOADER, MISSING, Context, Reduced
from ..diff.digests import WholeDigests
from ..records import is_in_module
from . import loading, settings, snapshot
from .cells import Cell, Cells
from .made import Changed, Made, all_nodes, numbers_of
from .parts import reachable_from
from .records import KEY, SentCell
from .trials import try_pickling


class Sending:
    """For one job. `points` are its sweep's, where they are the cell's variables."""

    def __init__(self, cells: Cells, resources: Resources, points: list | None) -> None:
        cells.catch_up()
        self._cells, self._namespace, self._points = list(cells.all), cells.namespace, points
        self._nodes = all_nodes(cells.made)
        self._changed = Changed.find(cells.made, self._namespace)
        self.made = [self._unchanged(cell.made) for cell in self._cells]
        self._numbers = numbers_of({a: n for each in self.made for a, n in each.labels().items()})
        self._remarks: list[str] = []
        self._used: set[str] = set()
        self._is_spent = False
        self._for_one_process = set(self._names_for_one_process(resources))
        now = settings.read(cells.travels)
        self._sent = [self._to_send(n, now) for n in range(len(self._cells))]
        loading.unpulled.add(self)

    def _unchanged(self, made: Made) -> Made:
        to_send = self._changed.to_send
        names = {name: each for name, each in made.names.items() if id(each) not in to_send}
        nodes = {address: node for address, node in made.nodes.items() if address not in to_send}
        return Made(made.key, names, nodes)

    def _names_for_one_process(self, resources: Resources) -> Iterator[str]:
        """What an earlier job gave back, and a library says is tied to this kernel's device."""
        for cell in self._cells:
            for name, value in cell.pulled.items():
                context = try_pickling(value, self._namespace, self._numbers).context
                if warnings.on_devices(context, resources):
                    yield name

    def _to_send(self, index: int, now: settings.Encoded) -> SentCell:
        cell, made = self._cells[index], self.made[index]
        if cell.inputs.unsendable:
            name, fault = min(cell.inputs.unsendable.items())
            raise TransferError(
                f"Cannot send {name!r} ({fault}), which the %%everywhere cell {cell.title} reads: "
                "put %%everywhere on the cell that makes it, and run both again."
            )
        changed = snapshot.changes_in(cell.inputs.before, self._namespace)
        copies = self._copies_for(cell, changed)
        # Another name for an input must lead to the input itself, and not to its copy.
        copied = {id(cell.inputs.values[key]) for key in copies}
        names = {name for name, each in made.names.items() if id(each) not in copied}
        names.update(cell.skipped, cell.pulled.keys() & self._for_one_process)
        seeds = any("seed" in word.lower() for word in cell.code.needs.words)
        with references.suspended():
            digests = WholeDigests(self._namespace)
            roots = {name: each for name, each in made.names.items() if id(each) in made.nodes}
            return SentCell(
                key=made.key,
                source=cell.code.source,
                python=cell.code.python,
                inputs=cell.inputs.values | self._released_inputs(cell) | copies,
                borrowed=dict(cell.inputs.borrowed),
                rewinds=cell.inputs.rewinds(changed, self._changed.to_send),
                settings=settings.to_send(cell.settings_before, cell.settings_after, now, seeds),
                names=sorted(names),
                labels=list(made.labels().values()),
                digests={name: digests.of(each) for name, each in roots.items()},
            )

    def _released_inputs(self, cell: Cell) -> dict[str, Any]:
        """The large ones whose names have been assigned again: the old value if it still lives."""
        values, newer = {}, set(cell.outdated)
        for key, find in cell.inputs.released.items():
            if (value := find()) is None:
                newer.add(key)
                value = variables.lookup(self._namespace, key)
            if value is MISSING:
                raise TransferError(
                    f"The %%everywhere cell {cell.title} reads {key!r}, which has been deleted. "
                    "Make that in the same cell, or drop the cell with %everywhere rm."
                )
            values[key] = value
        self._remark_on_newer(cell, newer)
        return values

    def _copies_for(self, cell: Cell, changed: snapshot.Nodes) -> dict[str, Any]:
        """Of the arrays that have changed in place. The remarks name those that have none.

        One that the cell's new objects hold, as a trainer holds weights, changes along with them.
        """
        inputs, copies = cell.inputs, {}
        if not (changed or inputs.after):
            return {}
        new = [each for each in cell.made.names.values() if id(each) not in inputs.before]
        held = reachable_from(new)
        twice = inputs.keys_holding(inputs.changed_by_the_cell())
        newer = inputs.keys_holding(changed.keys() - held - inputs.after.keys())
        for key in twice | newer:
            if id(inputs.values[key]) not in held and (old := inputs.copy_of(key)) is not MISSING:
                copies[key] = old
        self._remarks += [
            f"The %%everywhere cell {cell.title} changed {_shown(key)} in place, and the job does "
            "that a second time. If it matters, make that in the same cell."
            for key in sorted(twice - copies.keys())
        ]
        if any(map(_is_data, new)):
            self._remark_on_newer(cell, newer - twice - copies.keys())
        return copies

    def _remark_on_newer(self, cell: Cell, keys: set[str]) -> None:
        if keys:
            self._remarks.append(
                f"{', '.join(map(_shown, sorted(keys)))} changed after the %%everywhere cell "
                f"{cell.title} ran here, and the job runs it with the new value. "
                "Run it again here to match."
            )

    @property
    def names(self) -> frozenset[str]:
        """Those that the cells bind in the job."""
        return frozenset(name for cell in self._sent for name in cell.names)

    @property
    def provided(self) -> frozenset[str]:
        """The names that are not to be sent. Another name for an input is, so that it is pulled."""
        names = set(self._for_one_process)
        for cell, made in zip(self._cells, self.made, strict=True):
            names.update(n for n, each in made.names.items() if id(each) not in cell.inputs.before)
        return frozenset(names)

    def add_needs(self, needs: Needs) -> None:
        """The cells' functions and generators read the notebook's variables as they are now."""
        self._used = {*needs.required, *needs.optional}
        named = {name: each for made in self.made for name, each in made.names.items()}
        seen: set[str] = set()
        while names := (needs.required.keys() & named.keys()) - seen:
            seen |= names
            for node in snapshot.under(self._nodes, [named[name] for name in names]).values():
                if type(node.value) is FunctionType and node.value.__globals__ is self._namespace:
                    needs.add_function(node.value.__code__)
        for cell in self._cells:
            own = cell.code.needs
            needs.optional.update(own.required, own.optional, own.assigned)
            needs.imports |= own.imports
            needs.imports.update(
                each.__name__ for each in cell.made.names.values() if type(each) is ModuleType
            )
            needs.words |= own.words
            needs.code += own.code
            needs.everything |= own.everything

    def extras(self) -> dict[str, Any]:
        """For the inputs' graph, in which they must come first."""
        return {KEY: [_Stage(self, index) for index in range(len(self._sent) + 1)]}

    def enter_stage(self, context: Context, index: int) -> Reduced:
        """Pickle a cell. The last stage has none, and is for the job's own values.

        A cell's inputs may by now hold what it made, or what a later cell did. The job gives such
        a reference a stand-in until then, but no instance can be made of a stand-in.
        """
        if self._is_spent:  # in the inputs of a job that comes after
            return object, ()
        for address in self._nodes:
            if context.known.get(address, 0) < 0:  # and not one that live workers were sent
                del context.known[address]
        context.known |= self._numbers
        for made in self.made[index:]:
            for address, node in made.nodes.items():
                if isinstance(node.value, type):
                    context.known.pop(address, None)
        if index == len(self._sent):
            return object, ()
        return loading.arrive, (LOADER, self._sent[index], self._points)

    def explain(self, needs: Needs) -> TransferError | None:
        """A better reason for a refusal, if the cells are behind it."""
        for cell, sent in zip(self._cells, self._sent, strict=True):
            for name in sorted(cell.data_names & needs.required.keys() - self.provided):
                if fault := self._fault(variables.lookup(self._namespace, name)):
                    return TransferError(
                        f"Cannot send {name!r} ({fault}), which has changed since the %%everywhere "
                        f"cell {cell.title} made it: run that cell again, or put %%everywhere on "
                        "the cells that changed it too."
                    )
            for key, value in sent.inputs.items():
                if fault := self._fault(value):
                    return TransferError(
                        f"Cannot send {_shown(key)} ({fault}), which the %%everywhere cell "
                        f"{cell.title} reads: put %%everywhere on the cell that makes that."
                    )
        return None

    def _fault(self, value: Any) -> str | None:
        if value is MISSING:
            return None
        return try_pickling(value, self._namespace, self._numbers).fault

    def finish(self, needs: Needs, values: dict[str, Any]) -> list[str]:
        """Once the inputs are pickled: what the submit should say. `values` are those sent."""
        self._is_spent = True
        stuck = self._changed.stuck
        used = self._used | needs.required.keys()
        used.update(name for cell in self._sent for name in cell.borrowed)
        sent = [value for key, value in values.items() if key != KEY]
        held = reachable_from(sent) if stuck else set()
        remarks = list(self._remarks)
        for cell, made in zip(self._cells, self.made, strict=True):
            changed = {
                name
                for name, each in made.names.items()
                if id(each) in stuck and (name in used or id(each) in held)
            }
            changed |= used & self._for_one_process & cell.pulled.keys()
            if changed:
                remarks.append(
                    f"{', '.join(map(repr, sorted(changed)))} changed after the %%everywhere cell "
                    f"{cell.title} made it. The job makes it anew, without those changes: if they "
                    "matter, make them in that cell or in this one."
                )
        return remarks

    @property
    def sources(self) -> list[str]:
        return [cell.source for cell in self._sent]

    def listing(self) -> list[str]:
        """For a dry run."""
        lines = ["Would first run these %%everywhere cells, on each rank:"]
        for cell, sent in zip(self._cells, self._sent, strict=True):
            makes = [name for name in sent.names if name in cell.data_names]
            reads = [key for key, value in sent.inputs.items() if not _is_incidental(key, value)]
            line = f"  {cell.title}"
            line += f" makes {', '.join(map(variables.display_name, makes))}" if makes else ""
            lines.append(line + (f" from {', '.join(reads)}" if reads and makes else ""))
        return lines


class _Stage:
    def __init__(self, sending: Sending, index: int) -> None:
        self._sending, self._index = sending, index

    def __gpulab_reduce__(self, context: Context) -> Reduced:
        return self._sending.enter_stage(context, self._index)


def _shown(key: str) -> str:
    return repr(variables.display_name(key))


def _is_data(value: Any) -> bool:
    return not isinstance(value, ModuleType | type | FunctionType)


def _is_incidental(key: str, value: Any) -> bool:
    return is_in_module(key) or isinstance(value, ModuleType)
