"""Runs the notebook's `%%everywhere` cells in a rank's shell."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...errors import JobError
from ...schedulers.environment import travels
from ...state import references, setup
from ...state.analysis.cell_numbers import Place
from ...state.diff.tracker import Tracker
from ...state.everywhere import returning
from ...state.everywhere.records import SentCell, title_of
from ...state.everywhere.replay import Replay
from ...state.hardware.applying import Rechoosing
from ...state.hardware.plan import Plan
from ...state.records import Inputs, Result
from ...state.references import KEPT, changes_kept
from ...store.outputs import stream
from ..hints import hint_for
from ..shell import ZMQInteractiveShell


class EverywhereCells:
    """Make it before the inputs load. Then call `loaded`, `finish` and `prepare_result`."""

    def __init__(
        self, shell: ZMQInteractiveShell, inputs: Inputs, point_in: Callable, rank: int
    ) -> None:
        self._shell, self._inputs = shell, inputs
        self._replay = Replay(shell.user_ns, point_in, rank, self._run, travels)
        self._stderr = os.dup(2)  # while the inputs load, the descriptor itself leads nowhere
        self._objects: list[Any] = []
        self._kept_by_parent: dict[str, str] = {}

    def loaded(self, objects: list[Any]) -> None:
        """The inputs are bound, and the tracker has yet to start."""
        self._objects = objects
        self._replay.loaded()

    def note_parent(self, result: Result) -> None:
        """That of the job that this one comes --after."""
        if self._replay.has_moved_inputs and result["regions"]:  # which lie where they were sent
            raise JobError(
                "A %%everywhere cell moved its inputs to the GPU before they had the results of "
                "the job before. Pull that job, and submit this one without --after."
            )
        self._kept_by_parent = changes_kept(result["lost"])

    def finish(self, rechoosing: Rechoosing | None, tracker: Tracker) -> None:
        """Run those that no input has needed so far."""
        self._replay.finish(self._objects, rechoosing.rebound if rechoosing else ())
        returning.exclude_from_results(self._replay, tracker)
        for name in sorted(self._kept_by_parent.keys() & self._inputs["words"]):
            text = f"The job before this one changed {name!r}, which %%everywhere has made anew."
            print(text, file=sys.stderr)

    def prepare_result(self, tracker: Tracker, only: Sequence[str] | None) -> dict[str, str]:
        """Returns the changes that cannot go back, and why."""
        inherited = {KEPT + name: why for name, why in self._kept_by_parent.items()}
        return inherited | returning.prepare(self._replay, tracker, only)

    @contextmanager
    def prepared_for_now(
        self, tracker: Tracker, only: Sequence[str] | None
    ) -> Iterator[dict[str, str]]:
        """`prepare_result` for the length of the block, after which the cell goes on."""
        numbers, make_again = dict(references.numbers), self._replay.edits.remember()
        try:
            yield self.prepare_result(tracker, only)
        finally:
            make_again()
            references.numbers.clear()
            references.numbers.update(numbers)

    def _run(self, cell: SentCell) -> None:
        shell = self._shell
        with self._chosen_anew(), self._quietly(), setup.repeated(shell.user_ns, cell.python):
            done = shell.run_cell_at(self._place_of(cell), cell.source, silent=True)
        if (error := done.error_before_exec or done.error_in_exec) is not None:
            lines = [*(shell.last_traceback or ()), hint_for(error, self._inputs) or ""]
            shell.channel.send(output=stream("stderr", "\n".join(lines).rstrip() + "\n"))
            raise JobError(
                f"The %%everywhere cell {title_of(cell.source)} failed on the node "
                f"({type(error).__name__}: {str(error)[:2000]}). Mend it and run it again, "
                "or drop it with %everywhere rm."
            )

    def _place_of(self, cell: SentCell) -> Place:
        places = self._inputs.get("everywhere_cells")
        stored = places[self._inputs["everywhere"].index(cell.source)] if places else None
        return Place.of(stored, cell.source)

    @contextmanager
    def _chosen_anew(self) -> Iterator[None]:
        """A cell that runs while the inputs load must see the node's `device` too."""
        if self._replay.is_last_moment or not (stored := self._inputs.get("hardware")):
            yield
            return
        loader = self._replay.loader
        objects = loader.originals().objects if loader else self._objects
        choices = [
            choice
            for choice in Plan.from_stored(stored).choices
            if isinstance(root := choice.place.root, str) or root < len(objects)
        ]
        rechoosing = Rechoosing(Plan(choices), self._shell.user_ns, {}, objects)
        rechoosing.apply()
        yield
        rechoosing.put_back()

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        """The notebook has shown the cell's output, and a job's stdout is its own cell's alone.

        So text goes to stderr, and displays nowhere. The descriptor is redirected and not
        `sys.stdout`, which a log handler that the cell makes may keep.
        """
        saved = [os.dup(1), os.dup(2)]
        os.dup2(self._stderr, 1)
        os.dup2(self._stderr, 2)
        self._shell.__dict__["emit"] = lambda *_, **__: None
        try:
            yield
        finally:
            del self._shell.__dict__["emit"]
            for target, source in enumerate(saved, 1):
                os.dup2(source, target)
                os.close(source)
