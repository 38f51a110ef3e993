"""Writes a worker's variables as a result, for a pull or as it ends. They stay as they were."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, cast

from ....debug import suppress
from ....state.collect import Ran, collect
from ....state.context import MISSING
from ....state.diff.tracker import Tracker, VariableChanges
from ....state.live import linking
from ....state.live.places import CHANGES, STORED, WHOLE, Exchange, Stored
from ....state.live.table import Numbers, Table
from ....state.live.walking import Walk, globals_reached
from ....state.pickling.graph import GraphWriter, Originals
from ....state.ranks.midway import MidwayGathering
from ....state.ranks.reading import record_name
from ....state.records import Result, is_in_module, is_variable
from ....state.references import KEPT
from ....state.settings import transfer
from ....store.blobs import Blobs, digest_of
from ....store.files import Bytes
from ...run import Run, silenced
from .holdings import Holdings

Message = dict[str, Any]


class _Unwritten(Blobs):
    """For the ranks but the first, whose results only tell what differs, and number objects."""

    def put(self, chunks: Sequence[Bytes], digest: str | None = None) -> str:
        return digest or digest_of(chunks)


class _LinkingGathering(MidwayGathering):
    """Its result ends with a list of the new objects. `new` then has them."""

    new: Originals

    def writer(self, tracker: Tracker, changed: VariableChanges, is_function: bool) -> Any:
        writer: Any = super().writer(tracker, changed, is_function)
        write, view = writer.write, cast(Table, tracker.baseline)

        def write_and_link() -> GraphWriter:
            graph = write()
            if linking.KEY not in graph.keys:  # a deep value has it called from within itself
                values = [value for key, value in changed.values.items() if is_variable(key)]
                patched = [view.objects[number] for number in sorted(view.changes.patched)]
                self.new = Originals(linking.append_links(graph, view, values, patched))
                self.memory = graph.context.memory
            return graph

        writer.write = write_and_link
        return writer


@dataclass
class _Collected:
    """Kept from a pull until the kernel says that it has applied it."""

    values: dict[str, Any]
    new: Originals
    patched: set[int]
    digests: dict[int, str]  # of the changed regions


class Returner:
    def __init__(self, run: Run, holdings: Holdings) -> None:
        self._run, self._holdings = run, holdings
        self._collected: _Collected | None = None

    def collect(self, question: Message) -> Message:
        """With the keys go the globals that their functions need, if the notebook lacks those."""
        holdings = self._holdings
        keys = {key for key in question["keys"] if holdings.lookup(key) is not MISSING}
        keys |= globals_reached(keys, holdings.namespace) - set(question["present"])
        keys.intersection_update(holdings.keys())
        exchange = Exchange(self._run.attempt, question["exchange"])
        view = self._view_for(keys)
        view.overwrite(Numbers.from_json(question["overwrite"]), question["replaced"])
        result, self._collected = self._write(keys, view, exchange, exchange.blobs())
        lost_changes = (not key.startswith(KEPT) for key in result["lost"].keys() - keys)
        return {
            "outline": linking.outline_of(self._collected.new),
            "patched": Numbers(self._collected.patched).to_json(),
            "replaced": Numbers(view.changes.replaced).to_json(),
            "is_whole": not (result["rank"]["shards"] or any(lost_changes)),
        }

    def settle(self, question: Message) -> Message:
        """The notebook has what was collected. A rank whose objects differ keeps them as news."""
        holdings, collected, self._collected = self._holdings, self._collected, None
        if collected is None or linking.outline_of(collected.new) != question["outline"]:
            return {"is_linked": False}
        new = linking.without(collected.new, question["gaps"])
        table = holdings.table
        # Objects that a kernel had lost get new numbers, and may have been moved under their old.
        renumbered = {table.known.get(id(value), -1): value for value in new.objects}
        with holdings.as_in_notebook(Numbers(collected.patched | renumbered.keys())):
            added = table.add(question["starts"], new, is_writer=True)
            table.note(added.objects | collected.patched, collected.digests)
        for arrival in holdings.arrivals:
            old = arrival.objects & renumbered.keys()
            arrival.objects -= old
            arrival.objects |= {table.known[id(renumbered[number])] for number in old}
        for key, value in collected.values.items():
            holdings.agree(key, value, is_pulled=True)
        return {"is_linked": True}

    def store(self) -> None:
        """Once whole, for any kernel, and once as changes, which this one can apply in place.

        The two share their large blobs.
        """
        holdings, attempt = self._holdings, self._run.attempt
        keys = set(holdings.keys())
        changed = keys
        with suppress(Exception):  # it serves only warnings
            changed = holdings.changes(keys, Numbers(), {}).keys
        self._write(keys, Table(holdings.namespace), Exchange(attempt, WHOLE), self._run.blobs)
        stored = Stored(
            names=sorted(keys),
            changed=sorted(changed),
            origins=holdings.origins,
            kernel="",
            shared=[[], []],
        )
        if self._run.rank == 0:
            attempt.write(STORED, stored, sync=True)
        if not Numbers.from_json(holdings.in_kernel):
            return
        with suppress(Exception):  # the whole is stored, so nothing is lost
            self._write(keys, self._view_for(keys), Exchange(attempt, CHANGES), self._run.blobs)
            if self._run.rank == 0:
                stored["kernel"], stored["shared"] = holdings.kernel, holdings.in_kernel
                attempt.write(STORED, stored, sync=True)

    def _view_for(self, keys: set[str]) -> Table:
        """A value that holds nothing of the table's, such as a loss, costs no look at a model."""
        holdings, table = self._holdings, self._holdings.table
        walk = Walk(holdings.namespace, table.known).through(map(holdings.lookup, keys))
        is_apart = walk.is_complete and not walk.numbers_in(table)
        return table.view(Numbers() if is_apart else None, Numbers.from_json(holdings.in_kernel))

    def _write(
        self, keys: set[str], view: Table, exchange: Exchange, blobs: Blobs
    ) -> tuple[Result, _Collected]:
        holdings, rank = self._holdings, self._run.rank
        exchange.make()
        with silenced(), holdings.as_in_notebook() as undo:
            tracker = holdings.tracker(view, None if view.objects else {})
            names = sorted(key for key in keys if not is_in_module(key))
            values = {key: holdings.lookup(key) for key in sorted(keys)}
            in_modules = {key: value for key, value in values.items() if is_in_module(key)}
            settings = transfer.Changes(aspects={}, environment={})
            ran = Ran(holdings.code_since(keys), in_modules, names, settings, [], goes_on=True)
            lost = {}
            if holdings.everywhere:
                lost = undo.enter_context(holdings.everywhere.prepared_for_now(tracker, names))
            gathering = self._gathering(tracker, undo)
            gathering.after_cell(in_modules, names, blobs)
            target = _Unwritten(blobs.root, blobs.refs) if rank else blobs
            result = collect(tracker, ran, target, gathering)
        result["lost"] |= lost
        result["rank"] = gathering.record
        record = {"rank": gathering.record} if rank else result
        exchange.records.write(record_name(rank), record, sync=blobs.sync)
        new = Originals(gathering.new.objects, gathering.memory.regions)
        digests = {number: view.regions[number].digest for number in result["regions"]}
        values = {key: value for key, value in values.items() if key not in result["lost"]}
        return result, _Collected(values, new, set(view.changes.patched), digests)

    def _gathering(self, tracker: Tracker, undo: ExitStack) -> _LinkingGathering:
        notes: dict[str, Any] = {}
        for arrival in self._holdings.arrivals:
            for name, its in arrival.notes.items():
                notes[name] = notes.get(name, {}) | its
        ranks = self._run.folder.spec.resources.ranks
        return _LinkingGathering(tracker, self._run.rank, ranks, notes, undo)
