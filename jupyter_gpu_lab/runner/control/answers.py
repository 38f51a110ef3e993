"""One rank's answers to requests. The ranks first agree on a step, so that their parts fit."""

import math
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from traceback import walk_stack
from types import FrameType
from typing import TYPE_CHECKING

from ...debug import note_swallowed, suppress
from ...errors import GpulabError
from ...store import nfs
from ...store.files import names_in
from ...store.requests import Request
from ...store.snapshots import Kept, Refusal, Snapshot, adopt
from ..run import Run
from ..transfer.loading import Loaded
from .pausing import Pause, Pauser
from .places import Places, is_midway

if TYPE_CHECKING:
    from ...state.hardware.applying import Rechoosing

_LOOP_SECONDS, _INTERRUPT_LOOP_SECONDS = 3, 1  # for one of the user's loops to come round
_PARTS_SECONDS = 60  # for the other ranks to store theirs, beyond the time that this one took
_TICK, _REMOTE_TICK = 0.02, 0.2


class Answers:
    """Make it in the main thread, just before the cell runs."""

    def __init__(self, run: Run, loaded: Loaded, rechoosing: "Rechoosing | None") -> None:
        self._run, self._loaded, self._rechoosing = run, loaded, rechoosing
        self._ranks = run.folder.spec.launched_ranks
        self.pauser = Pauser(Places(run.inputs))
        self.was_ignored = False  # the cell has turned SIGINT off
        self._interrupted_at: tuple[int, str | None] | None = None  # the steps, and the position

    def interrupt(self, request: Request) -> bool:
        """False if the cell came to no place to raise it."""
        snapshot = Snapshot.answering(self._run.attempt, request)
        self._interrupted_at, self.was_ignored = (self.pauser.steps, None), False
        agree = partial(self._agree, snapshot, request.patience)
        pause = Pause(self._raise_interrupt, raises=True)
        return self.pauser.reach(pause, agree, request.patience, _INTERRUPT_LOOP_SECONDS)

    def _raise_interrupt(self, frame: FrameType) -> None:
        """By the signal, so that a handler of the cell's own is called as in a notebook."""
        steps = self.pauser.steps
        self._interrupted_at = steps, self.pauser.places.position(frame, steps)
        signal.raise_signal(signal.SIGINT)
        is_blocked = signal.SIGINT in signal.sigpending()
        self.was_ignored = is_blocked or signal.getsignal(signal.SIGINT) == signal.SIG_IGN

    def ending(self) -> str | None:
        """Where it was interrupted, if it was: a line alone does not say which turn of a loop."""
        if self._interrupted_at is None:
            return None
        steps, position = self._interrupted_at
        if steps != self.pauser.steps:  # it went on training
            return None
        return position or self._own_position()

    def _own_position(self) -> str:
        return f"somewhere on rank {self._run.rank}"

    def snapshot(self, request: Request) -> None:
        snapshot = Snapshot.answering(self._run.attempt, request)
        taken: list[Kept] = []
        take = partial(self._take, snapshot, request, taken)
        agree = partial(self._agree, snapshot, request.patience)
        for_loops = min(_LOOP_SECONDS, request.patience / 2)
        if not self.pauser.reach(Pause(take), agree, request.patience, for_loops):
            is_worth_it = request.kind == "keep" or not is_midway(self.pauser.frame())
            if not (is_worth_it and self.pauser.take_as_it_stands(take)) and self.pauser.is_running:
                why = f"it came to no place where it can be paused within {request.patience:g} s"
                self._refuse(snapshot, request, Refusal(message=why))
        if taken and request.kind == "keep":
            self._adopt(snapshot, taken[0])

    def keep_as_it_stands(self) -> None:
        """For a cell that is stuck, and about to be ended."""
        if self._run.folder.spec.kind == "cell" and self._run.rank == 0:
            request = Request("keep")
            snapshot = Snapshot.answering(self._run.attempt, request)
            snapshot.make()
            taken: list[Kept] = []
            self.pauser.take_as_it_stands(partial(self._take, snapshot, request, taken))
            for kept in taken:
                adopt(self._run.attempt, kept)

    def _agree(self, snapshot: Snapshot, patience: float, step: int | None) -> float:
        """The latest of the ranks' next steps. Its record tells the asker that we have heard."""
        steps = [step] if step else []
        with suppress(OSError, GpulabError):
            if not snapshot.name.startswith("peek-"):  # whose asker makes it, and may give up
                snapshot.make()
            snapshot.records.write(f"step-{self._run.rank}", {"step": step})
            if step and self._ranks > 1:
                self._await_ranks(snapshot, lambda rank: f"step-{rank}", patience)
                heard = (snapshot.records.read(f"step-{rank}") for rank in range(self._ranks))
                steps += [each["step"] for each in heard if each and each["step"]]
        return max(steps, default=math.inf)

    def _await_ranks(self, snapshot: Snapshot, name_of: Callable[[int], str], limit: float) -> None:
        """Until each has written that record, has refused, or has ended."""
        deadline, attempt = time.monotonic() + limit, self._run.attempt
        while time.monotonic() < deadline and snapshot.path.exists():
            names = {*names_in(snapshot.path), *filter(_is_end, names_in(attempt.path))}
            if all(
                not names.isdisjoint(
                    f"{name}.json" for name in (name_of(rank), f"refusal-{rank}", f"end-{rank}")
                )
                for rank in range(self._ranks)
            ):
                return
            time.sleep(_REMOTE_TICK if nfs.is_remote(self._run.folder.home) else _TICK)

    def _take(
        self, snapshot: Snapshot, request: Request, taken: list[Kept], frame: FrameType
    ) -> None:
        """In the cell's thread, as a rule, so it lets no error through."""
        began, places = time.monotonic(), self.pauser.places
        moment = places.moment(walk_stack(frame))
        try:
            from .snapshots import Taking

            position = places.position(frame, self.pauser.steps) or self._own_position()
            taking = Taking(self._run, self._loaded, snapshot, moment, position)
            if request.kind == "peek":
                if refusal := taking.peek(request.names, places.own_frames(frame)):
                    self._refuse(snapshot, request, refusal)
                return
            is_whole = taking.keep(self._rechoosing)
            seconds = time.monotonic() - began
            taken.append(
                Kept(moment=moment, snapshot=snapshot.name, seconds=seconds, is_whole=is_whole)
            )
        except Exception as error:
            note_swallowed(error)
            why = str(error) if isinstance(error, GpulabError | OSError) else repr(error)
            self._refuse(snapshot, request, Refusal(message=why))

    def _refuse(self, snapshot: Snapshot, request: Request, refusal: Refusal) -> None:
        if request.kind == "keep":
            text = f"[The work so far could not be kept: {refusal['message']}.]\n"
            with suppress(OSError):
                os.write(2, text.encode(errors="replace"))
            if self._run.rank == 0:
                snapshot.remove()  # the final result may need its room
        with suppress(OSError):
            snapshot.records.write(f"refusal-{self._run.rank}", refusal)

    def _adopt(self, snapshot: Snapshot, kept: Kept) -> None:
        """For the first rank, once the cell is running again."""
        from ...state.ranks.reading import is_whole, read_result, record_name

        if self._run.rank:
            return
        if not kept["is_whole"]:
            self._await_ranks(snapshot, record_name, _PARTS_SECONDS + kept["seconds"])
            kept["is_whole"] = is_whole(read_result(snapshot.records, self._run.inputs))
        adopt(self._run.attempt, kept)


def _is_end(name: str) -> bool:
    return name.startswith("end-")
