"""Keeps a failure's frames, so that `%jobs debug` can open them. Every job imports this much."""

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from ... import checkpoint
from ...debug import suppress
from ...state.importing import after_import
from ...store.folder import Attempt, JobFolder
from ..channel import Channel

if TYPE_CHECKING:
    from .failure import NotedFailure


class Rank(NamedTuple):
    folder: JobFolder
    attempt: Attempt
    number: int
    job_id: str  # as the user types it
    channel: Channel


_rank: Rank | None = None
_noted: "NotedFailure | None" = None


def install(folder: JobFolder, task: int, attempt: int, rank: int, channel: Channel) -> None:
    global _rank
    job_id = f"{folder.id}_{task}" if folder.spec.sweep else folder.id
    _rank = Rank(folder, folder.task(task).attempt(attempt), rank, job_id, channel)
    sys.breakpointhook = _breakpoint
    after_import("bdb", _patch_debuggers)


def note_failure(error: BaseException | None, namespace: dict[str, Any]) -> None:
    """Hold on to the frames' variables as they are bound now. It writes nothing."""
    global _noted
    if _rank and error is not None and not isinstance(error, checkpoint._Requeue):
        with suppress(Exception):
            from .failure import NotedFailure

            _noted = NotedFailure(_rank, error, namespace)


def keep(outcome: str, message: str) -> None:
    """Store what was noted. Call it last: it pickles objects that may crash or hang the process.

    So the supervisor first learns the end that it is to record if that happens.
    """
    if _rank and _noted and _rank.channel.is_ours():
        _rank.channel.send(expected=outcome, message=message)
        with suppress(Exception):
            _noted.store()
        _rank.channel.send(expected=None)


def _breakpoint(*arguments: Any, **options: Any) -> Any:
    if os.environ.get("PYTHONBREAKPOINT"):  # which may turn it off
        return sys.__breakpointhook__(*arguments, **options)
    raise _stopped_by("breakpoint()")


def _patch_debuggers(bdb: ModuleType) -> None:
    """pdb, ipdb and IPython's debugger all start here. One with a socket of its own can work."""
    set_trace: Callable[..., None] = bdb.Bdb.set_trace

    def set_trace_or_stop(self: Any, frame: Any = None) -> None:
        if getattr(self, "stdin", None) is sys.stdin:
            raise _stopped_by("set_trace()")
        set_trace(self, frame or sys._getframe(1))

    bdb.Bdb.set_trace = set_trace_or_stop


def _stopped_by(call: str) -> Exception:
    assert _rank
    if _rank.folder.spec.kind == "live":
        return RuntimeError(f"{call} ends a live cell, which has no keyboard. Its variables stay.")
    option = f" --rank {_rank.number}" if _rank.folder.spec.resources.ranks > 1 else ""
    return RuntimeError(
        f"{call} ends a job, which has no keyboard. "
        f"To open the debugger at that line: %jobs debug {_rank.job_id}{option}"
    )
