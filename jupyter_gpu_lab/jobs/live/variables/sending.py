"""Before a live cell: sends what the workers lack, and what the notebook has changed."""

import os
from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

from ....debug import suppress
from ....state import warnings
from ....state.analysis import user_modules
from ....state.analysis.cell_numbers import numbers_of
from ....state.analysis.needs import Needs
from ....state.capture import Capture, Request, capture
from ....state.diff.digests import WholeDigests
from ....state.hardware.plan import SETTINGS, Choice, Plan
from ....state.live.settings import differences
from ....state.live.table import Numbers
from ....state.live.walking import globals_read_by
from ....state.records import PATCHES, SETUP, is_variable
from ... import everywhere, hardware, notebook, pulled, unpulled
from ...submission.inputs import capture_with
from ...submission.work import Work
from . import watching
from .clashes import check_for_clashes
from .delivering import deliver
from .mirror import Mirror, is_data, listed
from .outgoing import Outgoing, changes_in_place

_MODULES = "<modules>"  # those that are not sent again, whose submodules the code may yet need
_MOST_SOURCES = 256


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
        if work.source in mirror.sources and not (forced or edited or mirror.has_rebinding()):
            return {}
        reads = {*needs.required, *needs.optional, *forced}
        forced |= {key for key in mirror.bound if key.partition(":")[0] in edited and ":" in key}
        while True:
            outgoing = changes_in_place(mirror, forced)
            captured = self._capture(needs, work.options.inputs, outgoing)
            # A slice of a large array went without it. Now that more goes, they must go as one.
            parts = Numbers(
                regions=mirror.table.regions_near(captured.graph.context.memory.regions)
            )
            if not parts:
                break
            reads |= self._take_back(parts, needs)
        check_for_clashes(mirror, outgoing, captured, reads, forced)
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

    def _capture(self, needs: Needs, include: Sequence[str], outgoing: Outgoing) -> Capture:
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

    def _send(self, work: Work, outgoing: Outgoing, captured: Capture) -> None:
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
            deliver(mirror, work, outgoing, captured, plan, fields)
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


def _stamp(path: str) -> object:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_mtime_ns, status.st_size
    return None
