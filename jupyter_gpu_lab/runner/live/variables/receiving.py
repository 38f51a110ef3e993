"""Takes in what the notebook sends: new values, patches to earlier ones, and their surroundings."""

import os
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from ....garbage import collector_paused
from ....state import load
from ....state.analysis import variables
from ....state.apply import all_or_nothing, run_patches, write_memory
from ....state.context import MISSING
from ....state.diff.baseline import Baseline
from ....state.live import linking
from ....state.live.places import Exchange
from ....state.live.table import Numbers
from ....state.pickling.graph import Originals
from ....state.ranks.gathering import Gathering
from ....state.records import PATCHES, SETUP, Inputs, is_in_module
from ....state.settings.seeding import GeneratorObjects
from ....state.setup import JobSetup
from ....store.blobs import Blobs
from ...run import Run, silenced
from .holdings import Arrival, Holdings
from .surroundings import OwnModules, Settings

if TYPE_CHECKING:  # many notebooks have no need of them
    from ....state.hardware.applying import Rechoosing
    from ....state.setup.shipment import Shipment

Message = dict[str, Any]


class Receiver:
    """Receiving a thing twice does no harm, so an exchange that was cut short is repeated."""

    def __init__(self, run: Run, holdings: Holdings) -> None:
        self._run, self._holdings = run, holdings
        self._namespace, self._table = holdings.namespace, holdings.table
        self.settings, self._modules = Settings(run), OwnModules(run)
        self.left_out: dict[str, str | None] = {}  # names that could not be sent, and why
        self._setup: JobSetup | None = None  # whose notes may come when a library is imported
        self._spare_calls: dict[object, int] = {}  # how many each of its tables came with

    def before_cell(self, source: str) -> None:
        self.settings.note_cell(source)
        self._modules.note_cell(source)

    def receive(self, sent: Message) -> Message:
        holdings, inputs = self._holdings, sent["inputs"]
        blobs = Exchange(self._run.attempt, sent["exchange"]).blobs()
        self.left_out, self._run.shell.extensions = inputs["not_sent"], inputs["extensions"]
        if inputs.get("everywhere"):
            self._expect_cells(sent)  # first, as it keeps hold of the real stderr
        present = set(self._namespace)
        try:
            with silenced():  # what modules print as they are imported, the notebook has shown
                values, objects, new = self._load(sent, blobs)
            may_set = inputs.get("hardware") or sent["fresh_cells"]
            with self.settings.kept_here() if may_set else nullcontext():
                self._finish(sent, values, objects, new, present)
        except BaseException:
            if inputs.get("everywhere") and holdings.everywhere:
                holdings.everywhere.give_up()
            raise
        holdings.origins |= sent["origins"]
        return {"gaps": linking.gaps_in(new)}

    def _expect_cells(self, sent: Message) -> None:
        from .everywhere import LiveEverywhere

        holdings, run = self._holdings, self._run
        if holdings.everywhere is None:
            holdings.everywhere = LiveEverywhere(run.shell, sent["inputs"], run.point_in, run.rank)
        holdings.everywhere.expect(sent["inputs"], sent["fresh_cells"], sent["made"])

    def _load(self, sent: Message, blobs: Blobs) -> tuple[dict[str, Any], list[Any], Originals]:
        """The values by key, the graph's objects, and those for the table."""
        inputs: Inputs = sent["inputs"]
        settings = load.read_marshalled(blobs, inputs["surroundings"])
        self.settings.prepare(settings)
        environment = dict(os.environ)
        if digest := inputs["snapshot"]:
            for name in self._modules.update(load.read_marshalled(blobs, digest)):
                for key in [key for key in self._holdings.exchanged if key.startswith(f"{name}:")]:
                    self._holdings.disown(key)
        self._move_home(Numbers.from_json(sent["moving"]))
        values, objects = self._apply(sent, blobs)
        patched = [target for _, target, _ in values.get(PATCHES, ())]
        named = [values[key] for key in sent["keys"]]
        new = linking.read_links(values[linking.KEY], self._namespace, self._table, named, patched)
        self._bind(sent, values)
        os.environ.update(environment)  # a module may set a default that the notebook overrode
        self.settings.enter(settings, sent["is_seeded_anew"])
        return values, objects, new

    def _move_home(self, numbers: Numbers) -> None:
        """Patches are for tensors as the notebook has them. The plan then moves them again."""
        addresses = {id(self._table.objects[number]) for number in numbers.objects}
        for arrival in self._holdings.arrivals if addresses else ():
            if arrival.rechoosing:
                arrival.rechoosing.release(addresses)

    def _apply(self, sent: Message, blobs: Blobs) -> tuple[dict[str, Any], list[Any]]:
        changes, known = sent["changes"], self._table.originals()
        with all_or_nothing(changes) as applied, collector_paused():
            write_memory(changes, blobs, known, applied)
            values, loaded = load.load_inputs(sent["inputs"], blobs, self._namespace, known=known)
            run_patches(values.get(PATCHES, []), self._namespace, applied)
        return values, loaded.objects

    def _bind(self, sent: Message, values: dict[str, Any]) -> None:
        inputs, namespace = sent["inputs"], self._namespace
        if SETUP in values:
            values[SETUP].prepare_imports()
        load.import_all(inputs["imports"])
        for name in inputs["placeholders"]:
            namespace.setdefault(name, None)
        for key in sent["keys"]:
            if is_in_module(key):
                variables.adopt(key, values[key])
            else:
                namespace[key] = values[key]
        for key in sent["outdated"]:
            variables.bind(namespace, key, MISSING)
            self._holdings.disown(key)
        if sent["has_new_setup"]:
            self._setup = JobSetup(namespace)
            self._add_new_calls(values[SETUP])
            self._setup.enter(values[SETUP])

    def _add_new_calls(self, shipment: "Shipment") -> None:
        """A job makes a table's spare calls only if it lacks the table, which earlier ones made."""
        for table in shipment.tables:
            count = self._spare_calls.get(table.target)
            if count and not (table.packed or table.live):
                news = table.spare_calls[count:]
                shipment.calls += [call for call in news if call not in shipment.calls]
            self._spare_calls[table.target] = len(table.spare_calls)

    def _finish(
        self,
        sent: Message,
        values: dict[str, Any],
        objects: list[Any],
        new: Originals,
        present: set[str],
    ) -> None:
        """Note how things came, and only then make them fit this rank and its hardware."""
        holdings, table, rank = self._holdings, self._table, self._run.rank
        if self._setup:
            self._setup.show_notes()
        cells = holdings.everywhere if sent["inputs"].get("everywhere") else None
        if cells:
            cells.loaded(objects)
        added = table.add(sent["starts"], new, is_writer=False)
        fresh = [table.objects[number] for number in added.objects]
        if rank:
            GeneratorObjects(fresh).restart_unseeded(f"{self._run.folder.id} {rank}")
        notes = self._before_gathering(fresh)
        digests = dict(zip(sent["changes"]["regions"], sent["digests"], strict=True))
        table.note(added.objects | Numbers.from_json(sent["patched"]).objects, digests)
        keys = {key: values[key] for key in sent["keys"]}
        if sent["inputs"].get("hardware"):  # which may rebind those that came earlier too
            earlier = {k: v for k, v in holdings.exchanged.items() if not holdings.is_rebound(k)}
        else:
            earlier = {}
        rechoosing, placed = None, Numbers.from_json(sent["placed"]).objects
        try:
            numbered = [*objects[: sent["count"]], *(table.objects[n] for n in sorted(placed))]
            rechoosing = self._choose_anew(sent["inputs"], values, numbered)
        finally:
            rebound = {key: value for key, value in earlier.items() if holdings.is_rebound(key)}
            for key, value in (rebound | keys).items():
                holdings.agree(key, value)
        if rechoosing or notes:
            chosen = set(rechoosing.rebound if rechoosing else ())
            holdings.arrivals.append(Arrival(added.objects | placed, chosen, rechoosing, notes))
        if cells:
            edited = cells.run_the_rest(rechoosing.rebound if rechoosing else ())
            table.note([table.known[id(each)] for each in edited if id(each) in table.known], {})
            for key, value in cells.made().items():
                is_new = key in sent["made"] or key not in present
                if is_new and key not in keys and holdings.lookup(key) is value:
                    holdings.agree(key, value)

    def _before_gathering(self, objects: list[Any]) -> dict[str, Any]:
        spec = self._run.folder.spec
        if not (objects and (spec.distributed or "WORLD_SIZE" in os.environ)):
            return {}
        baseline: Any = Baseline(Originals(objects), self._namespace)
        tracker = self._holdings.tracker(baseline, {})
        gathering = Gathering(tracker, self._run.rank, spec.resources.ranks)
        gathering.before_cell(inherited=False)
        return {name: notes for name, notes in gathering.notes.items() if notes}

    def _choose_anew(
        self, inputs: Inputs, values: dict[str, Any], objects: list[Any]
    ) -> "Rechoosing | None":
        if not inputs.get("hardware"):
            return None
        from ....state.hardware.applying import Rechoosing
        from ....state.hardware.plan import Plan

        plan = Plan.from_stored(inputs["hardware"])
        rechoosing = Rechoosing(plan, self._namespace, values, objects)
        rechoosing.apply()
        for note in rechoosing.notes:
            print(note, file=sys.stderr)
        return rechoosing
