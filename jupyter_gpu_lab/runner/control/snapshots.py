"""Stores a running cell's variables as `storing` would at its end, and leaves all as it was.

It does so in the cell's own process, which waits meanwhile. A fork could work on a copy, but could
not read a GPU's memory.
"""

import sys
import threading
import warnings
from contextlib import ExitStack
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from ...state import libraries
from ...state.analysis import variables
from ...state.collect import Ran, collect
from ...state.diff.baseline import Baseline
from ...state.diff.tracker import Tracker
from ...state.pickling.graph import Originals
from ...state.ranks.midway import MidwayGathering
from ...state.ranks.reading import record_name
from ...state.ranks.walking import reachable
from ...state.records import ERROR
from ...state.settings import transfer
from ...store.snapshots import Moment, Refusal, Snapshot
from ..run import Run
from ..transfer.loading import Loaded
from ..transfer.storing import what_ran

if TYPE_CHECKING:
    from ...state.hardware.applying import Rechoosing

_UNFINISHED = {ERROR: None}  # as after an error, only what it has assigned so far counts


class Taking:
    """One rank's part of one snapshot. Only the first stores more than its parts of shards."""

    def __init__(
        self, run: Run, loaded: Loaded, snapshot: Snapshot, moment: Moment, position: str
    ) -> None:
        self._run, self._loaded, self._snapshot = run, loaded, snapshot
        self._moment, self._position = moment, position

    def keep(self, rechoosing: "Rechoosing | None") -> bool:
        """All that it has changed. Returns False if that needs other ranks' parts too."""
        with ExitStack() as undo:
            prepare(undo)
            if rechoosing:
                undo.enter_context(rechoosing.put_back_for_now())
            ran = what_ran(self._run, self._loaded, None)
            ran.extras |= _UNFINISHED
            # A setting may be one that a `with` block is about to set back, as `no_grad` does.
            groups = ran.settings["aspects"]
            generators = {name: groups[name] for name in transfer.GENERATORS if name in groups}
            ran.settings = transfer.Changes(aspects=generators, environment={})
            return self._store(self._loaded.tracker.branch(), ran, undo)

    def peek(self, names: list[str], frames: list[FrameType]) -> Refusal | None:
        """`frames` are the user's, among whose locals we look for what is no global."""
        known = self._variables(names, frames)
        values = {name: known[name] for name in names if name in known}
        if self._run.rank == 0 and (unknown := [name for name in names if name not in known]):
            return Refusal(
                message="", unknown=unknown, known=sorted(filter(str.isidentifier, known))
            )
        settings = transfer.Changes(aspects={}, environment={})
        ran = Ran(self._run.folder.spec.source, values | _UNFINISHED, [], settings, [])
        tracker, namespace = self._loaded.tracker, self._run.shell.user_ns
        # The inputs may be large. Only the notebook's own code needs them, for its globals.
        is_alone = not self._loaded.everywhere and not _holds_code(values, namespace)
        if is_alone:
            baseline = Baseline.take(Originals(), namespace)
            tracker = Tracker(namespace, tracker.inputs, baseline, {}, tracker.staying)
        with ExitStack() as undo:
            prepare(undo)
            self._store(tracker.branch(), ran, undo, is_alone)
        return None

    def _variables(self, names: list[str], frames: list[FrameType]) -> dict[str, Any]:
        """Reading a frame's locals keeps their values alive, so it is done only at need."""
        namespace = self._run.shell.user_ns
        known = {name: namespace[name] for name in variables.user_names(namespace)}
        for frame in frames:
            if not known.keys() >= set(names) and frame.f_code.co_name != "<module>":
                known = dict(frame.f_locals) | known
        return known

    def _store(self, tracker: Tracker, ran: Ran, undo: ExitStack, is_alone: bool = False) -> bool:
        rank, blobs, ran.goes_on = self._run.rank, self._snapshot.blobs_to_write(), True
        lost: dict[str, str] = {}
        if cells := self._loaded.everywhere:
            lost = undo.enter_context(cells.prepared_for_now(tracker, ran.only))
        gathering = None
        if rank_run := self._loaded.rank_run:
            ranks = self._run.folder.spec.resources.ranks
            gathering = MidwayGathering(tracker, rank, ranks, rank_run.notes, undo)
            gathering.after_cell(ran.extras, ran.only, blobs)
            gathering.record["ending"] = self._position
        if gathering and rank:
            gathering.record["failure"] = "a snapshot has only the first rank's"
            self._snapshot.records.write(record_name(rank), {"rank": gathering.record}, sync=True)
        elif rank == 0:
            result = collect(tracker, ran, blobs, gathering)
            result["lost"] |= lost
            result["moment"], result["is_alone"] = self._moment, is_alone
            if gathering:
                result["rank"] = gathering.record
            self._snapshot.records.write(record_name(0), result, sync=True)
        return not (gathering and gathering.record["shards"])


def prepare(undo: ExitStack) -> None:
    """Wait for the devices, and keep what pickling may warn of out of the cell's output."""
    is_main = threading.get_ident() == threading.main_thread().ident  # no other has its device set
    for library in libraries.ALL:
        if is_main and library.training and library.training.module in sys.modules:
            library.training.settle()
    undo.enter_context(warnings.catch_warnings(action="ignore"))


def _holds_code(values: dict[str, Any], namespace: dict[str, Any]) -> bool:
    """Whether they hold a class or a function that a cell defined. No other class is reached."""
    for each in reachable(values.values(), namespace):
        kind = type(each)
        if issubclass(kind, type) or (kind is FunctionType and each.__globals__ is namespace):
            return True
    return False
