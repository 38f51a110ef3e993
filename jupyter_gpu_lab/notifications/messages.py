"""The words of each notification."""

from collections import Counter
from collections.abc import Iterable

from ..debug import without_urls
from ..resources import count_of, format_duration
from ..store.folder import JobFolder
from ..store.records import State
from .outbox import Message

_LONGEST_REASON = 500
_ENDINGS = {
    State.COMPLETED: "completed",
    State.CANCELLED: "was stopped",
    State.TIMEOUT: "reached its time limit",
    State.OUT_OF_MEMORY: "ran out of memory",
    State.NODE_FAILURE: "lost its node",
    State.PREEMPTED: "was preempted",
    State.UNKNOWN: "was killed",
}


def ended(folder: JobFolder, state: State, reason: str, seconds: float | None) -> Message:
    """`seconds` is how long it ran, if that is known."""
    after = "" if seconds is None else f" after {format_duration(max(seconds, 0))}"
    how = "was killed" if state is State.UNKNOWN else f"ended as {state}"
    return {
        "title": _title(folder, _ENDINGS.get(state, "failed")),
        "body": f"Job {folder.id} {how}{after}. {_safe(reason)}".strip(),
        "kind": "success" if state is State.COMPLETED else "failure",
    }


def sweep_ended(folder: JobFolder, states: Iterable[State]) -> Message:
    counts = Counter(states)
    names = {state: "killed" if state is State.UNKNOWN else state.value for state in State}
    listed = ", ".join(f"{counts[state]:,} {names[state]}" for state in State if counts[state])
    others = counts.total() - counts[State.COMPLETED]
    what = f"ended with {count_of(others, 'task')} not completed" if others else "completed"
    return {
        "title": _title(folder, what),
        "body": f"Job {folder.id}, a sweep, has ended: {listed}.",
        "kind": "failure" if others else "success",
    }


def stuck(folder: JobFolder, reason: str) -> Message:
    return {
        "title": _title(folder, "can never start"),
        "body": f"Job {folder.id} can never start. {_safe(reason)} Cancel it.",
        "kind": "failure",
    }


def idle(folder: JobFolder, task: int, seconds: float) -> Message:
    body = f"{_name(folder, task)} has left its GPUs idle for {format_duration(seconds)}."
    if limit := folder.spec.stop_idle:
        body += f" After {format_duration(limit)} it will be stopped."
    return {"title": _title(folder, "has idle GPUs"), "body": body, "kind": "warning"}


def near_limit(folder: JobFolder, task: int, seconds_left: float) -> Message:
    left = format_duration(seconds_left)
    return {
        "title": _title(folder, "is near its time limit"),
        "body": f"{_name(folder, task)} has about {left} left before its time limit.",
        "kind": "warning",
    }


def _name(folder: JobFolder, task: int) -> str:
    return f"Job {folder.id}_{task}" if folder.spec.sweep else f"Job {folder.id}"


def _title(folder: JobFolder, what: str) -> str:
    """On one line: it may become a mail's subject, or an HTTP header."""
    return " ".join(f'Job "{without_urls(folder.spec.name)}" {what}'.split())


def _safe(reason: str) -> str:
    """An exception's text can be of any length, and can quote an address with its token."""
    text = without_urls(reason[: 4 * _LONGEST_REASON])
    return text if len(text) <= _LONGEST_REASON else f"{text[: _LONGEST_REASON - 1]}…"
