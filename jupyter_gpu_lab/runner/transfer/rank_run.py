"""What a cell's run adds when it is one of a job's ranks."""

import sys
from collections.abc import Callable
from typing import Any

from ...debug import suppress
from ...garbage import collector_paused
from ...state.analysis.needs import analyse
from ...state.collect import Ran, collect
from ...state.diff.tracker import Tracker
from ...state.pickling.pickler import why_unpicklable
from ...state.ranks import differing
from ...state.ranks.gathering import Gathering
from ...state.ranks.reading import record_name
from ...state.ranks.records import differing_in
from ...state.records import ERROR, Result
from ...store.blobs import Blobs
from ...store.files import touch
from ...store.folder import Attempt
from ...store.rank_blobs import RankBlobs
from ...store.records import Spec
from ..ends import storing_mark


class RankRun:
    """Stores one rank's result. Only rank 0's failure to do so fails the job."""

    def __init__(
        self, spec: Spec, attempt: Attempt, rank: int, tracker: Tracker, parents: Result | None
    ) -> None:
        """`parents` is the result of the job before it, which has been applied."""
        self._spec, self._parents = spec, parents
        self._attempt, self._rank, self._ranks = attempt, rank, spec.resources.ranks
        self._tracker, self._gathering = tracker, Gathering(tracker, rank, self._ranks)
        self._gathering.before_cell(inherited=parents is not None)
        self.notes = self._gathering.notes
        self.ending: str | None = None  # for `RankRecord`, where a traceback cannot tell

    def warn_of_parent(self, transform: Callable[[str], str]) -> None:
        """As a submit does of a job that has been pulled. This one's parent had not been."""
        keys = differing_in(self._parents)
        if keys and self._ranks > 1 and self._rank == 0 and self._spec.kind == "cell":
            read = analyse(self._spec.source, transform).required
            if names := [key for key in keys if key in read]:
                print(differing.warning(names, str(self._spec.after)), file=sys.stderr)

    def mark_storing(self) -> None:
        """When another rank has failed, the leader lets this one finish."""
        with suppress(OSError):
            touch(self._attempt.path / storing_mark(self._rank))

    def collect(self, ran: Ran, blobs: Blobs) -> Result:
        """For the first rank."""
        shared = self._store_parts(ran, blobs)
        result = collect(self._tracker, ran, shared, self._gathering)
        result["rank"] = self._gathering.record
        return result

    def store_other(self, ran: Ran, blobs: Blobs, put_back: Callable[[], None]) -> None:
        """For any other. One whose cell raised stores only its parts, and reports the sooner."""
        record = self._gathering.record
        stored: dict[str, Any] = {"rank": record}
        try:
            if ERROR in ran.extras:
                self._store_parts(ran, blobs)
                record["failure"] = "its cell raised"
            else:
                put_back()
                self._store_parts(ran, blobs)
                impatient = Blobs(blobs.root, blobs.refs, sync=True)
                sparing = RankBlobs(impatient, self._ranks, sparing=True)
                stored |= collect(self._tracker, ran, sparing, self._gathering)
                record["left_out"] = sparing.left_out
        except Exception as error:
            record["failure"] = why_unpicklable(error)
        with suppress(OSError):
            self._attempt.write(record_name(self._rank), stored, sync=True)

    def _store_parts(self, ran: Ran, blobs: Blobs) -> Blobs:
        """They come before its variables, since no other rank has them."""
        shared = RankBlobs(blobs, self._ranks) if self._ranks > 1 else blobs
        with collector_paused():
            self._gathering.after_cell(ran.extras, ran.only, shared)
        if self.ending:
            self._gathering.record["ending"] = self.ending
        return shared
