"""Before a live cell: sends what the workers lack, and what the notebook has changed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ....debug import suppress
from ....errors import ConflictError, TransferError
from ....state import warnings
from ....state.analysis import user_modules
from ....state.analysis.cell_numbers import numbers_of
from ....state.analysis.needs import Needs
from ....state.capture import Capture, Request, capture
from ....state.context import Context
from ....state.diff.digests import WholeDigests
from ....state.diff.patches import Discard, Patch
from ....state.hardware.plan import SETTINGS, Choice, Plan
from ....state.live import linking
from ....state.live.places import Exchange
from ....state.live.settings import differences
from ....state.live.table import Numbers, Table
from ....state.live.walking import Walk, globals_read_by
from ....state.memory import MemoryWriter, store_regions
from ....state.pickling.graph import Originals
from ....state.pickling.pickler import Pickler, why_unpicklable
from ....state.records import PATCHES, SETUP, is_in_module, is_variable
from ....state.submitted import digests_of
from ... import everywhere, hardware, notebook, pulled, unpulled
from ...progress import progress_bar
from ...submission.inputs import capture_with
from ...submission.places import note_places
from ...submission.work import Work
from . import watching
from .mirror import Mirror, is_data, listed

if TYPE_CHECKING:  # most notebooks have no need of it
    from ....state.everywhere.sending import Sending

_MODULES = "<modules>"  # those that are not sent again, whose submodules the code may yet need
_MOST_SOURCES = 256


@dataclass
class _Outgoing:
    """One send, as it is put together."""

    view: Table | None = None  # compared, with the changes in place
    touched: set[str] = field(default_factory=set)  # the keys that hold those
    patches: list[Patch] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)  # to be bound
    outdated: set[str] = field(default_factory=set)  # to be deleted, as their values cannot go
    cells: "Sending | None" = None
    fresh_cells: dict[str, Any] = field(default_factory=dict)  # what those to be run made, by key
    made: set[str] = field(default_factory=set)  # the names that those are to bind

    @property
    def changed(self) -> Numbers:
        return self.view.changed if self.view else Numbers()


class Sender:
    def __init__(self, mirror: Mirror) -> None:
        self.mirror = mirror
        # What the workers have been sent, beside variables and settings.
        self._snapshot: user_modules.Snapshot = {}
        self._stamps: dict[str, object] = {}  # of the snapshot's files, by path
        self._modules: set[str] = set()
        self._imports: set[str] = set()
        self._setup: str | None = ""
        self._cells: dict[str, Any] = {}  # what each %%everywhere cell had made, by its key
        self._choices: list[Choice] = []  # of settings
        self._told_of: set[str] = set()  # deleted names
        self._said: set[str] = set()

    def send_for(self, work: Work) -> dict[str, int]:
        """Returns the numbers of the cells that define the functions sent, by their file names."""
        mirror, needs, forced = self.mirror, work.needs, set(work.options.inputs)
        assert needs
        edited = self._edited_modules()
        if work.source in mirror.sources and not (forced or edited):
            return {}
        reads = {*needs.required, *needs.optional, *forced}
        forced |= {key for key in mirror.bound if key.partition(":")[0] in edited and ":" in key}
        while True:
            outgoing = self._changes_in_place(forced)
            captured = self._capture(needs, work.options.inputs, outgoing)
            # A slice of a large array went without it. Now that more goes, they must go as one.
            parts = Numbers(
                regions=mirror.table.regions_near(captured.graph.context.memory.regions)
            )
            if not parts:
                break
            reads |= self._take_back(parts, needs)
        self._check(outgoing, captured, reads, forced)
        for name in sorted(watching.stale_in_ended(outgoing.keys - forced)):
            notebook.warn(
                f"The workers that ended had a newer {name}, and these get the notebook's. "
                f"To go on from theirs: %alloc pull {name}"
            )
        self._say_what_was_deleted((reads | mirror.globals) - needs.deleted)
        self._send(work, outgoing, captured)
        mirror.globals |= globals_read_by(needs.code)
        mirror.note_in_step()
        if len(mirror.sources) > _MOST_SOURCES:
            mirror.sources.clear()
        mirror.sources.add(work.source)
        files = {code.co_filename for code in needs.code}
        return numbers_of(shell, files) if (shell := notebook.shell()) else {}

    def _say_what_was_deleted(self, reads: set[str]) -> None:
        """It may have been to free the notebook's memory, so the workers' values stay."""
        mirror = self.mirror
        self._told_of &= mirror.deleted
        if gone := (mirror.deleted & mirror.held & reads) - mirror.namespace.keys() - self._told_of:
            self._told_of |= gone
            notebook.warn(
                f"The notebook has deleted {listed(gone)}, which the workers still have and may "
                f"use. To delete theirs, run `del {listed(gone, most=99)}` in a live cell."
            )

    def _take_back(self, regions: Numbers, needs: Needs) -> set[str]:
        """Have the variables that hold this memory sent anew. Returns their keys."""
        mirror = self.mirror
        keys = mirror.holders_of(regions)
        mirror.let_go(mirror.table.holders_of(regions))
        for key in keys:
            mirror.unbind(key)
        needs.optional |= keys
        return keys

    def _edited_modules(self) -> set[str]:
        return {
            name for name, (path, _) in self._snapshot.items() if _stamp(path) != self._stamps[path]
        }

    def _changes_in_place(self, forced: set[str]) -> _Outgoing:
        """All are sent, since what the cell reads may hold any. So is what undoes the workers'
        changes to the `forced` keys."""
        mirror, table = self.mirror, self.mirror.table
        mirror.note_rebinding()
        mirror.let_go(mirror.under(forced) & (mirror.unlinked | mirror.sharded))
        under = mirror.under(forced)
        theirs = mirror.changed_there((), under)
        if (view := mirror.changed_here(under)) is None:
            return _Outgoing()
        view.overwrite(theirs.numbers, theirs.replaced)
        view.compare("\n".join(map(notebook.as_python, mirror.recent)))
        if not view.changed:
            return _Outgoing()
        named = mirror.under(mirror.bound)
        nameless = view.changed - named
        outgoing = _Outgoing(view, mirror.holders_of(view.changed))
        try:
            outgoing.patches = self._patches(view, outgoing.touched)
            is_stuck = nameless.meets(mirror.unlinked) or mirror.changed_there((), nameless).numbers
        except TransferError:
            if not (is_stuck := nameless):
                raise
        if is_stuck:  # the workers may still use such objects, but no remedy could name them
            mirror.let_go(table.present() - named)
            return self._changes_in_place(forced)
        replaced = {id(view.objects[number]) for number in view.changes.replaced}
        for key in [key for key in outgoing.touched if id(mirror.bound[key]) in replaced]:
            mirror.unbind(key)
        return outgoing

    def _patches(self, view: Table, touched: set[str]) -> list[Patch]:
        """Later numbers were met deeper in a graph: parts are patched before what holds them."""
        context = Context(self.mirror.namespace, MemoryWriter(view.index), view.known)
        pickler, numbers = Pickler(Discard(), context), sorted(view.changes.patched, reverse=True)
        patches = []
        try:
            patches = [view.patch(number, pickler) for number in numbers]
            pickler.dump(patches)
        except RecursionError:  # the capture has a deeper stack
            return patches
        except Exception as error:
            raise TransferError(
                f"Cannot send the notebook's changes to {listed(touched) or 'a variable'} "
                f"({why_unpicklable(error)}). Make them in a live cell instead, after "
                f"`%alloc pull --force {listed(touched, ' ')}`."
            ) from None
        return patches

    def _capture(self, needs: Needs, include: Sequence[str], outgoing: _Outgoing) -> Capture:
        mirror = self.mirror
        source = outgoing.view or mirror.table
        provided = frozenset(mirror.bound.keys() - set(include))
        needs.optional |= mirror.globals | outgoing.touched
        needs.imports |= self._modules
        named = (mirror.bound.get(name) for name in (*needs.required, *needs.optional))
        modules = [value for value in named if type(value) is ModuleType]
        request = Request(
            namespace=mirror.namespace,
            needs=needs,
            include=include,
            extras={PATCHES: outgoing.patches, _MODULES: modules},
            provided=provided,
            history=everywhere.other_cells(),
            detached=False,
            known=source.known,
            known_regions=source.index,
        )
        if cells := everywhere.cells_of(notebook.shell()):
            from ....state.everywhere.sending import Sending

            outgoing.cells = Sending(cells, mirror.workers.folder.spec.resources, None)
            captured = capture_with(outgoing.cells, request, [])
            for cell in cells.all:
                if self._cells.get(cell.made.key) is not cell.made:
                    outgoing.fresh_cells[cell.made.key] = cell.made
                    outgoing.made |= (outgoing.cells.names & cell.made.names.keys()) - provided
        else:
            captured = capture(request)
        outgoing.keys = set(filter(is_variable, captured.values))
        outgoing.outdated = mirror.held & captured.left_out.keys()
        pulled.check_not_left_behind(needs.required.keys() - mirror.held)
        return captured

    def _check(
        self, outgoing: _Outgoing, captured: Capture, reads: set[str], forced: set[str]
    ) -> None:
        """A clash in a global that only other functions read can wait for a cell that uses it."""
        mirror, changed = self.mirror, outgoing.changed
        rebound = outgoing.keys | outgoing.outdated | outgoing.made
        reads = reads | {name for name, user in captured.needs.required.items() if user}
        if captured.needs.everything:
            reads |= rebound
        ours = changed - mirror.under(forced)
        touched = mirror.holders_of(ours) | (outgoing.touched - mirror.bound.keys())
        theirs = mirror.changed_there((rebound | touched) - forced, ours, reads=sorted(reads))
        needed = reads | theirs.used | touched | outgoing.made
        clashes = {key for key in theirs.keys if key in needed or is_in_module(key)}
        if clashes or ours.meets(theirs.numbers) or ours.meets(mirror.unlinked):
            raise _conflict(clashes or touched)
        outgoing.keys -= theirs.keys
        outgoing.outdated -= theirs.keys
        if mirror.unlinked or mirror.sharded:
            self._check_links(outgoing, captured)

    def _check_links(self, outgoing: _Outgoing, captured: Capture) -> None:
        mirror = self.mirror
        for key in [*sorted(outgoing.keys), PATCHES]:
            walk = Walk(mirror.namespace, mirror.table.known).through([captured.values[key]])
            if (met := walk.numbers_in(mirror.table)).meets(mirror.unlinked | mirror.sharded):
                holders = mirror.holders_of(met)
                name = listed(outgoing.touched) if key == PATCHES else key
                raise TransferError(
                    f"Cannot send {name}: it holds part of {listed(holders) or 'a pulled value'}, "
                    "which is sharded in the live workers, or differs by rank. Make it in a live "
                    f"cell, or give every rank the notebook's with -i {listed(holders, ' -i ')}"
                )

    def _send(self, work: Work, outgoing: _Outgoing, captured: Capture) -> None:
        """Asks the workers nothing if there is nothing new."""
        mirror, table = self.mirror, self.mirror.table
        settings, snapshot = captured.settings, captured.snapshot
        captured.settings = differences(settings, mirror.settings)
        stamps = {path: _stamp(path) for path, _ in snapshot.values()}
        snapshot = {name: each for name, each in snapshot.items() if user_modules.is_module(name)}
        captured.snapshot = {n: e for n, e in snapshot.items() if self._snapshot.get(n) != e}
        setup = ""
        if SETUP in captured.values:
            setup = WholeDigests(mirror.namespace).of(captured.values[SETUP]) or "?"
        moving = table.closure(outgoing.changed) | mirror.under(outgoing.touched)
        placed = moving | table.closure(mirror.read if mirror.may_have_placed else Numbers())
        # With no GPU here, `on_gpu = x.to(device)` is only another name for what has been sent.
        named = (table.known.get(id(captured.values[key]), -1) for key in outgoing.keys)
        placed.objects.update(number for number in named if number >= 0)
        placed = Numbers((placed - mirror.unlinked).objects)
        plan, count = self._plan(captured, sorted(placed.objects))
        self._say(captured, plan)
        imports = captured.submodules()
        has_news = (
            outgoing.keys or outgoing.outdated or outgoing.view or outgoing.fresh_cells,
            captured.settings or captured.snapshot or plan.moves or plan.choices != self._choices,
            (setup and setup != self._setup) or not self._imports.issuperset(imports),
            captured.left_out or captured.needs.deleted - mirror.held,
        )
        if any(has_news):
            fields = {
                "placed": placed.to_json(),
                "moving": (moving & placed).to_json(),
                "count": count,
                "has_new_setup": bool(setup) and setup != self._setup,
            }
            self._exchange(work, outgoing, captured, plan, fields)
        mirror.settings, self._setup = settings, setup
        self._choices = [each for each in plan.choices if each.place.root == SETTINGS]
        self._snapshot |= snapshot
        self._stamps |= stamps
        self._modules |= captured.graph.context.modules | captured.needs.imports
        self._imports.update(imports)
        self._cells |= outgoing.fresh_cells

    def _plan(self, captured: Capture, placed: list[int]) -> tuple[Plan, int]:
        """The table's `placed` objects are numbered after the graph's, whose count it returns."""
        count = 0

        def numbers() -> dict[int, tuple[int, Any]]:
            nonlocal count
            found = captured.graph.numbers()
            count, objects = len(found), self.mirror.table.objects
            return found | {id(objects[n]): (at, objects[n]) for at, n in enumerate(placed, count)}

        # The plan must know the other names for a tensor, to leave those where they are.
        addresses = set(map(id, filter(is_data, captured.values.values())))
        bound = self.mirror.bound
        others = {key: value for key, value in bound.items() if id(value) in addresses}
        # And `if has_gpu: size = 256` has changed nothing here, but may there.
        others |= {key: bound[key] for key in self.mirror.maybe_assigned & bound.keys()}
        return hardware.plan_for(replace(captured, values=others | captured.values), numbers), count

    def _say(self, captured: Capture, plan: Plan) -> None:
        resources = self.mirror.workers.folder.spec.resources
        remarks = [
            *unpulled.remarks_on(captured, frozenset()),
            *hardware.remarks_on(plan, captured, asks_for_gpus=False),
            *captured.warnings,
            *warnings.on_devices(captured.graph.context, resources),
        ]
        for remark in remarks:
            if remark not in self._said:
                self._said.add(remark)
                notebook.warn(remark)

    def _exchange(
        self, work: Work, outgoing: _Outgoing, captured: Capture, plan: Plan, fields: dict[str, Any]
    ) -> None:
        mirror, table, view = self.mirror, self.mirror.table, outgoing.view
        keys = [key for key in captured.values if key in outgoing.keys]
        patched = [target for _, target, _ in outgoing.patches]
        named = [captured.values[key] for key in keys]
        objects = linking.append_links(captured.graph, view or table, named, patched)
        new, starts = Originals(objects, captured.graph.context.memory.regions), table.ends
        table.extend_to([starts[0] + len(new.objects), starts[1] + len(new.regions)])
        numbers = sorted(outgoing.changed.regions)
        regions = [view.regions[number] for number in numbers] if view else []
        exchange = Exchange(mirror.workers.attempt, os.urandom(6).hex())
        try:
            exchange.make()
            blobs = exchange.blobs()
            with progress_bar(blobs, "Sending", captured.size + sum(r.size for r in regions)):
                inputs = captured.store(blobs)
                contents = store_regions(regions, blobs) if regions else None
            inputs["not_sent"] = dict(captured.left_out)
            if outgoing.cells:
                inputs["everywhere"] = outgoing.cells.sources
                note_places(inputs, work.source, ())
            if stored := plan.stored():
                inputs["hardware"] = stored
            touched = sorted(outgoing.touched)
            answers = mirror.ask(
                "receive",
                exchange=exchange.name,
                inputs=inputs,
                keys=keys,
                origins=digests_of(mirror.namespace, keys, mirror.namespace, new.regions),
                outdated=sorted(outgoing.outdated),
                changes={"regions": numbers, "contents": contents, "lost": {}, "touched": touched},
                digests=[region.digest for region in regions],
                patched=Numbers(view.changes.patched if view else set()).to_json(),
                starts=starts,
                fresh_cells=sorted(outgoing.fresh_cells),
                made=sorted(outgoing.made),
                is_seeded_anew=mirror.is_seeded_anew,
                **fields,
            )
        finally:
            exchange.remove()
        gaps = {position for answer in answers for position in answer["gaps"]}
        digests = {number: region.digest for number, region in zip(numbers, regions, strict=True)}
        self._note_sent(outgoing, starts, linking.without(new, gaps), digests)

    def _note_sent(
        self, outgoing: _Outgoing, starts: list[int], new: Originals, digests: dict[int, str]
    ) -> None:
        mirror, table, view = self.mirror, self.mirror.table, outgoing.view
        if view:
            table.forget(Numbers(view.changes.replaced))
        added = table.add(starts, new, is_writer=True)
        table.note(added.objects | (view.changes.patched if view else set()), digests)
        if added or view:
            mirror.note_new_numbers()
        for key in outgoing.keys:
            mirror.bind(key)
        mirror.held |= outgoing.made
        mirror.held -= outgoing.outdated
        mirror.newer -= outgoing.keys | outgoing.made
        mirror.is_seeded_anew = False


def _stamp(path: str) -> object:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_mtime_ns, status.st_size
    return None


def _conflict(keys: set[str]) -> ConflictError:
    names = listed(keys) or "an object"
    error = ConflictError(
        f"Nothing was run: {names} changed both in the notebook and in the live workers. "
        f"To keep the workers', run `%alloc pull --force {listed(keys, ' ', 99)}`. "
        f"To send the notebook's, add `-i {listed(keys, ' -i ', 99)}`."
    )
    error.names = sorted(keys)
    return error
