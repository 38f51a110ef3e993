"""What a node tells of its job. Whatever it cannot send stays in the outbox, for the server."""

from ...debug import suppress
from ...errors import GpulabError
from ...notifications import messages, sending
from ...notifications.outbox import Event, Message, Outbox
from ...store.files import read_cache
from ...store.folder import JobFolder, Task
from ...store.records import State
from ..context import Context

_NETWORK_SECONDS = 5  # at the end, the job holds its GPUs meanwhile
_START_SECONDS = 3  # from when a time limit begins to count until the leader runs
_STATES = frozenset(state.value for state in State)


def tell(folder: JobFolder, event: Event, message: Message) -> None:
    """Of all the ranks, tasks and attempts that meet an event, the first tells of it."""
    outbox = Outbox(folder)
    with suppress(OSError, GpulabError):
        if outbox.post(event, message):
            deliveries = [each for each in outbox.unsent() if each.event == event]
            sending.send(outbox, deliveries, _NETWORK_SECONDS)
            outbox.close_if_done()


def tell_of_end(context: Context, stop_reason: State | None) -> None:
    """For the leader, once the end is recorded. `stop_reason` is the scheduler's."""
    with suppress(OSError, GpulabError):
        folder, end, start = context.folder, context.attempt.end(), context.attempt.start()
        if end is None or start is None:
            return
        if not folder.spec.sweep:
            state = _state_of(folder, context.task, stop_reason)
            is_explained = end.outcome == "killed" and state is not State.UNKNOWN
            reason = "" if is_explained else end.message  # which would name only the signal
            tell(folder, "end", messages.ended(folder, state, reason, end.time - start["time"]))
        elif _is_last_of_sweep(folder):
            states = [_state_of(folder, folder.task(index)) for index in folder.spec.tasks]
            tell(folder, "end", messages.sweep_ended(folder, states))


def _is_last_of_sweep(folder: JobFolder) -> bool:
    """Each task records its end before it looks, so of two that end together one sees both."""
    tasks = folder.spec.tasks
    if len(folder.begun_tasks()) < len(tasks):
        return False
    return all(folder.task(index).has_ended() for index in reversed(tasks))


def _state_of(folder: JobFolder, task: Task, stop_reason: State | None = None) -> State:
    """An ended task's, or `UNKNOWN` if it was killed and only the scheduler can say why."""
    attempt = task.latest()
    end, start = (attempt.end(), attempt.start()) if attempt else (None, None)
    if end and end.outcome in _STATES:
        return State(end.outcome)
    if verdict := read_cache(task.final, folder.pack.read_bytes):
        return State(verdict["state"])
    if folder.cancel_requested(task.index):
        return State.CANCELLED
    if stop_reason and stop_reason.is_final:
        return stop_reason
    limit = folder.spec.resources.seconds
    if end and start and limit and end.time - start["time"] >= limit - _START_SECONDS:
        return State.TIMEOUT
    return State.UNKNOWN
